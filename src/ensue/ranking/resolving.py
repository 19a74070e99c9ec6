"""Rules as they are given, in ids and conditions, turned into masks and limits by code."""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from ensue.data.events import other
from ensue.data.ids import UNKNOWN
from ensue.data.query import Rules
from ensue.errors import EnsueError, flag_of, mention
from ensue.ranking.caps import Caps
from ensue.ranking.columns import CodedCatalogue
from ensue.ranking.profiles import UserCondition

_MOST_FACTORS = 100  # different products of boosts; each is retrieved on its own
_IDS_NAMED = 5

Names = Sequence[str | None]  # the ids of those who ask
Selected = np.ndarray | UserCondition  # a mask by code, or what gives one for each user


class ResolvedRules:
    """Resolved against the catalogues of the side that is offered and of the side that asks."""

    def __init__(
        self,
        rules: Rules,
        columns: CodedCatalogue,
        profiles: CodedCatalogue,
        asking: Container[str | None] = (),
        placed: Mapping[str, Rules] | None = None,
    ) -> None:
        """`asking` has the query users, whom `profiles` may not know. `placed` has further rules, by placement.

        Rules only add up, so none can lift another.
        """
        self.columns = columns
        self.notes: list[str] = []  # about ids and rules that have no effect
        self._profiles = profiles
        self._selections: dict[str, Selected] = {}  # by flag: what each rule leaves
        self._excluded: dict[str, dict[str | None, np.ndarray]] = {}  # by flag and the user's id
        self._boosts: list[tuple[Selected, float]] = []
        self._max_repeats: tuple[int, str] | None = None  # with its flag
        self._max_pending: tuple[int, str] | None = None
        self._max_per: dict[str, int] = {}
        self._caps_flag = ""
        for placement, own in (placed or {}).items():
            self._add(own, f" of the placement '{placement}'", asking)
        self.notes.clear()  # those are told once, when the placements are read
        self._add(rules, "", asking)
        self._caps = Caps(self._max_per, columns) if self._max_per else None

    @property
    def active(self) -> bool:
        return any((self._selections, self._excluded, self._boosts, self._max_repeats, self._max_pending, self._caps))

    def _factors(self, names: Names) -> dict[float, np.ndarray]:
        """For each product of factors, the codes that get it."""
        classes = {1.0: np.ones((1, len(self.columns.ids)), dtype=bool)} if self._boosts else {}
        for selected, factor in self._boosts:
            matching = masks_of(selected, names)
            split: dict[float, np.ndarray] = {}
            for product, mask in classes.items():
                for key, part in ((product, mask & ~matching), (product * factor, mask & matching)):
                    if part.any():
                        split[key] = split[key] | part if key in split else part
            classes = split
            if len(classes) > _MOST_FACTORS or not 1e-12 <= min(classes) <= max(classes) <= 1e12:
                raise EnsueError(
                    f"The conditions of {mention('--boost')} overlap in too many ways. Give fewer, or smaller factors."
                )
        return classes

    def _add(self, rules: Rules, source: str, asking: Container[str | None]) -> None:
        def flag(name: str) -> str:
            return name + source if source else mention(flag_of(name))

        if rules.only is not None:
            self._selections[flag("only")] = self._mask_of(rules.only, flag("only"))
        if rules.filter is not None:
            self._selections[flag("filter")] = self._selected(rules.filter, flag("filter"))
        if isinstance(rules.exclude, dict):
            self._excluded[flag("exclude")] = self._exclusions_by_user(rules.exclude, flag("exclude"), asking)
        elif rules.exclude is not None:
            self._selections[flag("exclude")] = ~self._mask_of(rules.exclude, flag("exclude"))
        if rules.max_repeats is not None:
            limit = rules.max_repeats, flag("max_repeats")
            self._max_repeats = min(self._max_repeats or limit, limit)
        if rules.max_pending is not None:
            limit = rules.max_pending, flag("max_pending")
            self._max_pending = min(self._max_pending or limit, limit)
        for condition, factor in (rules.boost or {}).items():
            self._boosts.append((self._selected(condition, flag("boost")), factor))
        if rules.boost:
            self._factors([None])  # so that too many overlaps are refused before any long work
        for given, most in (rules.max_per or {}).items():
            name = self.columns.column_name(given, flag("max_per"))
            self._max_per[name] = min(most, self._max_per.get(name, most))
        if rules.max_per:
            self._caps_flag = " and ".join(filter(None, (self._caps_flag, flag("max_per"))))

    def _mask_of(self, texts: list[str], flag: str) -> np.ndarray:
        mask = np.zeros(len(self.columns.ids), dtype=bool)
        codes = self.columns.ids.encode(texts)
        mask[codes[codes != UNKNOWN]] = True
        self._note_unknown((texts[place] for place in np.flatnonzero(codes == UNKNOWN)), flag, self.columns.side)
        return mask

    def _exclusions_by_user(
        self, items_by_user: dict[str, list[str]], flag: str, asking: Container[str | None]
    ) -> dict[str | None, np.ndarray]:
        exclusions = items_by_user if self.columns.side == "item" else _inverted(items_by_user)
        by_user: dict[str | None, np.ndarray] = {}
        unknown = []
        for user, texts in exclusions.items():
            codes = self.columns.ids.encode(texts)
            unknown += [texts[place] for place in np.flatnonzero(codes == UNKNOWN)]
            by_user[user] = codes[codes != UNKNOWN]
        codes = self._profiles.ids.encode(exclusions)
        unknown_users = [user for user, code in zip(exclusions, codes, strict=True) if code == UNKNOWN]
        self._note_unknown((user for user in unknown_users if user not in asking), flag, other(self.columns.side))
        self._note_unknown(unknown, flag, self.columns.side)
        return by_user

    def _note_unknown(self, texts: Iterable[str], flag: str, side: str) -> None:
        if unknown := list(dict.fromkeys(texts)):
            self.notes.append(f"Ids in {flag} that match no {side} had no effect: {some_of(unknown)}.")

    def _selected(self, condition: str, flag: str) -> Selected:
        if "user." in condition.lower():
            relative = UserCondition(condition, flag, self.columns, self._profiles)
            if relative.names:
                relative.masks([None])  # finds any mistake now
                return relative
        selection = self.columns.select(condition, flag)
        side = self.columns.side
        self.notes += [f"{sentence} Check its spelling in {flag}." for sentence in selection.absent[:_IDS_NAMED]]
        if selection.count == len(selection.mask):
            self.notes.append(f"Every {side} meets the condition of {flag}, so it changes no list.")
        elif not selection.count:
            self.notes.append(f"No {side} meets the condition of {flag}.")
        return selection.mask


def some_of(texts: list[str]) -> str:
    """The first few of some ids, for a note."""
    more = f" and {len(texts) - _IDS_NAMED:,} more" if len(texts) > _IDS_NAMED else ""
    return ", ".join(f"'{text}'" for text in texts[:_IDS_NAMED]) + more


def masks_of(selected: Selected, names: Names) -> np.ndarray:
    return selected[None] if isinstance(selected, np.ndarray) else selected.masks(names)


def _inverted(items_by_user: dict[str, list[str]]) -> dict[str, list[str]]:
    users_by_item: dict[str, list[str]] = {}
    for user, items in items_by_user.items():
        for item in items:
            users_by_item.setdefault(item, []).append(user)
    return users_by_item
