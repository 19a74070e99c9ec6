"""The vectors of users and items at given times: the recursion over the graph, a whole frontier at a time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.clock import SECOND
from ensue.data.events import Side, other
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.models.papers.tgsrec.attention import Links
from ensue.models.papers.tgsrec.graph import Graph
from ensue.models.papers.tgsrec.layers import LAYERS
from ensue.models.papers.tgsrec.sampling import Sampler
from ensue.models.papers.tgsrec.settings import TGSRecSettings
from ensue.models.papers.tgsrec.time_encoding import TimeEncoding
from ensue.models.sampling import id_dropout, unique_inverse
from ensue.nn.tables import IdTable

KeysOf = Callable[[Side, np.ndarray, int], Sequence[Tensor]]


class Network(nn.Module):
    """The weights. Users and items share the layers."""

    origin: Tensor

    def __init__(self, settings: TGSRecSettings, task: Task) -> None:
        super().__init__()
        self.settings, self.ties_together = settings, task.ties_together
        bound = settings.init_scale
        self.users = IdTable("user", task.n_users, settings.dim, bound / 3**0.5)
        self.items = IdTable("item", task.n_items, settings.dim, bound / 3**0.5)
        for table in (self.users, self.items):
            nn.init.uniform_(table.weight, -bound, bound)
        self.time = TimeEncoding(settings)
        self.layers = nn.ModuleList(LAYERS[settings.aggregator](settings) for _ in range(settings.layers))
        self.register_buffer("origin", torch.empty(0, dtype=torch.int64))  # the first training event's time, once known


class Encoder:
    """A network on one graph, with one draw of neighbours. Lists of tensors have an entry for each depth, from 0."""

    def __init__(self, network: Network, graph: Graph, seed: int = 0) -> None:
        self.network, self.graph, self.origin = network, graph, int(network.origin)
        self.sampler = Sampler(network.settings.sampler, network.settings.neighbours, seed)

    def states(
        self,
        side: Side,
        nodes: np.ndarray,
        times: np.ndarray,
        horizon: np.ndarray,
        depth: int,
        keys_of: KeysOf | None = None,
    ) -> list[Tensor]:
        """The nodes at `times`, each reading its edges below `horizon`, after 0 to `depth` layers."""
        if depth == 0:
            return [self._embedded(side, nodes)]
        degrees, lengths, edges = self.graph.sample(side, nodes, horizon, self.sampler)
        # A neighbour is read at the time of the edge, so its key is the same for everyone who draws that edge.
        edges, columns = unique_inverse(edges)
        keys = (keys_of or self.keys)(other(side), edges, depth)
        return self._stacked(side, nodes, times, degrees, keys, Links(self._tensor(lengths), self._tensor(columns)))

    def at_edges(self, side: Side, edges: np.ndarray, depth: int) -> list[Tensor]:
        """One end of each edge, as it stood just before that event."""
        times = self.graph.column("time", edges)
        sees_own_rows = depth == 0 or (side == "user" and not self.network.ties_together)
        horizon = edges if sees_own_rows else self.graph.horizon(times)
        return self.states(side, self.graph.column(side, edges), times, horizon, depth)

    def keys(self, side: Side, edges: np.ndarray, depth: int) -> list[Tensor]:
        """What one end of each edge offers to each of the first `depth` layers of the other end."""
        return self._stamped(self.at_edges(side, edges, depth - 1), self.graph.column("time", edges))

    def query_users(self, past: Past, times: np.ndarray) -> Tensor:
        """[requests, dim]: the users at `times`. Their edges come from the requests, which may bring their own."""
        depth = len(self.network.layers)
        if depth == 0:
            return self._embedded("user", past.user)
        edges = self.neighbours(past)
        horizon = self.graph.horizon(np.minimum(edges.times, past.cutoff[edges.rows]))
        keys = self._stamped(self.states("item", edges.items, edges.times, horizon, depth - 1), edges.times)
        links = Links(self._tensor(edges.lengths), self._tensor(np.arange(len(edges.items))))
        return self._stacked("user", past.user, times, past.lengths, keys, links)[-1]

    def neighbours(self, past: Past) -> Histories:
        """The edges that each request's user reads."""
        history = past.history(self.sampler.size if self.sampler.kind == "recent" else None)
        lengths, ranks = self.sampler.draw(past.user, past.lengths)
        picked = np.repeat(history.offsets[1:] - past.lengths, lengths) + ranks
        return Histories(lengths, history.items[picked], history.times[picked])

    def _stacked(
        self,
        side: Side,
        nodes: np.ndarray,
        times: np.ndarray,
        degrees: np.ndarray,
        keys: Sequence[Tensor],
        links: Links,
    ) -> list[Tensor]:
        network, states = self.network, [self._embedded(side, nodes)]
        moments = network.time.moments(self._seconds(times))
        counts = self._tensor(degrees).float()
        by_rank = network.time.by_rank
        if by_rank is not None:
            # A rank belongs to the reader and not to the edge, so every link needs a key of its own.
            ranks = nn.functional.pad(by_rank.index_select(0, links.steps_back + 1), (network.settings.dim, 0))
            keys = [table.index_select(0, links.columns) + ranks for table in keys]
            links = Links(links.lengths, self._tensor(np.arange(len(ranks))))
        for layer, table in zip(network.layers, keys, strict=False):
            states.append(layer(states[-1], moments, table, links, counts))
        return states

    def _embedded(self, side: Side, nodes: np.ndarray) -> Tensor:
        table = self.network.users if side == "user" else self.network.items
        if self.network.training and (rate := self.network.settings.id_dropout):
            nodes = id_dropout(nodes, side, rate, self.sampler.seed)  # nothing else trains the shared row
        return table.weight.index_select(0, table.rows(self._tensor(nodes)))

    def _stamped(self, states: list[Tensor], times: np.ndarray) -> list[Tensor]:
        stamps = self.network.time.stamps(self._seconds(times))
        return [torch.cat([state, stamps], dim=1) for state in states]

    def _seconds(self, times: np.ndarray) -> Tensor:
        return self._tensor((times - self.origin) / SECOND)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.network.origin.device)
