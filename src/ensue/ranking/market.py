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
from ensue.data.candidates import Candidates
from ensue.data.events import Side, other
from ensue.data.filters import Filter
from ensue.data.past import Past
from ensue.errors import EnsueError
from ensue.models.base import Model
from ensue.ranking.matching import Kernel, equilibrium
from ensue.ranking.rules import RuleSet
from ensue.ranking.scorer import Lists, Scorer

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
) -> dict[Side, Lists]:
    """Each side's best k, under no rule."""
    return {side: scorer.top(pasts[side], k) for side, scorer in settle(scorers, pasts, capacity, beta).items()}


def settle(
    scorers: Mapping[Side, Scorer],
    pasts: Mapping[Side, Past],
    capacity: Mapping[Side, np.ndarray] | None = None,
    beta: float = BETA,
    rules: Mapping[Side, RuleSet] | None = None,
) -> dict[Side, Scorer]:
    """TU matching. Each side gets a scorer, whose score is a pair's expected number of matches.

    `pasts[side]` has one request for each person who takes part, and nobody else is offered. `capacity[side]` is
    aligned with those requests and is 1 by default; people with 0 get no list and are on none. Whom `rules[side]` bar
    from a list comes last in its owner's preferences. A lower `beta` trusts preferences more.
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
            (rules or {}).get(side),
        )
        for side in _SIDES
    )
    kernel = _kernel(users, items, beta)
    a, b = equilibrium(kernel, users.capacity, items.capacity)
    return {
        "user": _Settled(_Matches(users, kernel, a, b), users.scorer.block_rows),
        "item": _Settled(_Matches(items, kernel.transposed(), b, a), items.scorer.block_rows),
    }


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
    rules: RuleSet | None

    def eligible(self, past: Past) -> Filter:
        takes_part = np.zeros(past.n_items, dtype=bool)
        takes_part[self.partners] = True
        return self.scorer.eligible(past).narrowed(takes_part)

    def gains(self, past: Past, beta: float) -> Iterator[np.ndarray]:
        """exp(preference / (2 beta)), in blocks of rows. Equal scores share the lowest of their ranks."""
        count = len(self.partners)
        rising = np.exp(preference(np.arange(count, 0, -1), count) / (2 * beta)).astype(np.float32)
        for rows in self.scorer.blocks(past):
            block = past.take(rows)
            allowed = self.eligible(block)
            if self.rules is not None:
                allowed = self.rules.allowed(block, allowed, self.scorer.model.task)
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


class _Matches(Model):
    """One side of a solved market: mu_ij = K_ij own_i theirs_j. Being a model, it goes through any list's rules."""

    log_scores = False

    def __init__(self, side: _Side, kernel: Kernel, own: np.ndarray, theirs: np.ndarray) -> None:
        super().__init__(side.scorer.model.settings, side.scorer.model.task)
        self.name = "the market"  # type: ignore[misc]
        self.side = side
        self._order = np.argsort(side.partners)
        self._excess = sparse.csr_array(kernel.excess)
        self._own = own * kernel.rows
        self._theirs = theirs * kernel.columns
        self._rows = np.full(side.past.timeline.n_users, -1)  # by code
        self._rows[side.past.user] = np.arange(len(side.past))

    def retrieve(self, past: Past, n: int, allowed: Filter) -> Candidates:
        return self._pool(past)

    def score(self, past: Past, items: np.ndarray) -> np.ndarray:
        return self._pool(past).at(items)

    def _pool(self, past: Past) -> Candidates:
        rows = self._rows[past.user]
        partners = self.side.partners
        # Pairs that the market cannot tell apart take turns, in an order that both sides share.
        turns = scramble(past.user)[:, None] / 2.0**64 + scramble(partners) / 2.0**64
        mu = torch.from_numpy(turns).frac_().mul_(_NEAR_TIE).add_(1).numpy()
        mu += self._excess[rows].toarray()
        mu *= self._theirs
        mu *= self._own[rows, None]
        mu[rows < 0] = -np.inf
        return Candidates(mu.take(self._order, axis=1), np.broadcast_to(partners[self._order], mu.shape))


@dataclass(frozen=True)
class _Settled(Scorer):
    model: _Matches

    def eligible(self, past: Past) -> Filter:
        return self.model.side.eligible(past)


def _kernel(users: _Side, items: _Side, beta: float) -> Kernel:
    """K_ij = exp((p_ij + q_ji) / (2 beta)), the product of the two sides' wishes."""
    forth, back = users.wishes(items.capacity, beta), items.wishes(users.capacity, beta).transposed()
    ours, theirs = sparse.csr_array(forth.excess), sparse.csr_array(back.excess)
    return Kernel(back.rows, forth.columns, ours + ours.multiply(theirs) + theirs)
