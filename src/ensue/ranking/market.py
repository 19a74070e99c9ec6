"""Lists for both sides of a market at once, so that a few popular people are not offered to everyone.

Each person keeps exact preferences for a list: the partners whom they like most, given how much each is in
demand. For every other pair, the partner's mean appeal stands in. So memory grows with the number of people and not
with the number of pairs, and the models are not asked again while the market is solved.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from ensue.data.arrays import changes, scramble
from ensue.data.events import Side, other
from ensue.data.filters import Filter
from ensue.data.past import Past
from ensue.errors import EnsueError
from ensue.ranking.matching import Kernel, equilibrium
from ensue.ranking.scorer import Lists, Scorer, top_k

BETA = 0.05
_SIDES: tuple[Side, Side] = ("user", "item")
_KEPT_PREFERENCES = 6_000_000  # on each side
_SAMPLE_CELLS = 8_000_000  # query users times partners, from which demand is estimated
_SHORTEST_LIST = 100
_MAX_CAPACITY = 1e9
_NEAR_TIE = 1e-6


def market_lists(
    scorers: Mapping[Side, Scorer],
    pasts: Mapping[Side, Past],
    k: int,
    capacity: Mapping[Side, np.ndarray] | None = None,
    beta: float = BETA,
    only: Mapping[Side, np.ndarray] | None = None,
    exclude: Mapping[Side, np.ndarray] | None = None,
) -> dict[Side, Lists]:
    """Each side's best k by TU matching. A score is the pair's expected number of matches.

    `pasts[side]` has one request for each person who takes part, and nobody else is offered. `capacity[side]` is
    aligned with those requests and is 1 by default; people with 0 get no list and are on none. `only[side]` and
    `exclude[side]` are codes that may and may not be on that side's lists. A lower `beta` trusts preferences more.
    """
    if not 0.01 <= beta <= 100:
        raise EnsueError(f"The market's beta is {beta}. Choose one from 0.01 to 100.")
    room = {side: _checked_capacity(side, pasts[side], (capacity or {}).get(side)) for side in _SIDES}
    present = {side: np.flatnonzero(room[side]) for side in _SIDES}
    users, items = (
        _Side(
            scorers[side],
            pasts[side].take(present[side]),
            room[side][present[side]],
            pasts[other(side)].user[present[other(side)]],
            (only or {}).get(side),
            (exclude or {}).get(side),
        )
        for side in _SIDES
    )
    kernel = _kernel(users, items, beta)
    a, b = equilibrium(kernel, users.capacity, items.capacity)
    found = users.lists(kernel, a, b, k), items.lists(kernel.transposed(), b, a, k)
    lists = {}
    for side, own in zip(_SIDES, found, strict=True):
        shape = len(pasts[side]), k
        lists[side] = Lists(np.full(shape, -1, dtype=np.int64), np.full(shape, -np.inf, dtype=np.float32))
        lists[side].items[present[side]], lists[side].scores[present[side]] = own.items, own.scores
    return lists


def preference(ranks: np.ndarray, candidates: int) -> np.ndarray:
    """A rank from 1 as a preference in (0, 1], falling fastest at the top.

    Ranks mean the same for counts, log-probabilities and dot products, and no outlier can distort them.
    """
    return 1 - np.sqrt((ranks - 1) / candidates)


def _checked_capacity(side: Side, past: Past, capacity: np.ndarray | None) -> np.ndarray:
    room = np.ones(len(past)) if capacity is None else np.asarray(capacity, dtype=np.float64)
    if (past.user < 0).any() or len(np.unique(past.user)) < len(past):
        raise EnsueError(f"A market takes each known {side} at most once. Leave out unknown and repeated ids.")
    if room.shape != (len(past),) or not ((room >= 0) & (room <= _MAX_CAPACITY)).all():
        raise EnsueError(f"Give each of the market's {len(past):,} {side}s a capacity from 0 to {_MAX_CAPACITY:,.0f}.")
    if not room.any():
        raise EnsueError(f"The market has no {side} to match. Give at least one a capacity above 0.")
    return room


@dataclass(frozen=True)
class _Side:
    """One side of the market. Column c of its grids is the person with the code `partners[c]`."""

    scorer: Scorer
    past: Past
    capacity: np.ndarray
    partners: np.ndarray
    only: np.ndarray | None
    exclude: np.ndarray | None

    def blocks(self, past: Past) -> Iterator[tuple[np.ndarray, Past, Filter]]:
        """Rows of `past`, their requests, and which codes they may be offered."""
        wanted = np.zeros(past.n_items, dtype=bool)
        wanted[self.partners if self.only is None else np.intersect1d(self.partners, self.only)] = True
        if self.exclude is not None:
            wanted[self.exclude] = False
        for rows in self.scorer.blocks(past):
            block = past.take(rows)
            yield rows, block, self.scorer.eligible(block).narrowed(wanted)

    def gains(self, past: Past, beta: float) -> Iterator[np.ndarray]:
        """exp(preference / (2 beta)), in blocks of rows. Equal scores share the lowest of their ranks."""
        count = len(self.partners)
        rising = np.exp(preference(np.arange(count, 0, -1), count) / (2 * beta)).astype(np.float32)
        for _, block, allowed in self.blocks(past):
            grid = self.scorer.whole_rows(block, allowed).take(self.partners, axis=1)
            for row in grid:
                order = row.argsort()
                row[order] = np.maximum.accumulate(rising * changes(row[order]))
            yield grid

    def availability(self, their_capacity: np.ndarray, beta: float) -> np.ndarray:
        """Each partner's B in a market where a sample stands for this side, and only its wishes count."""
        size = min(len(self.past), max(16, _SAMPLE_CELLS // len(self.partners)))
        sample = self.past.take(np.sort(np.argsort(scramble(self.past.user))[:size]))
        kernel = Kernel.of(np.concatenate(list(self.gains(sample, beta))))
        return equilibrium(kernel, np.full(size, self.capacity.sum() / size), their_capacity)[1]

    def wishes(self, their_capacity: np.ndarray, beta: float) -> Kernel:
        """The gains on each person's list, and elsewhere each partner's mean over those who left them off."""
        count = len(self.partners)
        length = min(count, max(_SHORTEST_LIST, _KEPT_PREFERENCES // len(self.past)))
        weights = self.availability(their_capacity, beta) if length < count else np.ones(count)
        weights = (weights / weights.max()).astype(np.float32)
        rest, columns, kept = np.zeros(count), [], []
        for grid in self.gains(self.past, beta):
            listed = np.sort(np.argpartition(grid * weights, -length)[:, -length:])
            columns.append(listed.astype(np.int32).ravel())
            kept.append(np.take_along_axis(grid, listed, axis=1).ravel())
            np.put_along_axis(grid, listed, 0, axis=1)
            rest += grid.sum(0, dtype=np.float64)
        indices = np.concatenate(columns)
        left_off = len(self.past) - np.bincount(indices, minlength=count)
        mean = np.divide(rest, left_off, out=np.ones(count), where=left_off > 0)
        entries = np.concatenate(kept) / mean[indices] - 1, indices, np.arange(len(self.past) + 1) * length
        return Kernel(np.ones(len(self.past)), mean, sparse.csr_array(entries, shape=(len(self.past), count)))

    def lists(self, kernel: Kernel, own: np.ndarray, theirs: np.ndarray, k: int) -> Lists:
        """Each person's best k by mu_ij = K_ij own_i theirs_j."""
        excess, found = sparse.csr_array(kernel.excess), []
        own, theirs = own * kernel.rows, theirs * kernel.columns
        own_turn, their_turn = (scramble(codes) / 2.0**64 for codes in (self.past.user, self.partners))
        for rows, _, allowed in self.blocks(self.past):
            # Pairs that the market cannot tell apart take turns, in an order that both sides share.
            mu = torch.from_numpy(own_turn[rows, None] + their_turn).frac_().mul_(_NEAR_TIE).add_(1).numpy()
            mu += excess[rows].toarray()
            mu *= theirs
            np.copyto(mu, -np.inf, where=~allowed.mask.take(self.partners, axis=1))
            mu *= own[rows, None]
            found.append(top_k(torch.from_numpy(mu), k))
        columns = np.concatenate([part.items for part in found])
        scores = np.concatenate([part.scores for part in found])
        return Lists(np.where(columns >= 0, self.partners[columns], -1), scores)


def _kernel(users: _Side, items: _Side, beta: float) -> Kernel:
    """K_ij = exp((p_ij + q_ji) / (2 beta)), the product of the two sides' wishes."""
    forth, back = users.wishes(items.capacity, beta), items.wishes(users.capacity, beta).transposed()
    ours, theirs = sparse.csr_array(forth.excess), sparse.csr_array(back.excess)
    return Kernel(back.rows, forth.columns, ours + ours.multiply(theirs) + theirs)
