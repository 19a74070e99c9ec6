"""What a ranker learns from: requests, their candidates' features, and a label for each candidate."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import scramble
from ensue.features.base import CandidateBatch
from ensue.models.ranker.network import MEMBERS, Ranker

DISCOUNTS = 1 / np.log2(np.arange(10) + 2)  # of DCG@10


def padded(parts: list[Tensor]) -> Tensor:
    """Blocks of requests as one, with zeros after the candidates of the narrower ones."""
    width = max(part.shape[-1] for part in parts)
    whole = parts[0].new_zeros(sum(map(len, parts)), *parts[0].shape[1:-1], width)
    for place, part in zip(whole.split([len(part) for part in parts]), parts, strict=True):
        place[..., : part.shape[-1]] = part
    return whole


@dataclass(frozen=True)
class Examples:
    source: Ranker  # whose columns these are. A ranker with fewer can learn from them too
    features: Tensor  # [requests, columns, candidates] float16
    context: Tensor  # [requests, columns]
    real: Tensor  # [requests, candidates]: false for filler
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
        return cls(
            blocks[0].source,
            padded([block.features for block in blocks]),
            torch.cat([block.context for block in blocks]),
            padded([block.real for block in blocks]),
            padded([block.labels for block in blocks]),
            torch.cat([block.fold for block in blocks]),
        )

    def among(self, candidates: Tensor) -> "Examples":
        """With only the candidates that are marked."""
        return replace(self, real=self.real & candidates, labels=self.labels * candidates)

    def __len__(self) -> int:
        return len(self.fold)
