"""One training batch of windows: its tokens, the events that they predict, and the columns of the softmax."""

from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import offsets_of, spans
from ensue.data.attributes import rows_of
from ensue.data.clock import EARLIEST, LATEST
from ensue.data.events import Events, take_fields
from ensue.data.task import Task
from ensue.models.transformer.sequences import Sequences, Tokens

_MASKED_EVENTS = 1000  # how far back a user's own items are taken out of the softmax
_RECENT_WEIGHT = 4
_MOST_TARGET_WEIGHT = 4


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
    """Every next event is a label. Those that are no targets teach the network too, but weigh less."""

    events: Events
    users: np.ndarray  # [windows]
    tokens: Tokens
    labels: np.ndarray  # item codes
    token_of_label: np.ndarray
    is_target: np.ndarray  # [labels]
    weights: np.ndarray  # [labels] float32
    own_items: np.ndarray  # the windows' users' items up to their last labels, end to end; -1 for one they lack
    own_starts: np.ndarray  # [tokens] where in those a token's history starts
    own_ends: np.ndarray  # and ends
    label_places: np.ndarray  # [labels] where in those each label stands
    sample: Sample | None

    @classmethod
    def of(
        cls, events: Events, task: Task, windows: np.ndarray, sample: Sample | None, recent_from: int
    ) -> "WindowBatch":
        """Labels from the time `recent_from` on weigh more."""
        sequences, feedback = Sequences.of_events(events, task.ties_together), task.feedback
        tokens, starts = Tokens.of(sequences, windows), sequences.step_starts
        opens = starts[tokens.step]
        sizes = starts[tokens.step + 1] - opens
        token_of_label, positions = np.repeat(np.arange(len(tokens)), sizes), spans(opens, sizes)

        # What could not have been offered is no label.
        offered = is_available(events, sequences.items[positions], tokens.request_time[token_of_label])
        if not task.repeats:
            offered &= ~sequences.repeated(feedback)[positions]
        token_of_label, positions = token_of_label[offered], positions[offered]

        first = np.maximum(starts[sequences.offsets[windows[:, 0]]], opens[tokens.offsets[:-1]] - _MASKED_EVENTS)
        lengths = (opens + sizes)[tokens.offsets[1:] - 1] - first
        own_starts = offsets_of(lengths)[tokens.window]
        shift = own_starts - first[tokens.window]
        own = spans(first, lengths)
        own_items = sequences.items[own].astype(np.int64)
        if not task.repeats:
            own_items[~feedback.owns(take_fields(sequences.fields, own), len(own))] = -1

        is_target = feedback.is_target(take_fields(sequences.fields, positions), len(positions))
        weights = np.where(tokens.request_time[token_of_label] >= recent_from, _RECENT_WEIGHT, 1).astype(np.float32)
        if feedback.selective:
            weights[is_target] *= _target_weight(events, task)
        labels, places = sequences.items[positions].astype(np.int64), positions + shift[token_of_label]
        masks = own_items, own_starts, opens + shift, places
        return cls(events, windows[:, 0], tokens, labels, token_of_label, is_target, weights, *masks, sample)


def is_available(events: Events, items: np.ndarray, since: np.ndarray, until: np.ndarray | None = None) -> np.ndarray:
    """Whether each item is available at some time from `since` to `until`, by default at `since` itself."""
    attributes, until = events.item_attributes, since if until is None else until
    available = np.ones(np.broadcast_shapes(items.shape, since.shape), dtype=bool)
    if attributes.available_from is not None:
        available &= rows_of(attributes.available_from, items, EARLIEST) <= until
    if attributes.available_until is not None:
        available &= since < rows_of(attributes.available_until, items, LATEST + 1)
    return available


def _target_weight(events: Events, task: Task) -> float:
    """Rare targets weigh more, until they count as much as all other events together."""

    def weigh() -> float:
        share = max(task.feedback.is_target(events.fields, len(events)).mean(), 1e-9)
        return float(np.clip((1 - share) / share, 1, _MOST_TARGET_WEIGHT))

    return events.derived(("target weight", task.feedback), weigh)
