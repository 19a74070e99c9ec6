"""ReSeq as its equations read: eight fully padded passes for each match, and the whole grid of step pairs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ensue.data.events import other


class Part(NamedTuple):
    macro: Tensor
    states: Tensor
    static: Tensor
    lengths: Tensor


def encode(encoder, basis, table, partners, lengths, settings):
    """(macro, micro states) from right-padded partners [people, max_length]."""

    def drop(x, rate=settings.dropout):
        return functional.dropout(x, rate, encoder.training)

    steps = torch.arange(settings.max_length + 1)
    real = steps <= lengths[:, None]
    mask = real[:, None, :].repeat(1, len(steps), 1)
    if encoder.unidirectional:
        mask[:, 1:] &= (steps[None] <= steps[1:, None]) & (steps[None] > 0)
    x = basis(torch.cat([encoder.cls.expand(len(partners), 1, -1), table(partners)], dim=1))
    x = drop(encoder.norm(x + encoder.positions))
    for layer in encoder.layers:
        query, key, value = (p.unflatten(2, (settings.heads, -1)).transpose(1, 2) for p in layer.project(x).chunk(3, 2))
        logits = query @ key.mT / (settings.dim / settings.heads) ** 0.5 + torch.where(mask, 0.0, -1e9)[:, None]
        read = (drop(logits.softmax(-1), settings.attention_dropout) @ value).transpose(1, 2).flatten(2)
        x = layer.attention_norm(x + drop(layer.mix(read)))
        x = layer.output_norm(x + drop(layer.narrow(functional.gelu(layer.widen(x)))))
    return x[:, 0], (x * real[:, :, None])[:, 1:]


def roles(model, side, codes, histories):
    """(active, passive) parts of some people."""
    partners = torch.as_tensor(histories.padded(histories.items, model.settings.max_length, "left"))
    codes, lengths = torch.as_tensor(codes), torch.as_tensor(histories.lengths)
    mine, theirs = model.choice(side), model.choice(other(side))
    active = encode(mine.active, mine.basis, mine.traits, partners, lengths, model.settings)
    passive = encode(theirs.passive, theirs.basis, theirs.preferences, partners, lengths, model.settings)
    return (
        Part(*active, mine.basis(mine.preferences(codes)), lengths),
        Part(*passive, theirs.basis(theirs.traits(codes)), lengths),
    )


def match(active, passive, alpha, pool="time"):
    steps = torch.arange(active.states.shape[1])
    grid = active.states @ passive.states.mT
    gamma = (passive.states @ active.static[:, :, None])[:, :, 0] * (pool != "mean")
    delta = (active.states @ passive.static[:, :, None])[:, :, 0] * (pool != "mean")
    if pool == "time":
        delta = delta + alpha[(active.lengths[:, None] - 1 - steps).clamp(min=0)]
    gamma = gamma.masked_fill(steps >= passive.lengths[:, None], -1e9).softmax(1)
    delta = delta.masked_fill(steps >= active.lengths[:, None], -1e9).softmax(1)
    return (delta[:, None] @ grid @ gamma[:, :, None]).flatten()


def both_scores(model, u_active, u_passive, v_active, v_passive):
    """(macro, micro) of each pair."""
    macro = (u_active.macro * v_passive.macro).sum(1) + (v_active.macro * u_passive.macro).sum(1)
    how = model.micro.alpha, model.settings.micro_pool
    return macro, match(u_active, v_passive, *how) + match(v_active, u_passive, *how)


def loss(model, batch):
    """The paper's loss, on a batch drawn with `objective=pairwise`."""
    true, false, counted = [], [], []
    for each in batch.requests[::-1]:
        side = other(each.side)
        codes, histories = batch.people[side]
        for parts, people in zip((true, false), each.candidates.T, strict=True):
            parts += roles(model, side, codes[people], histories.take(people))
        counted += [torch.as_tensor(each.counted[:, 1].astype(np.float32))] * 2
    (macro, micro), total = both_scores(model, *true), 0
    for role in range(4):
        other_macro, other_micro = both_scores(model, *true[:role], false[role], *true[role + 1 :])
        m, w = macro - other_macro, micro - other_micro
        terms = functional.softplus(-m) + model.settings.micro_weight * functional.softplus(-w)
        total += ((terms + model.settings.distillation * (m - w.detach()) ** 2) * counted[role]).mean()
    return total
