"""Which of a node's earlier edges it attends to."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ensue.data.arrays import scramble, spans
from ensue.models.sampling import without_replacement


@dataclass(frozen=True)
class Sampler:
    """A draw depends only on the seed, the node and its number of earlier edges, and so never on batch mates."""

    kind: Literal["recent", "uniform", "replace"]
    size: int
    seed: int = 0

    def draw(self, nodes: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(how many edges each node takes, their ranks end to end). Ranks ascend from 0, a node's oldest edge."""
        if self.kind == "replace":
            linked = degrees > 0
            ranks = self._draw_below(nodes[linked], degrees[linked], limits=degrees[linked])
            return np.where(linked, self.size, 0), np.sort(ranks.T).ravel()
        lengths = np.minimum(degrees, self.size)
        ranks = spans(degrees - lengths, lengths)
        crowded = degrees > self.size
        if self.kind == "uniform" and crowded.any():
            draw_below = partial(self._draw_below, nodes[crowded], degrees[crowded])
            drawn = without_replacement(degrees[crowded], self.size, draw_below)
            ranks[np.repeat(crowded, lengths)] = np.sort(drawn).ravel()
        return lengths, ranks

    def _draw_below(self, nodes: np.ndarray, degrees: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """[size, nodes] uniform integers below `limits`."""
        states = scramble(scramble(nodes + self.seed) + degrees.astype(np.uint64))
        bits = scramble(states + np.arange(self.size, dtype=np.uint64)[:, None]) >> np.uint64(32)
        return (bits.view(np.int64) * limits) >> 32
