"""A few test requests with their lists, in the users' own ids and titles."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ensue.core.clock import to_iso
from ensue.core.events import Side, other
from ensue.evaluation.splits import Split
from ensue.report.standings import Row, Standings

_REQUESTS = 3
_SHOWN = 5  # entries in each column


@dataclass(frozen=True)
class Entry:
    id: str
    title: str
    came_next: bool = False


@dataclass(frozen=True)
class Offer:
    row: Row
    entries: list[Entry]
    rank: int | None  # the best of the request's targets; None if none could be offered


@dataclass(frozen=True)
class Sample:
    asker: Entry
    time: str | None
    history: list[Entry]  # newest first
    history_length: int
    answers: list[Entry]
    answer_count: int
    offers: list[Offer]


def sample_lists(standings: Standings, split: Split, titles: Mapping[str, str]) -> list[Sample]:
    """Requests of different people, drawn without a look at how well they were answered."""
    side, leader = standings.side, standings.rows[0]
    shown = [leader, *standings.rows[1:2]] if standings.reference is leader else [leader, standings.reference]
    targets = leader.result.judgement.targets

    def entries(whose: Side, codes: np.ndarray, wanted: np.ndarray | None = None) -> list[Entry]:
        codes = codes[codes >= 0][:_SHOWN]
        ids, known = (split.items, titles) if whose == "item" else (split.users, {})
        hits = np.isin(codes, [] if wanted is None else wanted).tolist()
        return [Entry(text, known.get(text, ""), hit) for text, hit in zip(ids.decode(codes), hits, strict=True)]

    order = np.random.default_rng(0).permutation(len(targets.past))
    order = order[np.argsort(targets.past.lengths[order] == 0, kind="stable")]  # a history makes a better example
    _, firsts = np.unique(targets.past.user[order], return_index=True)
    samples = []
    for request in order[np.sort(firsts)[:_REQUESTS]]:
        past, own = targets.past.take(np.array([request])), targets.rows == request
        answers, offers = targets.items[own], []
        for row in shown:
            judgement = row.result.judgement
            best = judgement.ranks[own].min()
            offered = entries(other(side), judgement.lists[request], answers)
            offers.append(Offer(row, offered, int(best) if np.isfinite(best) else None))
        samples.append(
            Sample(
                asker=entries(side, past.user)[0],
                time=to_iso(past.time[0]) if split.clock else None,
                history=entries(other(side), past.history(_SHOWN).items[::-1]),
                history_length=int(past.lengths[0]),
                answers=entries(other(side), answers),
                answer_count=len(answers),
                offers=offers,
            )
        )
    return samples
