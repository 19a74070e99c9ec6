"""Each node's latest neighbours in time order: the input of the attention and the pattern of the propagation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import changes, offsets_of, pack
from ensue.data.events import Events
from ensue.data.histories import Histories

_BLOCK_SLOTS = 8192  # a block's temporaries stay in the processor's cache
_LEAST_FILL = 0.75  # of a block's width, by its shortest row


def without_repeats(histories: Histories) -> Histories:
    """Only the latest event of each repeated partner. Partners are codes from 0."""
    keys = pack(histories.rows, histories.items)
    order = np.argsort(keys, kind="stable")[::-1]
    keep = np.zeros(len(keys), dtype=bool)
    keep[order[changes(keys[order])]] = True
    return histories.where(keep)


def distinct_histories(events: Events) -> Histories:
    """Every user's distinct items, oldest first."""
    index = events.by_user
    return without_repeats(Histories(index.degrees, events.item[index.positions], events.time[index.positions]))


@dataclass(frozen=True)
class Block:
    """Rows of similar length, padded on the right with their latest neighbour."""

    rows: Tensor  # [n]
    sides: Tensor  # [n] 0 for a user, 1 for an item
    columns: Tensor  # [n, width]
    real: Tensor  # [n, width] false on padding
    edges: Tensor  # [real slots] where each stands among the graph's edges


@dataclass(frozen=True, eq=False)
class Graph:
    """Row r has `lengths[r]` edges, stored end to end and oldest first. Rows from `first_item` on are items."""

    lengths: np.ndarray
    columns: Tensor
    first_item: int
    padded_to: int | None = None  # one width for all blocks

    @classmethod
    def of(cls, events: Events, sizes: tuple[int, int], length: int, padded: bool, device: torch.device) -> "Graph":
        """Both sides in one index: the `sizes[0]` rows of the users' table, then the `sizes[1]` of the items'."""
        users, items = (distinct_histories(view).latest(length) for view in (events, events.swapped()))
        lengths = np.zeros(sum(sizes), dtype=np.int64)
        lengths[1 : 1 + events.n_users] = users.lengths
        lengths[sizes[0] + 1 : sizes[0] + 1 + events.n_items] = items.lengths
        columns = np.concatenate([users.items + sizes[0] + 1, items.items + 1], dtype=np.int64)
        return cls(lengths, torch.from_numpy(columns).to(device), sizes[0], length if padded else None)

    @cached_property
    def degrees(self) -> Tensor:
        return self._tensor(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        return self._tensor(offsets_of(self.lengths)[:-1])

    @cached_property
    def rows(self) -> Tensor:
        """The row of each edge."""
        return self._tensor(np.repeat(np.arange(len(self.lengths)), self.lengths))

    @cached_property
    def transposed(self) -> tuple["Graph", Tensor]:
        """A square graph with its edges reversed, and where each of those stands in this one."""
        order = self.columns.argsort(stable=True)
        lengths = self.columns.bincount(minlength=len(self.lengths)).cpu().numpy()
        return Graph(lengths, self.rows.index_select(0, order), self.first_item), order

    @cached_property
    def blocks(self) -> list[Block]:
        """All rows that have an edge, in blocks of bounded size with little padding."""
        pending = np.argsort(-self.lengths, kind="stable")[: np.count_nonzero(self.lengths)]
        blocks = []
        while len(pending):
            width = self.padded_to or int(self.lengths[pending[0]])
            rows = pending[: max(1, _BLOCK_SLOTS // width)]
            if not self.padded_to:
                rows = rows[self.lengths[rows] >= _LEAST_FILL * width]
            blocks.append(self._block(self._tensor(rows), width))
            pending = pending[len(rows) :]
        return blocks

    def _block(self, rows: Tensor, width: int) -> Block:
        slots, lengths = torch.arange(width, device=rows.device), self.degrees[rows, None]
        edges = self.starts[rows, None] + slots.minimum(lengths - 1)
        real = slots < lengths
        return Block(rows, (rows >= self.first_item).long(), self.columns[edges], real, edges[real])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.columns.device)
