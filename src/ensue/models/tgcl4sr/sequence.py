"""The local view: a Transformer over items and the gaps between them, and the attention read-out."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ensue.core.arrays import offsets_of, spans
from ensue.core.clock import EARLIEST, LATEST, SECOND
from ensue.core.histories import Histories
from ensue.models.tgcl4sr.settings import TGCL4SRSettings
from ensue.models.tgcl4sr.windows import Prefixes, filled
from ensue.nn.attention import Packing, causal_attention
from ensue.nn.dropout import Dropout

INITIAL_STD = 0.1


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A layer that starts as the paper's do."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=INITIAL_STD)
    return layer


def gap_buckets(gaps: np.ndarray, settings: TGCL4SRSettings) -> np.ndarray:
    """The bucket of each gap in nanoseconds."""
    return (settings.gap_scale * np.log1p(gaps / (settings.gap_unit * SECOND))).astype(np.int64)


class _Layer(nn.Module):
    """A post-norm Transformer layer over histories stored end to end."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.projection, self.output = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(nn.Linear(dim, 4 * dim), nn.ReLU(), nn.Linear(4 * dim, dim))
        self.first_norm, self.second_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        x = self.first_norm(x + self.dropout(self.output(causal_attention(self.projection(x), packing, self.heads))))
        return self.second_norm(x + self.dropout(self.feed_forward(x)))


class SequenceEncoder(nn.Module):
    """Gaps take the place of positions, so an event's output depends only on the events up to it in its window."""

    largest_bucket: Tensor

    def __init__(self, settings: TGCL4SRSettings) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        buckets = int(gap_buckets(np.array(LATEST - EARLIEST), settings)) + 1
        marks = buckets if settings.gap_embedding else settings.max_length
        self.marks = nn.Parameter(torch.randn(marks, dim) * INITIAL_STD)
        self.register_buffer("largest_bucket", torch.tensor(buckets - 1))  # those above it were never trained
        self.norm, self.dropout = nn.LayerNorm(dim), Dropout(settings.dropout)
        self.layers = nn.ModuleList(_Layer(dim, settings.heads, settings.dropout) for _ in range(settings.layers))

    def forward(self, vectors: Tensor, histories: Histories) -> Tensor:
        """[rows, dim] from the embeddings of the events, which `filled` has lengthened to that many rows."""
        marks = spans(np.zeros_like(histories.lengths), histories.lengths)
        if self.settings.gap_embedding:
            marks = gap_buckets(np.diff(histories.times, prepend=histories.times[0]) * (marks > 0), self.settings)
        rows = torch.as_tensor(filled(marks, 0), device=vectors.device)
        if self.settings.gap_embedding and not self.training:
            rows = rows.clamp(max=self.largest_bucket)
        x = self.dropout(self.norm(vectors + self.marks.index_select(0, rows)))
        packing = Packing(torch.as_tensor(np.unique(histories.offsets), device=x.device))  # without empty histories
        for layer in self.layers:
            x = layer(x, packing)
        return x


class ReadOut(nn.Module):
    """A prefix's vector is a sum of its events' vectors, with weights that are not normalised."""

    def __init__(self, dim: int, max_length: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(max_length, dim) * INITIAL_STD)  # row 0 is the latest event's
        self.of_position, self.of_event = linear(dim, dim, bias=False), linear(dim, dim, bias=False)
        self.gate, self.of_mean = linear(dim, dim), linear(dim, dim, bias=False)
        self.importance = nn.Parameter(torch.randn(dim) * INITIAL_STD)

    @torch.no_grad()
    def favour_recent(self) -> None:
        """Set the weights so that the latest event counts about 1, the one before half of that, and old ones little."""
        length, dim = self.positions.shape
        self.positions.add_(2 / torch.arange(1, length + 1)[:, None] - 0.5)
        self.of_position.weight.copy_(torch.eye(dim))
        self.gate.weight.copy_(2 * torch.eye(dim))
        self.gate.bias.fill_(-2)
        self.importance.fill_(2 / dim)

    def forward(self, x: Tensor, prefixes: Prefixes) -> Tensor:
        """[prefixes, dim]. What depends on an event, position or prefix alone is computed before pairing them."""
        lengths = filled(prefixes.lengths, 0)
        members = spans(prefixes.starts, prefixes.lengths)
        rows = np.repeat(np.arange(len(prefixes.lengths)), prefixes.lengths)
        steps_back = (prefixes.starts + prefixes.lengths - 1)[rows] - members
        event, prefix, position = (
            torch.as_tensor(filled(column, 0), device=x.device) for column in (members, rows, steps_back)
        )
        bags, offsets = event[: len(members)], torch.as_tensor(offsets_of(lengths)[:-1], device=x.device)
        x = x.float()
        means = F.embedding_bag(bags, x, offsets, mode="mean")
        placed = self.of_event(x).index_select(0, event) + self.of_position(self.positions).index_select(0, position)
        gates = (self.gate(placed.tanh()) + self.of_mean(means).index_select(0, prefix)).sigmoid()
        weights = (gates @ self.importance[:, None]).float()[: len(members), 0]
        return F.embedding_bag(bags, x, offsets, mode="sum", per_sample_weights=weights)[: len(prefixes.lengths)]
