"""Rules turn scores into the list that a business wants. Lists, tests and audiences all apply them here.

Each rule narrows which items are allowed, and the list is then the best of what is left. So it fills from further
down by itself, and no score depends on a rule, except that a boost multiplies it.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from ensue.data.candidates import Candidates
from ensue.data.events import other
from ensue.data.filters import Filter, Pairs
from ensue.data.ids import UNKNOWN, Ids
from ensue.data.past import Past
from ensue.data.query import Rules
from ensue.data.task import Feedback
from ensue.errors import EnsueError
from ensue.ranking.caps import FIRST_DEPTH, Caps
from ensue.ranking.columns import CodedCatalogue
from ensue.ranking.pool import Pool
from ensue.ranking.scorer import Lists, Scorer, empty_lists

_MOST_FACTORS = 100  # different products of boosts; each is retrieved on its own
_IDS_NAMED = 5


@dataclass(frozen=True)
class Shortfall:
    """Why a list may be short."""

    flags: tuple[str, ...] = ()  # of the rules that took candidates from it
    wants_ineligible: bool = False  # --only names something that could not be offered anyway


NO_SHORTFALL = Shortfall()


class RuleSet:
    """Rules, resolved against the catalogue of the side that is offered and the ids of those who ask."""

    def __init__(self, rules: Rules, columns: CodedCatalogue, users: Ids, asking: Container[str | None] = ()) -> None:
        """`asking` has the query users, whom `users` may not know."""
        self.rules = rules
        self.columns = columns
        self._users = users
        self.notes: list[str] = []  # about ids and rules that have no effect
        self._masks: dict[str, np.ndarray] = {}  # by flag: what each of the rules for everyone leaves
        self._excluded: dict[str | None, np.ndarray] = {}  # by the user's id
        if rules.only is not None:
            self._masks["--only"] = self._mask_of(rules.only, "--only")
        if rules.filter is not None:
            self._masks["--filter"] = self._selected(rules.filter, "--filter")
        if isinstance(rules.exclude, dict):
            self._exclude_by_user(rules.exclude, asking)
        elif rules.exclude is not None:
            self._masks["--exclude"] = ~self._mask_of(rules.exclude, "--exclude")
        self._boosts = self._boost_classes(rules.boost) if rules.boost else {}
        self._caps = Caps(rules.max_per, columns) if rules.max_per else None

    @property
    def common_mask(self) -> np.ndarray:
        """By code, what the rules that are the same for everyone leave."""
        return np.all([np.ones(len(self.columns.ids), dtype=bool), *self._masks.values()], axis=0)

    def top(self, scorer: Scorer, past: Past, k: int, names: Sequence[str | None]) -> tuple[Lists, list[Shortfall]]:
        """The best k for each request, and why each list is short, if it is.

        `names` are the ids of those who ask.
        """
        lists = empty_lists(len(past), k)
        shortfalls = []
        for rows in scorer.blocks(past):
            block = past if len(rows) == len(past) else past.take(rows)
            found, left = self._apply(scorer, block, k, scorer.eligible(block), [names[row] for row in rows.tolist()])
            lists.items[rows] = found.items
            lists.scores[rows] = found.scores
            for row, last in enumerate(found.items[:, -1].tolist()):
                shortfalls.append(self._shortfall(left, row) if last < 0 else NO_SHORTFALL)
        return lists, shortfalls

    def retrieve(self, scorer: Scorer, past: Past, n: int, allowed: Filter) -> tuple[Candidates, Filter]:
        """For one block, in place of `scorer.retrieve`: each list of n as a pool, and which items are on it."""
        if not self.rules.active:
            return scorer.retrieve(past, n, allowed), allowed
        lists, _ = self._apply(scorer, past, n, allowed, self._names(past))
        order = np.argsort(lists.items, axis=1)
        pool = Candidates(np.take_along_axis(lists.scores, order, 1), np.take_along_axis(lists.items, order, 1))
        return pool, allowed.within(Pairs.of_lists(lists.items))

    def permits(self, past: Past, rows: np.ndarray, items: np.ndarray, feedback: Feedback) -> np.ndarray:
        """Whether each (row, item) may stand on its list, if only it scores high enough."""
        permitted = self.common_mask[items] & ~self._own_exclusions(self._names(past), past.n_items).has(rows, items)
        if self.rules.max_repeats == 0:
            permitted &= ~_owned(past, feedback).has(rows, items)
        return permitted

    def _names(self, past: Past) -> list[str | None]:
        return [None if code == UNKNOWN else self._users.texts[code] for code in past.user.tolist()]

    def _apply(
        self, scorer: Scorer, past: Past, k: int, allowed: Filter, names: Sequence[str | None]
    ) -> tuple[Lists, list[tuple[str, Filter]]]:
        """The lists, and what was allowed at the start and after each rule."""
        left = [("", allowed)]
        for flag, mask in self._masks.items():
            allowed = allowed.narrowed(mask)
            left.append((flag, allowed))
        if self._excluded:
            allowed = allowed.without(self._own_exclusions(names, past.n_items))
            left.append(("--exclude", allowed))
        pool = Pool(scorer, past, k if self._caps is None else FIRST_DEPTH * k, allowed)
        if self.rules.max_repeats is not None:
            allowed = _few_repeats(pool, allowed, self.rules.max_repeats)
            left.append(("--max-repeats", allowed))
        best = partial(pool.best_boosted, factors=self._boosts)
        if self._caps is None:
            return best(k, allowed), left
        lists = self._caps.lists(best, k, allowed)
        if lists.items[:, -1].min() < 0:
            left.append(("--max-per", allowed.within(Pairs.of_lists(lists.items))))
        return lists, left

    def _shortfall(self, left: list[tuple[str, Filter]], row: int) -> Shortfall:
        flags = tuple(flag for (_, before), (flag, after) in pairwise(left) if after.counts[row] < before.counts[row])
        if "--only" not in self._masks:
            return Shortfall(flags)
        eligible = left[0][1]
        named = np.flatnonzero(self._masks["--only"][: len(eligible.shared)])
        return Shortfall(flags, not eligible.has(np.full(len(named), row), named).all())

    def _own_exclusions(self, names: Sequence[str | None], n_items: int) -> Pairs:
        by_row = {row: self._excluded[name] for row, name in enumerate(names) if name in self._excluded}
        pairs = Pairs.join([Pairs(np.full(len(items), row), items) for row, items in by_row.items()])
        return pairs.where(pairs.items < n_items)

    def _mask_of(self, texts: list[str], flag: str) -> np.ndarray:
        mask = np.zeros(len(self.columns.ids), dtype=bool)
        codes = self.columns.ids.encode(texts)
        mask[codes[codes != UNKNOWN]] = True
        self._note_unknown((texts[place] for place in np.flatnonzero(codes == UNKNOWN)), flag, self.columns.side)
        return mask

    def _exclude_by_user(self, items_by_user: dict[str, list[str]], asking: Container[str | None]) -> None:
        exclusions = items_by_user if self.columns.side == "item" else _inverted(items_by_user)
        unknown = []
        for user, texts in exclusions.items():
            codes = self.columns.ids.encode(texts)
            unknown += [texts[place] for place in np.flatnonzero(codes == UNKNOWN)]
            self._excluded[user] = codes[codes != UNKNOWN]
        codes = self._users.encode(exclusions)
        unknown_users = [user for user, code in zip(exclusions, codes, strict=True) if code == UNKNOWN]
        self._note_unknown(
            (user for user in unknown_users if user not in asking), "--exclude", other(self.columns.side)
        )
        self._note_unknown(unknown, "--exclude", self.columns.side)

    def _note_unknown(self, texts: Iterable[str], flag: str, side: str) -> None:
        if unknown := list(dict.fromkeys(texts)):
            self.notes.append(f"Ids in {flag} that match no {side} had no effect: {some_of(unknown)}.")

    def _selected(self, condition: str, flag: str) -> np.ndarray:
        selection, side = self.columns.select(condition, flag), self.columns.side
        self.notes += [f"{sentence} Check its spelling in {flag}." for sentence in selection.absent[:_IDS_NAMED]]
        if selection.count == len(selection.mask):
            self.notes.append(f"Every {side} meets the condition of {flag}, so it changes no list.")
        elif not selection.count:
            self.notes.append(f"No {side} meets the condition of {flag}.")
        return selection.mask

    def _boost_classes(self, boosts: dict[str, float]) -> dict[float, np.ndarray]:
        """For each product of factors, the codes that get it."""
        classes = {1.0: np.ones(len(self.columns.ids), dtype=bool)}
        for condition, factor in boosts.items():
            matching, split = self._selected(condition, "--boost"), dict[float, np.ndarray]()
            for product, mask in classes.items():
                for key, part in ((product, mask & ~matching), (product * factor, mask & matching)):
                    if part.any():
                        split[key] = split[key] | part if key in split else part
            classes = split
            if len(classes) > _MOST_FACTORS or not 1e-12 <= min(classes) <= max(classes) <= 1e12:
                raise EnsueError("The conditions of --boost overlap in too many ways. Give fewer, or smaller factors.")
        return classes


def some_of(texts: list[str]) -> str:
    """The first few of some ids, for a note."""
    more = f" and {len(texts) - _IDS_NAMED:,} more" if len(texts) > _IDS_NAMED else ""
    return ", ".join(f"'{text}'" for text in texts[:_IDS_NAMED]) + more


def _inverted(items_by_user: dict[str, list[str]]) -> dict[str, list[str]]:
    users_by_item: dict[str, list[str]] = {}
    for user, items in items_by_user.items():
        for item in items:
            users_by_item.setdefault(item, []).append(user)
    return users_by_item


def _owned(past: Past, feedback: Feedback) -> Pairs:
    owned = past.owned(feedback)
    return Pairs.join([Pairs(owned.rows, owned.items)])


def _few_repeats(pool: Pool, allowed: Filter, most: int) -> Filter:
    """Of what each user has, only the best `most` stay allowed."""
    owned = _owned(pool.past, pool.scorer.model.task.feedback)
    if most and allowed.has(owned.rows, owned.items).any():
        best = Pairs.of_lists(pool.best(most, allowed.within(owned)).items)
        owned = owned.where(~best.has(owned.rows, owned.items))
    return allowed.without(owned)
