"""The embedding cache: every item's vector at a request's time, from frozen weights."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ensue.data.clock import HOUR
from ensue.data.events import Events, Side
from ensue.data.past import Past
from ensue.models.papers.tgsrec.encoder import Encoder, Network
from ensue.models.papers.tgsrec.graph import Graph

_NODES = 8192  # read in one pass


class EmbeddingCache:
    """Item vectors depend on the time and not on the user, so requests of one period share a matrix.

    The keys of settled edges are computed when first drawn, and kept for as long as the timeline has the same base.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self._layers: list[object] = []
        self._latest: tuple[object, Tensor] | None = None

    def encoder_for(self, layers: tuple[Events, ...]) -> Encoder:
        # A swapped view of a layer is a new object for each request, so a marker in its shared store identifies it.
        markers = [layer.derived(("marker", layer.side), object) for layer in layers]
        if markers[:1] != self._layers[:1]:
            self._keys: list[Tensor] = []
            self._known = np.zeros(len(layers[0]), dtype=bool)
        if markers != self._layers:
            self._layers = markers
            self._encoder = Encoder(self.network, Graph(layers))
        return self._encoder

    def matrices(self, past: Past) -> Iterator[tuple[np.ndarray, Tensor]]:
        """(rows of requests, their item vectors [items, dim]) for each distinct moment."""
        encoder = self.encoder_for(past.timeline.layers)
        times, cutoffs = self._moments(past, encoder.origin)
        moments, which = np.unique(np.stack([times, encoder.graph.horizon(cutoffs)], 1), axis=0, return_inverse=True)
        together = max(1, _NODES // past.n_items)
        for first in range(0, len(moments), together):
            for number, matrix in enumerate(self._vectors(moments[first : first + together], past.n_items), first):
                yield np.flatnonzero(which == number), matrix

    def shortlist(self, past: Past, best: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """Each request's `best` items and those of as many latest events, with their vectors at its own time."""
        graph = self.encoder_for(past.timeline.layers).graph
        horizon = graph.horizon(past.cutoff)
        edges = horizon[:, None] - 1 - np.arange(best.shape[1])
        latest = best.copy()  # which fills in where the log has too few events
        latest[edges >= 0] = graph.column("item", edges[edges >= 0])
        items = np.hstack([best, latest])
        return items, self._read(items, past.time, horizon)

    def _moments(self, past: Past, origin: int) -> tuple[np.ndarray, np.ndarray]:
        """When items are read for each request, and their cutoff: the start of its period, never the end."""
        if not self.network.layers:
            return np.full(len(past), origin), np.full(len(past), origin)
        period = round(self.network.settings.period_hours * HOUR)
        if period == 0:
            return past.time, past.cutoff
        starts = past.time - (past.time - origin) % period
        return starts, np.minimum(past.cutoff, starts + 1)

    def _vectors(self, moments: np.ndarray, n_items: int) -> Tensor:
        """[moments, items, dim] for rows of (time, horizon). The latest result is kept, as live requests repeat it."""
        # Arrivals after the start of the period leave the matrix valid, so only the visible live edges are compared.
        graph = self._encoder.graph
        live = np.arange(graph.settled, moments[:, 1].max())
        arrays = moments, *(graph.column(name, live) for name in ("user", "item", "time"))
        key = self._layers[0], n_items, [array.tobytes() for array in arrays]
        if self._latest is None or self._latest[0] != key:
            items = np.broadcast_to(np.arange(n_items), (len(moments), n_items))
            self._latest = key, self._read(items, moments[:, 0], moments[:, 1])
        return self._latest[1]

    def _read(self, items: np.ndarray, times: np.ndarray, horizon: np.ndarray) -> Tensor:
        """[rows, n, dim] for items [rows, n], each row at its own time and horizon."""
        parts, depth, codes = [], len(self.network.layers), items.ravel()
        for cells in np.array_split(np.arange(items.size), math.ceil(items.size / _NODES)):
            rows = cells // items.shape[1]
            states = self._encoder.states("item", codes[cells], times[rows], horizon[rows], depth, self._cached_keys)
            parts.append(states[-1])
        return torch.cat(parts).unflatten(0, items.shape)

    def _cached_keys(self, side: Side, edges: np.ndarray, depth: int) -> Sequence[Tensor]:
        """`Encoder.keys`, for sorted edges."""
        encoder, device = self._encoder, self.network.origin.device
        settled, live = np.split(edges, [int(np.searchsorted(edges, encoder.graph.settled))])
        if not self._keys:
            empty = encoder.keys(side, live[:0], depth)  # only to learn the widths
            self._keys = [keys.new_empty(len(self._known), keys.shape[1]) for keys in empty]
        missing = settled[~self._known[settled]]
        for first in range(0, len(missing), _NODES):
            part = missing[first : first + _NODES]
            for table, keys in zip(self._keys, encoder.keys(side, part, depth), strict=True):
                table[torch.as_tensor(part, device=device)] = keys
        self._known[missing] = True
        kept = [table.index_select(0, torch.as_tensor(settled, device=device)) for table in self._keys]
        if not len(live):
            return kept
        return [torch.cat(pair) for pair in zip(kept, encoder.keys(side, live, depth), strict=True)]
