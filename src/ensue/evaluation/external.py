"""Evaluating lists that were made elsewhere, on the same targets and candidates as a model's."""

from dataclasses import dataclass, replace

import numpy as np

from ensue.data.arrays import changes, pack
from ensue.data.filters import eligible_items
from ensue.data.ids import UNKNOWN
from ensue.data.targets import Targets
from ensue.errors import EnsueError, mention
from ensue.evaluation.evaluator import Evaluation
from ensue.evaluation.results import Caveat, Result, result_of, sampled, sampled_rows
from ensue.evaluation.splits import TEST, Split
from ensue.evaluation.targets import targets_of
from ensue.io.reading.ranked import RankedRows

_BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class _Entries:
    """All lists end to end, each best first. Every entry keeps its place, even one that can be no hit."""

    owner: np.ndarray  # the number of its list
    item: np.ndarray
    place: np.ndarray  # from 0
    rank: np.ndarray  # from 1; of neighbours with equal scores, that of the last


def external_result(label: str, rows: RankedRows, split: Split) -> Result:
    if split.protocol.negatives:
        raise EnsueError(
            f"{mention('--lists')} are ranked among all items, so they cannot go with {mention('--negatives')}. "
            "Leave one out."
        )
    everything = targets_of(split, TEST)
    row_owners, request_owners, caveats = _owners(label, rows, everything, split)
    is_asked_for = np.isin(row_owners, request_owners)
    if not is_asked_for.any():
        raise EnsueError(f"No list of {label} is for a user of the test. Make them for the queries of `ensue split`.")
    entries = _entries(rows, split.items.encode(rows.items), row_owners, is_asked_for)

    targets = sampled(everything, split.protocol.max_targets)
    evaluation = _rank_targets(
        entries, targets, request_owners[sampled_rows(everything, split.protocol.max_targets)], split
    )
    caveats += _flaws(entries, request_owners, int((~is_asked_for).sum()), max(split.protocol.k))
    result = result_of(evaluation, label, split.feedback, split.protocol.k)
    return replace(result.with_matches(split.task(split.events), split.protocol.k), external=True, caveats=caveats)


def _owners(
    label: str, rows: RankedRows, targets: Targets, split: Split
) -> tuple[np.ndarray, np.ndarray, list[Caveat]]:
    """The list that each row belongs to and that each request gets: by query, or else by user."""
    query_users, users = targets.past.user, rows.user_codes(split.users)
    if rows.query is not None:
        numbers = np.where(np.isin(rows.query, np.arange(len(query_users))), rows.query, UNKNOWN).astype(np.int64)
        if users is None or (np.append(query_users, UNKNOWN)[numbers] == users).all():
            return numbers, np.arange(len(query_users)), []
        # `recommend` numbers its own requests too. Those numbers do no harm while each user has one list.
        known = users != UNKNOWN
        pairs = np.unique(np.stack([users[known], rows.query[known]]), axis=1)
        if len(np.unique(pairs[0])) < pairs.shape[1]:
            raise EnsueError(
                f"The queries of {label} are not those of this split. Give `ensue split` the same log and flags."
            )
    assert users is not None
    caveats = []
    if later := len(query_users) - len(np.unique(query_users)):
        message = (
            f"One list serves all of a user's requests, though {later:,} of them follow a test event of that user, "
            "which the models see. "
            f"For a fairer match, make a list for each query, or use {mention('--split', 'last')}."
        )
        caveats.append(Caveat("lists", message))
    return users, query_users, caveats


def _entries(rows: RankedRows, items: np.ndarray, owners: np.ndarray, kept: np.ndarray) -> _Entries:
    """Lists go by rank, else by falling score, else by the order of the rows."""
    by_score = np.arange(len(items)) if rows.score is None else -rows.score
    order = np.lexsort((by_score if rows.rank is None else rows.rank, owners))
    order = order[kept[order]]
    owner = owners[order]
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    tie = np.cumsum(changes(owner, by_score[order]))  # numbers the runs of equal scores
    last_of_tie = np.searchsorted(tie, tie, side="right") - 1
    return _Entries(owner, items[order], place, place[last_of_tie] + 1)


def _rank_targets(entries: _Entries, targets: Targets, owners: np.ndarray, split: Split) -> Evaluation:
    """`owners` has the list of each request."""
    known = entries.item != UNKNOWN
    keys, first = np.unique(pack(entries.owner[known], entries.item[known]), return_index=True)
    wanted = pack(owners[targets.rows], targets.items)
    reachable = _reachable(targets, split)
    found = np.isin(wanted, keys) & reachable
    ranks = np.full(len(targets), np.inf)
    ranks[found] = entries.rank[known][first][np.searchsorted(keys, wanted[found])]

    k = min(max(split.protocol.k), targets.past.n_items)
    starts, ends = (np.searchsorted(entries.owner, owners, side) for side in ("left", "right"))
    places = starts[:, None] + np.arange(k)
    lists = np.where(places < ends[:, None], entries.item.take(places, mode="clip"), UNKNOWN)
    return Evaluation(targets, ranks, lists, np.full(lists.shape, np.nan), reachable)


def _reachable(targets: Targets, split: Split) -> np.ndarray:
    """Which targets a model could offer. No list may gain by the others."""
    task, count = split.task(split.before(TEST)), len(targets.past)
    sections = min(count, 1 + count * targets.past.n_items // _BLOCK_CELLS)
    blocks = map(targets.take, np.array_split(np.arange(count), sections))
    return np.concatenate([eligible_items(block.past, task).has(block.rows, block.items) for block in blocks])


def _flaws(entries: _Entries, request_owners: np.ndarray, unused_rows: int, k: int) -> list[Caveat]:
    known = entries.item != UNKNOWN
    distinct = len(np.unique(pack(entries.owner[known], entries.item[known])))
    has_list = np.isin(request_owners, entries.owner)
    lengths = np.unique(entries.owner, return_counts=True)[1]
    is_tied = (entries.rank > entries.place + 1) & (entries.place < k)
    counts = {
        "Requests whose list is missing, so that their targets are misses": (~has_list).sum(),
        f"Lists with fewer than {k} entries": (lengths < k).sum(),
        "Entries of an unknown item, which only take up a place": (~known).sum(),
        "Duplicates within a list, which only take up a place": known.sum() - distinct,
        "Entries that tie with the next one, and so get its rank, as a model's do": is_tied.sum(),
        "Rows for no request of the test, which were left out": unused_rows,
    }
    return [Caveat("lists", f"{flaw}: {count:,}.") for flaw, count in counts.items() if count]
