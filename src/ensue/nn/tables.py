"""Embeddings of users and items."""

from typing import Literal

import torch
from torch import Tensor, nn


class IdTable(nn.Embedding):
    """One trained row for each fitted id, at `code + 1`. Row 0 is shared by every other id, and by padding (-1).

    Models keep all per-id weights in these tables, so that growing for new ids and forgetting a person need no
    knowledge of the model.
    """

    def __init__(self, side: Literal["user", "item"], size: int, dim: int, std: float, sparse: bool = False) -> None:
        super().__init__(size + 1, dim, sparse=sparse, _weight=torch.randn(size + 1, dim).mul_(std))
        self.side, self.std = side, std

    def rows(self, codes: Tensor) -> Tensor:
        """The row of `weight` for each code."""
        return (codes + 1) * (codes < self.num_embeddings - 1)

    def forward(self, codes: Tensor) -> Tensor:
        return super().forward(self.rows(codes))

    def grow(self, size: int) -> None:
        """Give rows to the codes below `size`. They start near the shared row, which served them so far."""
        extra = size + 1 - self.num_embeddings
        if extra > 0:
            noise = torch.randn(extra, self.embedding_dim).to(self.weight) * self.std
            self.weight = nn.Parameter(torch.cat([self.weight.data, self.weight.data[:1] + noise]))
            self.num_embeddings = size + 1

    def forget(self, codes: Tensor) -> None:
        self.weight.data[self.rows(codes)] = self.weight.data[0].clone()


def by_code(scores: Tensor, n_items: int) -> Tensor:
    """Scores [requests, table rows] as [requests, n_items]: ids without a row take the shared row's score."""
    missing = n_items + 1 - scores.shape[1]
    if missing <= 0:
        return scores[:, 1 : n_items + 1]
    return torch.cat([scores[:, 1:], scores[:, :1].expand(-1, missing)], dim=1)
