"""Caser, from "Personalized Top-N Sequential Recommendation via Convolutional Sequence Embedding" (Tang and Wang,
WSDM 2018).

As in the authors' two implementations, the filters have biases and a window has exactly T targets. Our own choices:
padding, unknown items in a history and unknown users are zero vectors; `partial_windows`; and `loss=softmax`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ensue.data.events import Events, Side
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.models.base import Batches, Learner, shuffled_groups
from ensue.models.memory import BYTES_PER_WEIGHT, require_memory
from ensue.models.negatives import unseen_items
from ensue.models.papers.caser.filters import HorizontalFilters, VerticalFilters
from ensue.models.papers.caser.sampled import sampled_scores
from ensue.models.papers.caser.settings import CaserSettings
from ensue.models.papers.caser.windows import Windows
from ensue.models.vectors import encode_every_user
from ensue.nn.dropout import Dropout
from ensue.nn.tables import IdTable, by_code

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "identity": lambda x: x,
}
_WINDOWS_SEEN = 15_000_000  # in a whole fit with the defaults


class Batch(NamedTuple):
    users: Tensor  # [windows]
    inputs: Tensor  # [windows, max_length], padded with -1
    targets: Tensor  # [windows, targets], padded with -1
    negatives: Tensor  # [windows, n]; under the paper's loss, each target's are side by side
    size: int  # real targets


class Caser(Learner):
    """Reads the last few items as a small image, and adds a vector for the user's lasting taste."""

    name = "caser"
    settings_type = CaserSettings
    bfloat16_on_cpu = True
    settings: CaserSettings

    def __init__(self, settings: CaserSettings, task: Task) -> None:
        super().__init__(settings, task)
        dim, length = settings.dim, settings.max_length
        self.items = IdTable("item", task.n_items, dim, 1 / dim)
        self.users = IdTable("user", task.n_users, dim, 1 / dim)
        self.vertical = VerticalFilters(length, settings.vertical_filters)
        self.horizontal = HorizontalFilters(length, settings.horizontal_filters, dim)
        self.widths = settings.vertical_filters * dim, settings.horizontal_filters * length
        self.dropout = Dropout(settings.dropout)
        self.dense = nn.Linear(sum(self.widths), dim)
        self.outputs = IdTable("item", task.n_items, 2 * dim + 1, 1 / (2 * dim))  # the last column is the bias
        self.outputs.weight.data[:, -1] = 0
        for table in (self.items, self.users, self.outputs):
            table.weight.data[0] = 0

    @classmethod
    def sized(cls, settings: CaserSettings, events: Events, task: Task) -> CaserSettings:
        weights = settings.dim * (task.n_users + 3 * task.n_items)
        require_memory(cls.name, BYTES_PER_WEIGHT * weights, "Lower dim, or use transitions.")
        # Adam visits every weight at every step, so large tables need large batches.
        largest_batch = np.clip(weights // 500, 2048, 16384)
        batch_size = int(np.clip(len(events) // 100, 32, largest_batch))
        epochs = int(np.clip(_WINDOWS_SEEN // len(events), 3, 40))
        return settings.with_defaults(batch_size=batch_size, epochs=epochs)

    def queries(self, users: Tensor, inputs: Tensor) -> Tensor:
        """[batch, 2 dim + 1]: the window's summary z, the user's vector, and a 1 for the items' biases."""
        settings, size = self.settings, len(users)
        windows = _embedded(self.items, inputs).view(size, -1).T.contiguous()
        from_vertical, from_horizontal = self.dense.weight.split(self.widths, dim=1)
        z = self.dense.bias.expand(size, -1)
        if settings.use_vertical:
            z = z.addmm(self.dropout(self.vertical(windows)).T, from_vertical.T)
        if settings.use_horizontal:
            # Every activation is monotone, so it can follow the maximum.
            pooled = _ACTIVATIONS[settings.conv_activation](self.horizontal(windows))
            z = z.addmm(self.dropout(pooled).T, from_horizontal.T)
        z = _ACTIVATIONS[settings.dense_activation](z)
        taste = _embedded(self.users, users) if settings.use_user else torch.zeros_like(z)
        return torch.cat([z, taste, z.new_ones(size, 1)], dim=1)

    def score_all(self, past: Past) -> Tensor:
        return by_code(self._queries_of(past) @ self.outputs.weight.T, past.n_items)

    def vectors(self, events: Events, side: Side) -> Tensor:
        if side == "user":
            return encode_every_user(events, self._queries_of)
        return self.outputs.weight.detach()[1:]

    def _queries_of(self, past: Past) -> Tensor:
        history = past.history(self.settings.max_length)
        inputs = history.padded(history.items, self.settings.max_length, "right")
        return self.queries(self.tensor(past.user), self.tensor(inputs))

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        settings = self.settings
        shape = settings.max_length, settings.targets, settings.partial_windows, self.task.ties_together
        windows = events.derived(("caser windows", events.side, shape), lambda: Windows.of(events, *shape))
        draws = {"paper": settings.negatives * settings.targets, "torch": settings.negatives, "softmax": 0}

        def build(rows: np.ndarray, rng: np.random.Generator) -> Batch:
            users, inputs, targets = windows.take(rows)
            negatives = unseen_items(events, users, draws[settings.loss], rng)
            count = int(np.count_nonzero(targets >= 0))
            return Batch(self.tensor(users), self.tensor(inputs), self.tensor(targets), self.tensor(negatives), count)

        return Batches(shuffled_groups(np.arange(len(windows)), settings.batch_size, rng), build)

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        settings = self.settings
        queries = self.queries(batch.users, batch.inputs)
        real = batch.targets >= 0
        if settings.loss == "softmax":
            chances = (queries @ self.outputs.weight.T).log_softmax(1, torch.float32)
            return -(chances.gather(1, self.outputs.rows(batch.targets)) * real).sum() / batch.size, batch.size
        # Each term is weight * softplus(sign * score).
        if settings.loss == "paper":
            counted = torch.cat([real, real.repeat_interleave(settings.negatives, dim=1)], dim=1)
            weights = counted / (batch.size * (1 + settings.negatives))
        else:
            weights = torch.cat([real / batch.size, torch.ones_like(batch.negatives) / batch.negatives.numel()], dim=1)
        rows = self.outputs.rows(torch.cat([batch.targets, batch.negatives], dim=1))
        signs = queries.new_ones(rows.shape[1])
        signs[: settings.targets] = -1
        scores = sampled_scores(queries, self.outputs.weight, rows)
        return (weights * softplus(signs * scores)).sum(), batch.size

    def optimizers(self) -> list[torch.optim.Optimizer]:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        return [torch.optim.Adam(self.parameters(), lr=rate, weight_decay=decay, fused=True)]

    def before_step(self) -> None:
        if self.items.weight.grad is not None:
            self.items.weight.grad[0] = 0  # padding stays a zero vector


def _embedded(table: IdTable, codes: Tensor) -> Tensor:
    """[codes, dim]. On a CPU the gradient of `index_select` is several times faster than that of an embedding."""
    return table.weight.index_select(0, table.rows(codes).flatten())
