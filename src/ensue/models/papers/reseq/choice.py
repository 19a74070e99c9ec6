"""One direction of choice: its embeddings, its two encoders, and its macro and micro scores."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.arrays import spans
from ensue.data.events import Side, other
from ensue.models.papers.reseq.encoder import STD, Encoder
from ensue.models.papers.reseq.packing import Packed, pick
from ensue.models.papers.reseq.settings import ReSeqSettings
from ensue.nn.tables import IdTable


@dataclass(frozen=True)
class Role:
    """Some people in their active or their passive role."""

    static: Tensor  # [people, dim] the embedding of their own id
    macro: Tensor  # [people, dim]
    states: Tensor | None  # [tokens, dim], where the micro score is wanted
    packed: Packed


@dataclass(frozen=True)
class People:
    active: Role  # what they prefer
    passive: Role  # what they offer

    @property
    def asking(self) -> Tensor:
        """[people, 2 dim]. Its product with the other side's `offered` is the macro score."""
        return torch.cat([self.active.macro, self.passive.macro], dim=1)

    @property
    def offered(self) -> Tensor:
        return torch.cat([self.passive.macro, self.active.macro], dim=1)


class Choice(nn.Module):
    """`side` chooses the other side. The choosers' preferences and the traits of the chosen share one basis."""

    def __init__(self, settings: ReSeqSettings, side: Side, sizes: dict[Side, int]) -> None:
        super().__init__()
        self.own_ids = settings.own_ids
        factors = settings.factors if settings.factors and settings.shared_basis else settings.dim
        self.preferences = IdTable(side, sizes[side], factors, STD * settings.table_scale)
        self.traits = IdTable(other(side), sizes[other(side)], factors, STD * settings.table_scale)
        self.basis = nn.Linear(factors, settings.dim, bias=False) if settings.shared_basis else nn.Identity()
        for weight in self.basis.parameters():
            nn.init.normal_(weight)
        self.active = Encoder(settings, factors, settings.active_mask == "unidirectional")
        self.passive = Encoder(settings, factors, unidirectional=False)

    def choosers(self, codes: Tensor, packed: Packed, micro: bool) -> Role:
        """What people prefer, from the traits of their partners."""
        macro, states = self.active(self.traits(packed.partners), self.basis, packed, micro)
        return self._role(self.preferences(codes), packed, macro, states)

    def chosen(self, codes: Tensor, packed: Packed, micro: bool) -> Role:
        """What people offer, from the preferences of their partners."""
        macro, states = self.passive(self.preferences(packed.partners), self.basis, packed, micro)
        return self._role(self.traits(codes), packed, macro, states)

    def tables(self) -> list[Tensor]:
        """The weights that pass through the basis."""
        return [self.preferences.weight, self.traits.weight, self.active.cls, self.passive.cls]

    def _role(self, factors: Tensor, packed: Packed, macro: Tensor, states: Tensor | None) -> Role:
        static = self.basis(factors)
        return Role(static, macro + static if self.own_ids else macro, states, packed)


class MicroMatch(nn.Module):
    """TiSensiMatch. delta' (P F') gamma equals (P' delta) . (F' gamma), so no step-by-step grid is formed."""

    def __init__(self, settings: ReSeqSettings) -> None:
        super().__init__()
        self.pool = settings.micro_pool
        self.alpha = nn.Parameter(torch.randn(settings.max_length) * STD)  # by steps back; 0 is the newest

    def forward(self, active: Role, passive: Role, choosers: np.ndarray, chosen: np.ndarray) -> Tensor:
        """How much each of `choosers` likes its entry of `chosen`; 0 where either has no history."""
        width = len(passive.static)
        pairs, inverse = np.unique(choosers.ravel() * width + chosen.ravel(), return_inverse=True)
        first, second = np.divmod(pairs, width)
        wanted = self._pooled(active, first, pick(passive.static, second), timed=self.pool == "time")
        offered = self._pooled(passive, second, pick(active.static, first), timed=False)
        return pick((wanted * offered).sum(1), inverse.reshape(choosers.shape))

    def _pooled(self, role: Role, people: np.ndarray, queries: Tensor, timed: bool) -> Tensor:
        """[people, dim]: each one's states, weighted by a softmax of their products with the query."""
        assert role.states is not None
        lengths, starts = role.packed.lengths[people], role.packed.starts[people]
        states = pick(role.states, spans(starts + 1, lengths))
        rows = torch.as_tensor(np.repeat(np.arange(len(people)), lengths), device=queries.device)
        zeros = queries.new_zeros(len(people))
        if self.pool == "mean":
            weights = queries.new_ones(len(rows))
        else:
            logits = (states * queries.index_select(0, rows)).sum(1)
            if timed:
                steps_back = -spans(1 - lengths, lengths)
                logits = logits + pick(self.alpha, steps_back)
            peaks = zeros.scatter_reduce(0, rows, logits.detach(), "amax", include_self=False)
            weights = (logits - peaks.index_select(0, rows)).exp()
        weights = weights / zeros.index_add(0, rows, weights).index_select(0, rows)
        return torch.zeros_like(queries).index_add(0, rows, states * weights[:, None])
