"""Metrics for kinds of target that one mean would hide."""

from collections.abc import Sequence

import numpy as np

from ensue.data.histories import Histories
from ensue.data.targets import Targets
from ensue.data.task import Feedback
from ensue.evaluation.evaluator import Judgement
from ensue.evaluation.metrics import means, metric_values

_BLOCK_ROWS = 2048  # requests whose whole histories are held at once


def group_metrics(judgement: Judgement, feedback: Feedback, cutoffs: Sequence[int]) -> dict[str, dict[str, float]]:
    """For each group, its number of `targets` and their metrics. A target keeps its rank in the whole list."""
    targets = judgement.targets
    figures: dict[str, dict[str, float]] = {}
    for name, members in target_groups(targets, feedback).items():
        ranks = judgement.ranks[members]
        figures[name] = {"targets": len(ranks)}
        if len(ranks):
            owners = targets.rows[members] if targets.as_sets else np.arange(len(ranks))
            sizes = np.unique(owners, return_counts=True)[1]
            figures[name] |= means(metric_values(ranks, sizes, cutoffs))
    return figures


def target_groups(targets: Targets, feedback: Feedback) -> dict[str, np.ndarray]:
    """Which targets belong to each group, by what their requests see.

    repeats: the user has the item. discoveries: the others. new_items: nobody has an event of the item.
    unseen, only with types: the user has no event of any type on the item.
    """
    rows = np.arange(len(targets.past))
    blocks = [_groups(targets.take(block), feedback) for block in np.array_split(rows, 1 + len(rows) // _BLOCK_ROWS)]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _groups(targets: Targets, feedback: Feedback) -> dict[str, np.ndarray]:
    past = targets.past
    repeats = _in_history(targets, past.owned(feedback))
    seen = _in_history(targets, past.history()) if feedback.types else repeats
    earlier_events = past.take(targets.rows).activity(targets.items[:, None]).count()[:, 0]
    groups = {"repeats": repeats, "discoveries": ~repeats, "new_items": (earlier_events == 0) & ~seen}
    if feedback.types:
        groups["unseen"] = ~seen
    return groups


def _in_history(targets: Targets, history: Histories) -> np.ndarray:
    width = targets.past.n_items
    return np.isin(targets.rows * width + targets.items, history.rows * width + history.items, kind="sort")
