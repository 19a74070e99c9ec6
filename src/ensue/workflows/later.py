"""A fitted model's events together with later ones, as a split on which the model can be evaluated."""

from dataclasses import replace

import numpy as np

from ensue.data.dataset import Dataset
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.recent import RecentSplit
from ensue.evaluation.splits import TRAIN, Split
from ensue.storage.model_file import Artifact


def split_of(artifact: Artifact, dataset: Dataset, phase: np.ndarray, protocol: Protocol | None = None) -> Split:
    """`dataset` extends the model's own, and `phase` has an entry for each of its events. The fit's choices hold."""
    task = artifact.models["user"].task
    protocol = replace(
        protocol or Protocol(),
        split="time",
        ties="together" if task.ties_together else "order",
        repeats="allow" if task.repeats else "exclude",
        two_sided=task.two_sided,
        reciprocal=dataset.feedback.reciprocal,
        reply_within=artifact.report.get("protocol", {}).get("reply_within"),
        same_population=dataset.same_population,
        negative_types=dataset.feedback.negative or None,
        min_value=dataset.feedback.min_value,
    )
    split = Split(
        dataset.events,
        phase.astype(np.int8, copy=False),
        dataset.users,
        dataset.items,
        protocol,
        dataset.clock,
        feedback=dataset.feedback,
        catalogues=dataset.catalogues,
        shown=() if dataset.shown is None else (dataset.shown,),
    )
    events = dataset.events
    if not events.is_partitioned:
        return split
    start = np.searchsorted(events.time, events.time[np.argmax(split.phase != TRAIN)])
    return RecentSplit.of(split, events, split.phase[start:].copy())
