"""One training batch of windows: its tokens, their targets, and the columns of the softmax."""

from dataclasses import dataclass

import numpy as np

from ensue.core.arrays import offsets_of, spans
from ensue.core.events import Events
from ensue.models.sequential.sequences import Sequences, Tokens

_MASKED_EVENTS = 1000  # how far back a user's own items are taken out of the softmax
_STRESS = 4


@dataclass(frozen=True)
class Sample:
    """Negatives that a batch shares, and the log of the weight that makes their sum stand for the whole catalogue."""

    items: np.ndarray  # sorted and distinct
    log_weights: np.ndarray

    @classmethod
    def draw(cls, events: Events, count: int, rng: np.random.Generator) -> "Sample":
        """Half uniformly and half by frequency, with no work that grows with the catalogue."""
        half = -(-count // 2)
        drawn = np.append(rng.integers(events.n_items, size=half), events.item[rng.integers(len(events), size=half)])
        items, times = np.unique(drawn, return_counts=True)
        expected = half * (1 / events.n_items + events.by_item.degrees[items] / len(events))
        return cls(items, np.log(times / expected).astype(np.float32))

    def columns_of(self, items: np.ndarray) -> np.ndarray:
        """Where each item stands in the sample, or -1."""
        places = np.searchsorted(self.items, items)
        return np.where(self.items.take(places, mode="clip") == items, places, -1)


@dataclass(frozen=True)
class WindowBatch:
    tokens: Tokens
    token_of_target: np.ndarray
    targets: np.ndarray
    own_items: np.ndarray  # the windows' users' items up to their last targets, end to end
    own_starts: np.ndarray  # [tokens] where in those a token's history starts
    own_ends: np.ndarray  # and ends
    target_places: np.ndarray  # [targets] where in those each target stands
    sample: Sample | None
    weights: np.ndarray  # [targets] float32

    @classmethod
    def of(
        cls, sequences: Sequences, windows: np.ndarray, repeats: bool, sample: Sample | None, stressed_from: int
    ) -> "WindowBatch":
        """Targets from the time `stressed_from` on weigh more."""
        tokens, starts = Tokens.of(sequences, windows), sequences.step_starts
        opens = starts[tokens.step]
        sizes = starts[tokens.step + 1] - opens
        token_of_target, events = np.repeat(np.arange(len(tokens)), sizes), spans(opens, sizes)
        if not repeats:  # a repeat can never be offered, so it is no target
            new = ~sequences.repeated[events]
            token_of_target, events = token_of_target[new], events[new]

        first = np.maximum(starts[sequences.offsets[windows[:, 0]]], opens[tokens.offsets[:-1]] - _MASKED_EVENTS)
        lengths = (opens + sizes)[tokens.offsets[1:] - 1] - first
        own_starts = offsets_of(lengths)[tokens.window]
        shift = own_starts - first[tokens.window]
        own_items = sequences.items[spans(first, lengths)].astype(np.int64)
        targets = sequences.items[events].astype(np.int64)
        places = events + shift[token_of_target]
        weights = np.where(tokens.request_time[token_of_target] >= stressed_from, _STRESS, 1).astype(np.float32)
        return cls(tokens, token_of_target, targets, own_items, own_starts, opens + shift, places, sample, weights)
