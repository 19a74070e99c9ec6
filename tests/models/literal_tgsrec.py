"""TGSRec as it is written down: a plain recursion over padded neighbours, with nothing shared, folded or cached."""

import math
from bisect import bisect_left
from collections import defaultdict

import numpy as np
import torch
from torch.nn import functional

from ensue.data.clock import SECOND
from ensue.data.events import other

PADDING = (-1, 0, 0)


class Literal:
    """Reads the weights of a model. `draw(node, degree)` gives the ranks of the edges that a node attends to.

    A point is (node, time, sequence): the node sees edges at earlier times, and at its time below the sequence.
    """

    def __init__(self, model, events, draw):
        self.model, self.network, self.settings, self.events = model, model.network, model.settings, events
        self.draw, self.origin = draw, int(model.network.origin)
        self.edges = {"user": defaultdict(list), "item": defaultdict(list)}
        self.stamps = {"user": defaultdict(list), "item": defaultdict(list)}
        columns = (column.tolist() for column in (events.user, events.item, events.time, events.sequence))
        for user, item, time, sequence in zip(*columns, strict=True):
            self.edges["user"][user].append((item, time, 0))
            self.edges["item"][item].append((user, time, 0 if model.task.ties_together else sequence))
            self.stamps["user"][user].append((time, sequence))
            self.stamps["item"][item].append((time, sequence))

    def vectors(self, side, points, depth):
        settings, size = self.settings, self.settings.neighbours
        if depth == 0:
            table = self.network.users if side == "user" else self.network.items
            return table(torch.tensor([point[0] for point in points]))
        neighbours, lengths, degrees = [], [], []
        for node, time, sequence in points:
            degrees.append(bisect_left(self.stamps[side][node], (time, sequence)))
            drawn = [self.edges[side][node][rank] for rank in self.draw(node, degrees[-1])]
            neighbours += drawn + [PADDING] * (size - len(drawn))
            lengths.append(len(drawn))
        own = self.vectors(side, points, depth - 1)
        theirs = self.vectors(other(side), neighbours, depth - 1).view(len(points), size, -1)
        now = torch.tensor([point[1] for point in points])
        then = torch.tensor([point[1] for point in neighbours]).view(len(points), size)
        lengths = torch.tensor(lengths)
        real = torch.arange(size) < lengths[:, None]

        if settings.time_encoding == "position":
            ranks = (lengths[:, None] - torch.arange(size)) * real
            of_query, of_keys = self.network.time.by_rank[torch.zeros_like(now)], self.network.time.by_rank[ranks]
        elif settings.time_origin == "elapsed":
            of_query, of_keys = self.encoded(now - now), self.encoded((now[:, None] - then) * real)
        else:
            of_query, of_keys = self.encoded(now - self.origin), self.encoded((then - self.origin) * real)
        query, keys = torch.cat([own, of_query], dim=1), torch.cat([theirs, of_keys], dim=2)

        layer = self.network.layers[depth - 1]
        if settings.aggregator == "mean":
            summary = [(theirs * real[..., None]).sum(1) / lengths.clamp(min=1)[:, None], own]
        elif settings.aggregator == "lstm":
            outputs = layer.lstm(keys.transpose(0, 1))[0]
            summary = [outputs[lengths - 1, torch.arange(len(points))] * (lengths > 0)[:, None], own]
        elif settings.block == "plain":
            summary = [self.attention(layer, query, keys, real), query]
        else:
            summary = [layer.norm(query + self.dropped(layer.join(self.attention(layer, query, keys, real)))), own]
        hidden = layer.hidden(torch.cat(summary, dim=1))
        if settings.degree:
            hidden = hidden + torch.tensor(degrees).float().log1p()[:, None] * layer.degree
        return layer.output(hidden.relu())

    def attention(self, layer, query, keys, real):
        heads, width = self.settings.heads, query.shape[1]
        queries = functional.linear(query, layer.query.flatten(0, 1)).unflatten(1, (heads, 1, -1))
        projected, values = (
            functional.linear(keys, weight.flatten(0, 1)).unflatten(2, (heads, -1)).transpose(1, 2)
            for weight in (layer.key, layer.value)
        )
        logits = queries @ projected.mT / math.sqrt(width if self.settings.block == "plain" else width / heads)
        if self.settings.aggregator == "uniform":
            logits = torch.zeros_like(logits)
        weights = logits.masked_fill(~real[:, None, None], -1e9).softmax(3) * real[:, None, None]
        return (self.dropped(weights) @ values).flatten(1)

    def encoded(self, nanoseconds):
        if self.settings.time_encoding == "none":
            return torch.zeros(*nanoseconds.shape, self.settings.time_dim)
        phases = (nanoseconds.double()[..., None] / SECOND * self.network.time.frequencies % math.tau).float()
        if self.settings.time_encoding == "cosine":
            return (phases + self.network.time.offset).cos()
        return torch.stack([phases.cos(), phases.sin()], dim=-1).flatten(-2) / math.sqrt(phases.shape[-1])

    def dropped(self, values):
        return functional.dropout(values, self.settings.dropout, self.model.training)

    def matched(self, users, items):
        if self.settings.score == "dot":
            return (users * items).sum(1)
        return self.model.match.output(self.model.match.hidden(torch.cat([users, items], dim=1)).relu()).squeeze(1)

    def scores(self, user, time, sequence, items, items_time=None):
        """One request's scores. The user is computed once."""
        depth, when = self.settings.layers, time if items_time is None else items_time
        users = self.vectors("user", [(user, time, sequence)], depth).expand(len(items), -1)
        return self.matched(users, self.vectors("item", [(item, when, 0) for item in items], depth))

    def pair_scores(self, positions, negatives):
        """The scores of some events' own items and of one negative each, at the events' times."""
        events, depth = self.events, self.settings.layers
        times = events.time[positions].tolist()
        sequences = (events.sequence[positions] * (not self.model.task.ties_together)).tolist()
        users = self.vectors("user", list(zip(events.user[positions].tolist(), times, sequences, strict=True)), depth)
        points = (
            [(item, time, 0) for item, time in zip(items.tolist(), times, strict=True)]
            for items in (events.item[positions], np.asarray(negatives))
        )
        return [self.matched(users, self.vectors("item", each, depth)) for each in points]
