"""How a transformer reads events' types and values, and turns toward the targets."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.task import TYPE, VALUE, Feedback

_STEPS = 8  # buckets for each doubling of a value, which keeps the ratings 1 to 16 apart
_SIZES = 20 * _STEPS  # values from 1/16 to 65,536
_VALUE_BUCKETS = 2 * _SIZES + 2


def value_buckets(values: np.ndarray) -> np.ndarray:
    """0 for a blank; then the negative values, zero and the positive ones, by the logarithm of their size."""
    sizes = np.floor(_STEPS * np.log2(np.maximum(np.abs(np.nan_to_num(values)), 1 / 16) * 16))
    buckets = _SIZES + 1 + np.sign(values) * (1 + np.minimum(sizes, _SIZES - 1))
    return np.nan_to_num(buckets).astype(np.int64)


def _rows(name: str, fields: Mapping[str, np.ndarray]) -> np.ndarray:
    return fields[name].astype(np.int64) if name == TYPE else value_buckets(fields[name])


class FeedbackLayer(nn.Module):
    """It starts as no change at all, so a type or value that training never saw has no effect."""

    def __init__(self, feedback: Feedback, dim: int) -> None:
        super().__init__()
        rows = {TYPE: len(feedback.types), VALUE: _VALUE_BUCKETS}
        self.by_field = nn.ParameterList(torch.zeros(rows[name], 2 * dim) for name in feedback.fields)
        self.fields = feedback.fields
        self.turn = nn.Parameter(torch.zeros(dim, dim))
        self.turn_bias = nn.Parameter(torch.zeros(dim))

    def read(self, items: Tensor, fields: Mapping[str, np.ndarray]) -> Tensor:
        """Each event's item vector, scaled and shifted by the event's type and value."""
        for name, table in zip(self.fields, self.by_field, strict=True):
            rows = torch.from_numpy(_rows(name, fields)).to(table.device)
            scale, shift = nn.functional.embedding(rows, table).chunk(2, dim=1)
            items = items * (1 + 4 * scale) + shift
        return items

    def rows(self, fields: Mapping[str, np.ndarray]) -> np.ndarray:
        """[fields, events]: rows of the tables `by_field`, end to end."""
        firsts = accumulate(map(len, self.by_field), initial=0)
        return np.array([first + _rows(name, fields) for name, first in zip(self.fields, firsts, strict=False)])

    def toward_targets(self, states: Tensor) -> Tensor:
        """What is added to a state that predicts any next event, so that it predicts the next target."""
        return states @ self.turn + self.turn_bias
