"""The local view: a Transformer over items and the gaps between them, and the attention read-out."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ensue.data.arrays import offsets_of, spans
from ensue.data.clock import EARLIEST, LATEST, SECOND
from ensue.data.histories import Histories
from ensue.models.papers.tgcl4sr.padding import pad_rows
from ensue.models.papers.tgcl4sr.settings import TGCL4SRSettings
from ensue.models.windows import Prefixes
from ensue.nn.attention import Packing, causal_attention
from ensue.nn.dropout import Dropout
from ensue.nn.post_norm import PostNormBlock

INITIAL_STD = 0.1


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A layer that starts as the paper's do."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=INITIAL_STD)
    return layer


def gap_buckets(gaps: np.ndarray, settings: TGCL4SRSettings) -> np.ndarray:
    """The bucket of each gap in nanoseconds."""
    return (settings.gap_scale * np.log1p(gaps / (settings.gap_unit * SECOND))).astype(np.int64)


class SequenceEncoder(nn.Module):
    """Gaps take the place of positions, so an event's output depends only on the events up to it in its window."""

    largest_bucket: Tensor

    def __init__(self, settings: TGCL4SRSettings) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        buckets = int(gap_buckets(np.array(LATEST - EARLIEST), settings)) + 1
        marks = buckets if settings.gap_embedding else settings.max_length
        self.marks = nn.Parameter(torch.randn(marks, dim) * INITIAL_STD)  # embeddings of gaps, or of positions
        self.register_buffer("largest_bucket", torch.tensor(buckets - 1))  # those above it were never trained
        self.norm, self.dropout = nn.LayerNorm(dim), Dropout(settings.dropout)
        blocks = [PostNormBlock(dim, 4 * dim, settings.dropout, F.relu) for _ in range(settings.layers)]
        self.layers = nn.ModuleList(blocks)

    def forward(self, vectors: Tensor, histories: Histories) -> Tensor:
        """[rows, dim] from the embeddings of the events, which `pad_rows` has lengthened to that many rows."""
        x = vectors + self.marks.index_select(0, self._mark_rows(histories))
        x = self.dropout(self.norm(x))
        packing = Packing(torch.as_tensor(np.unique(histories.offsets), device=x.device))  # without empty histories
        for block in self.layers:
            assert isinstance(block, PostNormBlock)
            x = block(x, causal_attention(block.project(x), packing, self.settings.heads))
        return x

    def _mark_rows(self, histories: Histories) -> Tensor:
        """Each event's row in `marks`: the bucket of the gap before it, or its position."""
        rows = spans(np.zeros_like(histories.lengths), histories.lengths)
        if self.settings.gap_embedding:
            gaps = np.diff(histories.times, prepend=histories.times[0])
            rows = gap_buckets(np.where(rows > 0, gaps, 0), self.settings)
            if not self.training:
                rows = np.minimum(rows, int(self.largest_bucket))
        return torch.as_tensor(pad_rows(rows, 0), device=self.marks.device)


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
        lengths = pad_rows(prefixes.lengths, 0)
        members = spans(prefixes.starts, prefixes.lengths)
        rows = np.repeat(np.arange(len(prefixes.lengths)), prefixes.lengths)
        steps_back = (prefixes.starts + prefixes.lengths - 1)[rows] - members
        event, prefix, position = (
            torch.as_tensor(pad_rows(column, 0), device=x.device) for column in (members, rows, steps_back)
        )
        bags = event[: len(members)]
        offsets = torch.as_tensor(offsets_of(lengths)[:-1], device=x.device)
        x = x.float()
        means = F.embedding_bag(bags, x, offsets, mode="mean")
        placed = self.of_event(x).index_select(0, event) + self.of_position(self.positions).index_select(0, position)
        gates = (self.gate(placed.tanh()) + self.of_mean(means).index_select(0, prefix)).sigmoid()
        weights = (gates @ self.importance[:, None]).float()[: len(members), 0]
        return F.embedding_bag(bags, x, offsets, mode="sum", per_sample_weights=weights)[: len(prefixes.lengths)]
