"""The continuous-time bipartite graph: every event is an edge, numbered in time order."""

from collections.abc import Sequence

import numpy as np

from ensue.data.events import Events, Side
from ensue.models.papers.tgsrec.sampling import Sampler


class Graph:
    """The layers of a timeline as one graph, built at a cost that follows the live events and not the base.

    Edges below `settled` are the base's own positions. They are older than every live event, so whatever is derived
    from them outlasts new arrivals. A horizon is a number of edges: those below it are visible.
    """

    def __init__(self, layers: Sequence[Events]) -> None:
        self.base = layers[0]
        live = [layer for layer in layers[1:] if len(layer)]
        self.settled, self.tail = len(self.base), None
        if live:
            self.settled = int(self.base.horizon(np.array([layer.time[0] for layer in live])).min())
            self.tail = Events.join([self.base.take(slice(self.settled, None)), *live])

    def horizon(self, cutoff: np.ndarray) -> np.ndarray:
        """How many edges are strictly earlier than each cutoff."""
        early = np.minimum(self.base.horizon(cutoff), self.settled)
        return early if self.tail is None else early + self.tail.horizon(cutoff)

    def column(self, name: str, edges: np.ndarray) -> np.ndarray:
        """The `user`, `item` or `time` of each edge."""
        values = np.empty(len(edges), dtype=np.int64)
        early = edges < self.settled
        values[early] = getattr(self.base, name)[edges[early]]
        if self.tail is not None:
            values[~early] = getattr(self.tail, name)[edges[~early] - self.settled]
        return values

    def sample(
        self, side: Side, nodes: np.ndarray, horizon: np.ndarray, sampler: Sampler
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each node: how many edges it has below its horizon, how many are drawn, and these, oldest first."""
        index = self.base.by_user if side == "user" else self.base.by_item
        starts, ends = index.rows_before(nodes, np.minimum(horizon, self.settled))
        if self.tail is None:
            lengths, ranks = sampler.draw(nodes, ends - starts)
            return ends - starts, lengths, index.positions[np.repeat(starts, lengths) + ranks].astype(np.int64)

        tail_index = self.tail.by_user if side == "user" else self.tail.by_item
        tail_starts, tail_ends = tail_index.rows_before(nodes, horizon - self.settled)
        degrees = ends - starts + tail_ends - tail_starts
        lengths, ranks = sampler.draw(nodes, degrees)
        beyond = ranks - np.repeat(ends - starts, lengths)
        late = beyond >= 0
        edges = np.empty(len(ranks), dtype=np.int64)
        edges[~late] = index.positions[(np.repeat(starts, lengths) + ranks)[~late]]
        edges[late] = tail_index.positions[(np.repeat(tail_starts, lengths) + beyond)[late]] + self.settled
        return degrees, lengths, edges
