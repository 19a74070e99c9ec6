"""A fitted model's events together with later ones, as a split on which the model can be judged."""

from dataclasses import replace

import numpy as np

from ensue.core.corpus import Corpus
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import Split
from ensue.storage.model_file import Saved


def split_of(saved: Saved, corpus: Corpus, phase: np.ndarray, protocol: Protocol | None = None) -> Split:
    """`corpus` extends the model's own, and `phase` has an entry for each of its events. The fit's choices hold."""
    task = saved.models["user"].task
    protocol = replace(
        protocol or Protocol(),
        split="time",
        ties="together" if task.ties_together else "order",
        repeats="allow" if task.repeats else "exclude",
        two_sided="item" in saved.models,
        same_population=corpus.same_population,
        min_value=corpus.feedback.min_value,
    )
    return Split(
        corpus.events,
        phase.astype(np.int8),
        corpus.users,
        corpus.items,
        protocol,
        corpus.clock,
        feedback=corpus.feedback,
        catalogues=corpus.catalogues,
    )
