"""Which of a node's earlier edges it attends to."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ensue.core.arrays import scramble, spans


@dataclass(frozen=True)
class Sampler:
    """A draw depends only on the salt, the node and its number of earlier edges, and so never on batch mates."""

    kind: Literal["recent", "uniform", "replace"]
    size: int
    salt: int = 0

    def draw(self, nodes: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(how many edges each node takes, their ranks end to end). Ranks ascend from 0, a node's oldest edge."""
        if self.kind == "replace":
            some = degrees > 0
            ranks = self._below(nodes[some], degrees[some], degrees[some]).T.copy()
            ranks.sort()
            return some * self.size, ranks.ravel()
        lengths = np.minimum(degrees, self.size)
        ranks = spans(degrees - lengths, lengths)
        crowded = degrees > self.size
        if self.kind == "uniform" and crowded.any():
            ranks[np.repeat(crowded, lengths)] = self._distinct(nodes[crowded], degrees[crowded]).ravel()
        return lengths, ranks

    def _distinct(self, nodes: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        """[nodes, size] by Floyd's algorithm, for all nodes at once."""
        highest = degrees - self.size + np.arange(self.size)[:, None]
        ranks = self._below(nodes, degrees, highest + 1).astype(np.int32)
        for slot in range(1, self.size):
            ranks[slot] = np.where((ranks[:slot] == ranks[slot]).any(axis=0), highest[slot], ranks[slot])
        return np.sort(ranks.T)

    def _below(self, nodes: np.ndarray, degrees: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """[size, nodes] uniform integers below `limits`."""
        seeds = scramble(scramble(nodes + self.salt) + degrees.astype(np.uint64))
        bits = scramble(seeds + np.arange(self.size, dtype=np.uint64)[:, None]) >> np.uint64(32)
        return (bits.view(np.int64) * limits) >> 32
