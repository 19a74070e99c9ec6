"""An item's vector: its own row, plus a linear map of its features."""

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.attributes import Attributes, rows_of
from ensue.models.transformer.loss import ROW_MULTIPLE
from ensue.nn.tables import IdTable


class ItemEncoder(IdTable):
    """An item that has no row of its own, or whose row is hidden, gets the shared row and keeps its features."""

    def __init__(self, size: int, dim: int, features: int, std: float, sparse: bool) -> None:
        super().__init__("item", size, dim, std, sparse)
        self.from_features = nn.Parameter(torch.randn(features, dim) * std) if features else None

    def encode(self, codes: np.ndarray, own: Tensor, attributes: Attributes) -> Tensor:
        """[codes, dim]. `own` holds the codes again, with -1 wherever the own row is not to be read."""
        vectors = self(own)
        if self.from_features is None or attributes.vectors is None:
            return vectors
        padded = np.pad(codes, (0, -len(codes) % ROW_MULTIPLE), constant_values=-1)
        features = torch.from_numpy(rows_of(attributes.vectors, padded)).to(self.from_features)
        return vectors + (features @ self.from_features)[: len(codes)]
