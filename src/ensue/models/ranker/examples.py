"""What a ranker learns from: requests, their candidates' features, and a label for each candidate."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.arrays import scramble
from ensue.features.base import CandidateBatch
from ensue.models.ranker.network import MEMBERS, Ranker

DISCOUNTS = 1 / np.log2(np.arange(10) + 2)  # of DCG@10


@dataclass(frozen=True)
class Examples:
    source: Ranker  # whose columns these are. A ranker with fewer can learn from them too
    features: Tensor  # [requests, columns, candidates] float16
    context: Tensor  # [requests, columns]
    real: Tensor  # [requests, candidates]: false for the filler at a row's end
    labels: Tensor  # [requests, candidates] float32
    fold: Tensor  # [requests]

    @classmethod
    def of(
        cls, ranker: Ranker, batch: CandidateBatch, real: np.ndarray, labels: np.ndarray, kept: np.ndarray
    ) -> "Examples":
        """From the requests that `kept` marks."""
        features, context = ranker.inputs(batch)
        owners = np.where(batch.past.user >= 0, batch.past.user, batch.past.time)
        fold = (scramble(owners) % MEMBERS).astype(np.int64)
        rows = torch.from_numpy(kept)
        return cls(
            ranker,
            features[rows].half(),
            context[rows],
            torch.from_numpy(real[kept]),
            torch.from_numpy(labels[kept]),
            torch.from_numpy(fold[kept]),
        )

    @classmethod
    def join(cls, blocks: list["Examples"]) -> "Examples":
        width = max(block.real.shape[1] for block in blocks)

        def padded(parts: list[Tensor]) -> Tensor:
            return torch.cat([nn.functional.pad(part, (0, width - part.shape[-1])) for part in parts])

        return cls(
            blocks[0].source,
            padded([block.features for block in blocks]),
            torch.cat([block.context for block in blocks]),
            padded([block.real for block in blocks]),
            padded([block.labels for block in blocks]),
            torch.cat([block.fold for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.fold)
