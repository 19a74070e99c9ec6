"""STAM as its equations read: full attention for every node, a dense matrix, and plain automatic differentiation."""

import math

import torch
from torch.nn import functional as F


class LiteralStam:
    """Reads the weights of a `Stam`. A node is a row of the users' table, or of the items' table after it."""

    def __init__(self, model, events):
        self.model, self.settings, self.first_item = model, model.settings, model.users.num_embeddings
        orders = [{} for _ in range(self.first_item + model.items.num_embeddings)]
        for user, item in zip((events.user + 1).tolist(), (events.item + 1 + self.first_item).tolist(), strict=True):
            for node, neighbour in ((user, item), (item, user)):
                orders[node].pop(neighbour, None)
                orders[node][neighbour] = True
        length = self.settings.max_length
        self.orders = [list(order)[-length:] for order in orders]
        self.counts = torch.tensor([len(order) for order in self.orders])
        self.slots = torch.tensor([(order + (order[-1:] or [0]) * length)[:length] for order in self.orders])
        self.real = torch.arange(length) < self.counts[:, None]
        self.hidden = torch.zeros(self.real.shape).masked_fill(~self.real, -1e9)

    def neighbour_embeddings(self, table):
        settings, attention, z = self.settings, self.model.attention, table[self.slots]
        if settings.positions:
            is_user = torch.arange(len(table)) < self.first_item
            z = z + torch.where(is_user[:, None, None], attention.positions[0], attention.positions[-1])
        scale = math.sqrt(settings.width if settings.scale == "hidden" else settings.max_length)
        heads = []
        for w_q, w_k, w_v in zip(*(w.chunk(settings.heads) for w in attention.project.weight.chunk(3)), strict=True):
            logits = (z @ w_q.T) @ (z @ w_k.T).mT / scale
            if settings.padding == "masked":
                logits = logits + self.hidden[:, None]
            heads.append(logits.softmax(2) @ (z @ w_v.T))
        h = torch.cat(heads, dim=2)
        f = h @ attention.feed_forward.weight.T + attention.feed_forward.bias
        if settings.block == "plain":
            return f
        return F.normalize(f + h + z if h.shape == z.shape else f + z, dim=2, eps=1e-6)

    def matrix(self, table):
        settings, n = self.settings, self.counts.clamp_min(1)
        logits = self.hidden
        if settings.aggregator in ("stam", "attentive"):
            o = self.neighbour_embeddings(table) if settings.aggregator == "stam" else table[self.slots]
            logits = logits + torch.einsum("xsd,xd->xs", o, table)
        phi = torch.zeros(len(table), len(table)).scatter_add(1, self.slots, logits.softmax(1) * self.real)
        phi = phi if settings.train_attention else phi.detach()
        if settings.aggregator == "degree" or settings.normalisation == "symmetric":
            return n[:, None] * phi / (n[:, None] * n).sqrt()
        return phi

    def vectors(self):
        table = torch.cat([self.model.users.weight, self.model.items.weight])
        if self.settings.mode == "direct":
            total = (self.neighbour_embeddings(table) * self.real[..., None]).sum(1)
            mean = total / self.counts.clamp_min(1)[:, None]
            return (table + (mean if self.settings.train_attention else mean.detach())) / 2
        layers = [table]
        matrix = self.matrix(table) if self.settings.layers else None
        for _ in range(self.settings.layers):
            message = matrix @ layers[-1]
            layers.append(message + message * layers[-1] if self.settings.aggregator == "central" else message)
        return torch.stack(layers).mean(0)

    def loss(self, batch):
        items = batch.pairs.columns.view(-1, 1 + self.settings.negatives)
        users = batch.pairs.rows.view(items.shape)[:, 0]
        vectors = self.vectors()
        scores = torch.einsum("bd,bcd->bc", vectors[users], vectors[items])
        if self.settings.negatives == 1:
            fit = F.softplus(scores[:, 1] - scores[:, 0]).mean()
        else:
            fit = -(scores[:, 0].exp() / scores.exp().sum(1)).log().mean()
        norms = (
            self.model.users.weight[users].square().sum()
            + self.model.items.weight[items - self.first_item].square().sum()
        )
        return fit + self.settings.weight_decay / (2 * len(users)) * norms
