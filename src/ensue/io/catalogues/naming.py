"""Which column of a catalogue holds the ids, which the titles, and what each is called."""

import re
from collections.abc import Iterable

from ensue.data.catalogue import AVAILABILITY, Catalogue
from ensue.data.events import Side
from ensue.io.reading.names import USUAL, plain


def key_candidates(names: list[str], side: Side, given: Iterable[str | None]) -> list[str]:
    """The names that suit a column of ids, best first. `given` are its names in the log or in an earlier catalogue."""
    usual = USUAL[side]
    tiers: list[set[str]] = [*({plain(name)} for name in given if name), {side}, usual[0], {"id"}, *usual[1:]]
    return list(dict.fromkeys(name for tier in tiers for name in names if plain(name) in tier))


def title_column(names: list[str], like: Catalogue) -> str | None:
    if like.title in names:
        return like.title
    others = [name for name in names if name not in like.columns]
    for tier in [{"title"}, *USUAL["title"]]:
        for name in others:
            is_description = tier == USUAL["title"][-1]
            if plain(name) in tier and not (is_description and like.title):
                return name
    return None


def settled_names(names: list[str], like: Catalogue) -> list[str]:
    """Distinct names, spelt as `like` spells them: 'Available From' is `available_from`."""
    spellings = {plain(name): name for name in (*like.columns, *AVAILABILITY) if plain(name)}
    settled: list[str] = []
    for position, given in enumerate(names, 1):
        name = given if given in like.columns else spellings.get(plain(given), given)
        name = name if name in like.columns else re.sub(":(token|float)(_seq)?$", "", name)  # RecBole's types
        name = name or f"column{position}"
        while name in settled:
            name = f"{name}_{position}"
        settled.append(name)
    return settled
