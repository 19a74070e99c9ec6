"""The temporal item transition graph, and its two augmentations: neighbour sampling and time disturbance."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from ensue.data.arrays import offsets_of, pack, scramble, unpack
from ensue.data.clock import SECOND
from ensue.data.events import Events, Index
from ensue.data.ids import UNKNOWN
from ensue.models.papers.tgcl4sr.padding import pad_rows
from ensue.models.sampling import without_replacement

_TIME_SPAN = 100.0
_GAP_SCALE = 2.5  # graph time for a factor of e in a gap, so that five years either way also span about 100


@dataclass(frozen=True)
class Edges:
    """The edges drawn for some items, in a grid. The contents of slots that are not `real` mean nothing."""

    receivers: np.ndarray  # [nodes] item codes
    neighbours: np.ndarray  # [nodes, slots] item codes
    users: np.ndarray  # [nodes, slots]
    times: np.ndarray  # [nodes, slots, 2] graph time of the receiver's event, and of the neighbour's or the gap to it
    real: np.ndarray  # [nodes, slots]

    @classmethod
    def join(cls, parts: Sequence["Edges"]) -> "Edges":
        """The grids one below another, and then filler rows."""
        joined = cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
        return joined.take(pad_rows(np.arange(len(joined.receivers)), 0))

    def take(self, rows: slice | np.ndarray) -> "Edges":
        return Edges(self.receivers[rows], self.neighbours[rows], self.users[rows], self.times[rows], self.real[rows])

    def disturbed(self, deviation: float, rate: float, rng: np.random.Generator) -> "Edges":
        """The same edges, where each time gets Gaussian noise with probability `rate`."""
        noise = deviation * rng.standard_normal(self.times.shape, dtype=np.float32)
        moved = rng.random(self.times.shape) < rate
        return replace(self, times=np.where(moved, self.times + noise, self.times))


@dataclass(frozen=True)
class View:
    """A sampled subgraph around a list of entries, which may repeat an item."""

    rows: np.ndarray  # [entries] each entry's row in `inner`
    inner: Edges
    outer: Edges | None = None  # at depth 2, the neighbours' own edges
    outer_rows: np.ndarray | None = None  # [nodes, slots] the row in `outer` of each neighbour in `inner`

    @classmethod
    def join(cls, views: Sequence["View"]) -> "View":
        """Views of one depth as one, with their entries end to end. One large convolution is faster than several."""
        inners, outers = [view.inner for view in views], [view.outer for view in views if view.outer]
        rows, inner = _shifted([view.rows for view in views], inners), Edges.join(inners)
        if not outers:
            return cls(rows, inner)
        outer_rows = _shifted([view.outer_rows for view in views if view.outer_rows is not None], outers)
        return cls(rows, inner, Edges.join(outers), outer_rows[pad_rows(np.arange(len(outer_rows)), 0)])

    def disturbed(self, deviation: float, rate: float, rng: np.random.Generator) -> "View":
        view = replace(self, inner=self.inner.disturbed(deviation, rate, rng))
        if self.outer is None:
            return view
        return replace(view, outer=self.outer.disturbed(deviation, rate, rng))


class TransitionGraph:
    """Each event is linked, in both directions, to the same user's `link_window` events before it.

    An edge's number spells out (later event, distance, direction). One index of numbers by receiving item is therefore
    the whole graph, and each item's edges lie in the order in which they came to exist.
    """

    def __init__(self, events: Events, link_window: int) -> None:
        self.users, self.items, self.link_window = events.user, events.item, link_window
        self.n_items = events.n_items
        order = events.by_user.positions
        self.earlier = np.full((len(events), link_window), -1, dtype=np.int32)
        for distance in range(1, link_window + 1):
            before, after = order[:-distance], order[distance:]
            self.earlier[after, distance - 1] = np.where(events.user[before] == events.user[after], before, -1)
        receivers = np.stack(np.broadcast_arrays(events.item[self.earlier], events.item[:, None]), axis=-1)
        receivers[self.earlier < 0] = self.n_items  # links that do not exist gather in one last row, which is cut off
        index = Index.of(receivers.ravel(), self.n_items + 1)
        self.index = Index(index.offsets[:-1], index.positions)
        self.elapsed = events.time - events.time[0]
        self.times = (self.elapsed / max(1, self.elapsed[-1]) * _TIME_SPAN).astype(np.float32)

    @classmethod
    def of(cls, events: Events, link_window: int) -> "TransitionGraph":
        return events.derived(("transition graph", events.side, link_window), lambda: cls(events, link_window))

    def ends(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions in the log of the receiver's event and of the neighbour's, for edges by number."""
        link, to_later = np.divmod(numbers, 2)
        earlier, later = self.earlier.ravel()[link], link // self.link_window
        return np.where(to_later, later, earlier), np.where(to_later, earlier, later)

    def gap_times(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The log gaps between events as graph times: above the middle of the range where `other` is the later one."""
        seconds = np.abs(self.elapsed[other] - self.elapsed[own]) / SECOND
        distances = _GAP_SCALE * (1 + np.log1p(seconds))
        return (_TIME_SPAN / 2 + np.sign(other - own) * distances).astype(np.float32)


@dataclass(frozen=True)
class Sampler:
    """One draw of edges for the whole graph, evaluated only where it is asked for.

    An item's edges depend on the seed and on nothing that is asked along with it.
    """

    graph: TransitionGraph
    neighbours: int
    depth: int
    seed: int
    hidden: np.ndarray | None = None  # [events] true where an event's edges are left out after the draw
    gaps: bool = False  # whether an edge's second time is the log gap

    def view(self, items: np.ndarray, horizons: np.ndarray | None = None) -> View:
        """The subgraph around `items`. An entry with a horizon sees only the edges among that many first events."""
        if horizons is None:
            horizons = np.full(len(items), len(self.graph.items))
        items, horizons, rows = _unique_pairs(items, horizons)
        inner = self._edges(items, horizons)
        if self.depth == 1:
            return View(rows, inner)
        reached = np.where(inner.real, inner.neighbours, UNKNOWN)
        items, horizons, outer_rows = _unique_pairs(reached.ravel(), np.repeat(horizons, self.neighbours))
        return View(rows, inner, self._edges(items, horizons), outer_rows.reshape(reached.shape))

    def _edges(self, items: np.ndarray, horizons: np.ndarray) -> Edges:
        graph = self.graph
        starts, ends = graph.index.rows_before(items, horizons * 2 * graph.link_window)
        degrees = ends - starts
        real = np.arange(self.neighbours) < degrees[:, None]
        picks = starts[:, None] + without_replacement(degrees, self.neighbours, partial(self._draw_below, items))
        own, other = graph.ends(graph.index.positions[np.where(real, picks, 0)])
        if self.hidden is not None:
            real &= ~(self.hidden[own] | self.hidden[other])
        second_times = graph.gap_times(own, other) if self.gaps else graph.times[other]
        times = np.stack([graph.times[own], second_times], axis=-1)
        return Edges(items, graph.items[other], graph.users[own], times, real)

    def _draw_below(self, items: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """[neighbours, items] uniform integers below `limits`."""
        states = scramble(scramble(items) ^ np.uint64(self.seed))
        bits = scramble(states + np.arange(self.neighbours, dtype=np.uint64)[:, None])
        return (bits >> np.uint64(1)).astype(np.int64) % limits


def _unique_pairs(items: np.ndarray, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct (item, horizon) pairs, and each entry's row among them."""
    keys, rows = np.unique(pack(horizons, items), return_inverse=True)
    horizons, items = unpack(keys)
    return items, horizons, rows


def _shifted(rows: Sequence[np.ndarray], grids: Sequence[Edges]) -> np.ndarray:
    """Rows of separate grids as rows of the joined one."""
    starts = offsets_of(np.array([len(grid.receivers) for grid in grids]))[:-1]
    return np.concatenate([each + start for each, start in zip(rows, starts, strict=True)])
