"""Item-based nearest neighbours (Deshpande and Karypis, TOIS 2004), with cosines over users."""

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor

from ensue.models import Events, Model, Past, Settings, Task, history_matrix, require_memory, user_item_matrix

_BLOCK_CELLS = 1 << 24
_BYTES_PER_NEIGHBOUR = 32  # the buffers, and the sparse table that is made from them


class ItemKNNSettings(Settings):
    neighbours: int = Field(100, ge=1)  # kept for each item
    shrink: float = Field(0.0, ge=0)  # added to a cosine's denominator, which discounts rare items

    space = {"neighbours": (20, 100, 500), "shrink": (0.0, 10.0, 100.0)}
    search_is_quick = False


class ItemKNN(Model):
    """Scores an item by the sum of its similarities with those of its neighbours that the user has had."""

    name = "itemknn"
    settings_type = ItemKNNSettings
    log_scores = False
    neighbours: Tensor  # [items, neighbours]
    similarities: Tensor  # the same shape; 0 in a spare place

    def __init__(self, settings: ItemKNNSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("neighbours", torch.zeros(0, 0, dtype=torch.int32))
        self.register_buffer("similarities", torch.zeros(0, 0))

    def refresh(self, events: Events) -> None:
        count = min(self.settings.neighbours, events.n_items)
        require_memory(self.name, _BYTES_PER_NEIGHBOUR * events.n_items * count, "Lower neighbours.")
        by_user = user_item_matrix(events)
        by_item = by_user.T.tocsr()
        norms = np.sqrt(np.diff(by_item.indptr), dtype=np.float32)
        blocks = []
        size = max(1, _BLOCK_CELLS // events.n_items)
        for start in range(0, events.n_items, size):
            shared = (by_item[start : start + size] @ by_user).tocoo()
            items = start + shared.row
            shared.data /= norms[items] * norms[shared.col] + self.settings.shrink
            shared.data[items == shared.col] = 0
            blocks.append(_nearest(shared, count))
        self.neighbours = torch.cat([neighbours for neighbours, _ in blocks])
        self.similarities = torch.cat([similarities for _, similarities in blocks])

    def score_all(self, past: Past) -> Tensor:
        table = self.memo("table", self._by_neighbour)
        scores = history_matrix(past, table.shape[0]) @ table
        scores.resize(len(past), past.n_items)
        return torch.from_numpy(scores.toarray())

    def _by_neighbour(self) -> sparse.csr_array:
        size, count = self.neighbours.shape
        cells = self.neighbours.cpu().numpy().ravel(), np.repeat(np.arange(size), count)
        return sparse.csr_array((self.similarities.cpu().numpy().ravel(), cells), (size, size))


def _nearest(block: sparse.coo_array, count: int) -> tuple[Tensor, Tensor]:
    """The columns and values of each row's largest entries. Rows must be in order."""
    lengths = np.bincount(block.row, minlength=block.shape[0])
    filled = np.arange(max(count, lengths.max())) < lengths[:, None]
    columns = np.zeros(filled.shape, dtype=np.int32)
    values = np.zeros(filled.shape, dtype=np.float32)
    columns[filled] = block.col
    values[filled] = block.data
    largest, places = torch.from_numpy(values).topk(count, sorted=False)
    return torch.from_numpy(columns).gather(1, places), largest
