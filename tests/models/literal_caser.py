"""Caser as the paper writes it, with one 2-D convolution for each height."""

import torch
from torch import nn
from torch.nn.functional import max_pool1d, softplus

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "identity": nn.Identity}


class LiteralCaser(nn.Module):
    def __init__(self, settings, n_users, n_items):
        super().__init__()
        self.settings, dim, length = settings, settings.dim, settings.max_length
        self.items, self.users = nn.Embedding(n_items + 1, dim, padding_idx=0), nn.Embedding(n_users + 1, dim)
        self.outputs, self.biases = nn.Embedding(n_items + 1, 2 * dim), nn.Embedding(n_items + 1, 1)
        self.vertical = nn.Conv2d(1, settings.vertical_filters, (length, 1))
        self.horizontal = nn.ModuleList(nn.Conv2d(1, settings.horizontal_filters, (h + 1, dim)) for h in range(length))
        self.dropout = nn.Dropout(settings.dropout)
        self.dense = nn.Linear(settings.vertical_filters * dim + settings.horizontal_filters * length, dim)
        self.phi_c, self.phi_a = ACTIVATIONS[settings.conv_activation](), ACTIVATIONS[settings.dense_activation]()

    @classmethod
    def of(cls, model):
        """A copy of a `Caser`."""
        literal = cls(model.settings, model.task.n_users, model.task.n_items)
        literal.load_state_dict(literal_layout(model.state_dict(), model.settings))
        return literal.train(model.training)

    def forward(self, users, inputs, items):
        image = self.items(inputs + 1)[:, None]
        v = self.vertical(image).flatten(1)
        responses = [self.phi_c(convolution(image)[..., 0]) for convolution in self.horizontal]
        o = torch.cat([max_pool1d(c, c.shape[2])[..., 0] for c in responses], dim=1)
        v = v if self.settings.use_vertical else torch.zeros_like(v)
        o = o if self.settings.use_horizontal else torch.zeros_like(o)
        z = self.phi_a(self.dense(self.dropout(torch.cat([v, o], dim=1))))
        query = torch.cat([z, self.users(users + 1) if self.settings.use_user else torch.zeros_like(z)], dim=1)
        return torch.baddbmm(self.biases(items + 1), self.outputs(items + 1), query[..., None])[..., 0]

    def loss(self, batch):
        real, count = batch.targets >= 0, batch.targets.shape[1]
        if self.settings.loss == "softmax":
            every = torch.arange(-1, self.outputs.num_embeddings - 1).expand(len(real), -1)
            return -self(batch.users, batch.inputs, every).log_softmax(1).gather(1, batch.targets + 1)[real].mean()
        y = self(batch.users, batch.inputs, torch.cat([batch.targets, batch.negatives], dim=1))
        positive, negative = softplus(-y[:, :count])[real], softplus(y[:, count:])
        if self.settings.loss == "torch":
            return positive.mean() + negative.mean()
        return torch.cat([positive, negative.view(len(y), count, -1)[real].flatten()]).mean()


def literal_layout(tensors, settings):
    """A `Caser`'s weights, or their gradients, under the literal form's names and shapes."""
    laid = {name: tensors[name] for name in ("items.weight", "users.weight", "dense.weight", "dense.bias")}
    laid["outputs.weight"], laid["biases.weight"] = tensors["outputs.weight"].split(2 * settings.dim, dim=1)
    laid["vertical.weight"] = tensors["vertical.weight"][:, None, :, None]
    laid["vertical.bias"] = tensors["vertical.bias"][:, 0]
    for h, rows in enumerate(tensors["horizontal.weight"].split(list(range(1, settings.max_length + 1)))):
        laid[f"horizontal.{h}.weight"] = rows.transpose(0, 1)[:, None]
        laid[f"horizontal.{h}.bias"] = tensors["horizontal.bias"].view(settings.max_length, -1)[h]
    return laid
