"""The learned time encoding, in a form where an edge's features do not depend on who reads it, or when.

The features of an elapsed time t - s are the waves exp(iw(t - s)) = exp(iwt) exp(-iws). An edge is stamped once with
the second factor. The first is a rotation, applied to the query before attention and to the weighted sum after it.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ensue.models.papers.tgsrec.settings import TGSRecSettings


@dataclass(frozen=True)
class Moments:
    """The times at which some nodes are read."""

    features: Tensor  # [nodes, time_dim], the time half of each query
    rotation: Tensor | None = None  # [nodes, frequencies] complex; None where stamps are the features themselves
    paired: bool = True  # features are cosines and sines, and not cosines alone

    def to_stamps(self, weights: Tensor) -> Tensor:
        """Weights [..., nodes, time_dim] on features, as the weights on stamps that give the same products."""
        if self.rotation is None:
            return weights
        waves = _as_complex(weights) if self.paired else weights
        return _as_real(waves * self.rotation.conj())

    def from_stamps(self, stamps: Tensor) -> Tensor:
        """Stamps [..., nodes, width], or weighted sums of them, as features."""
        if self.rotation is None:
            return stamps
        waves = _as_complex(stamps) * self.rotation
        return _as_real(waves) if self.paired else waves.real


class TimeEncoding(nn.Module):
    """Times are float64 seconds from the first training event. Phases leave float64 only once they are reduced."""

    def __init__(self, settings: TGSRecSettings) -> None:
        super().__init__()
        self.dim, self.paired = settings.time_dim, settings.time_encoding == "pairs"
        self.has_waves = settings.time_encoding in ("pairs", "cosine")
        self.elapsed, self.logarithmic = settings.time_origin == "elapsed", settings.frequencies == "log"
        self.by_rank = None
        if settings.time_encoding == "position":
            self.by_rank = nn.Parameter(0.1 * torch.randn(settings.neighbours + 1, self.dim))  # row 0 is the query's
        if self.has_waves:
            count = self.dim // 2 if self.paired else self.dim
            start = torch.logspace(0, -9, count)
            self.spectrum = nn.Parameter(start.log() if self.logarithmic else start, settings.learn_frequencies)
            self.offset = None if self.paired else nn.Parameter(torch.zeros(count))
            self.amplitude = count**-0.5 if self.paired else 1.0

    @property
    def frequencies(self) -> Tensor:
        """Radians per second, in float64."""
        return self.spectrum.double().exp() if self.logarithmic else self.spectrum.double()

    def forward(self, seconds: Tensor) -> Tensor:
        """The features [times, time_dim]."""
        if not self.has_waves:
            return seconds.new_zeros(len(seconds), self.dim, dtype=torch.float32)
        phases = self._phases(seconds)
        return _as_real(_wave(phases)) * self.amplitude if self.offset is None else (phases + self.offset).cos()

    def stamps(self, seconds: Tensor) -> Tensor:
        """What edges at these times carry: [edges, time_dim], or twice as wide for cosines of elapsed time."""
        return _as_real(_wave(self._phases(-seconds))) if self.has_waves and self.elapsed else self(seconds)

    def moments(self, seconds: Tensor) -> Moments:
        if self.by_rank is not None:
            return Moments(self.by_rank[0].expand(len(seconds), -1))
        if not (self.has_waves and self.elapsed):
            return Moments(self(seconds))
        phases = self._phases(seconds)
        rotation = _wave(phases) * self.amplitude if self.offset is None else _wave(phases + self.offset)
        return Moments(self(seconds.new_zeros(1)).expand(len(seconds), -1), rotation, self.paired)

    def _phases(self, seconds: Tensor) -> Tensor:
        return _Phases.apply(seconds, self.frequencies)


class _Phases(torch.autograd.Function):
    """[times, frequencies] angles within one turn of zero, in float32."""

    @staticmethod
    def forward(ctx: Any, seconds: Tensor, frequencies: Tensor) -> Tensor:
        ctx.save_for_backward(seconds)
        return torch.outer(seconds, frequencies / math.tau).frac_().float().mul_(math.tau)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.saved_tensors[0] @ gradient.double()


def _wave(phases: Tensor) -> Tensor:
    return torch.complex(phases.cos(), phases.sin())


def _as_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.unflatten(-1, (-1, 2)).clone(memory_format=torch.contiguous_format))


def _as_real(waves: Tensor) -> Tensor:
    return torch.view_as_real(waves).flatten(-2)
