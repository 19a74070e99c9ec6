"""Histories laid out as tokens, with little padding."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import offsets_of, spans
from ensue.data.histories import Histories
from ensue.data.ids import UNKNOWN

_WIDTHS = np.array([4, 8, 12, 16, 24, 32, 40, 52, 64, 96, 128, 192, 256, 384, 512, 768, 1024])
_ROW_MULTIPLE = 256  # bfloat16 kernels are compiled for each shape, so token counts are rounded up


@dataclass(frozen=True)
class Packed:
    """Each history is CLS and then its partners, oldest first, padded to the width of its bucket of similar lengths.

    Buckets lie end to end, so a linear map runs once over all tokens and attention reads each bucket as a view.
    """

    lengths: np.ndarray  # [histories]
    starts: np.ndarray  # [histories] the token of each CLS
    partners: Tensor  # [tokens] codes; UNKNOWN at CLS and at padding
    positions: Tensor  # [tokens] 0 at CLS and at padding
    cls_tokens: Tensor  # [histories] in bucket order
    places: Tensor  # [histories] where each history stands in bucket order
    real: list[Tensor]  # for each bucket, [histories, width]: true at CLS and at partners

    @classmethod
    def of(cls, histories: Histories, device: torch.device) -> "Packed":
        lengths = histories.lengths
        widths = np.minimum(_WIDTHS[np.searchsorted(_WIDTHS, lengths + 1)], lengths.max() + 1)
        order = np.argsort(widths, kind="stable")
        places = np.argsort(order)
        offsets = offsets_of(widths[order])
        starts = offsets[places]
        tokens = spans(starts + 1, lengths)

        size = math.ceil(offsets[-1] / _ROW_MULTIPLE) * _ROW_MULTIPLE
        partners = np.full(size, UNKNOWN)
        partners[tokens] = histories.items
        positions = np.zeros(size, dtype=np.int64)
        positions[tokens] = tokens - starts[histories.rows]

        tensor = partial(torch.as_tensor, device=device)
        real = [tensor(np.arange(width) <= lengths[widths == width, None]) for width in np.unique(widths)]
        return cls(lengths, starts, tensor(partners), tensor(positions), tensor(offsets[:-1]), tensor(places), real)

    def buckets(self, tokens: Tensor) -> list[Tensor]:
        """Views [histories, width, ...] of per-token values."""
        sizes = [real.numel() for real in self.real]
        parts = tokens.split([*sizes, len(tokens) - sum(sizes)])
        return [part.unflatten(0, real.shape) for part, real in zip(parts, self.real, strict=False)]


def pick(values: Tensor, indices: np.ndarray) -> Tensor:
    """`values[indices]`, with a gradient that several threads sum in the same order on every run."""
    flat = torch.as_tensor(indices.ravel(), device=values.device)
    return values.index_select(0, flat).view(*indices.shape, *values.shape[1:])
