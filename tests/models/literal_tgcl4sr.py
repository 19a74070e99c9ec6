"""TGCL4SR as the paper states it: padded prefixes, attention on every edge, and nothing shared or folded.

It reads a model's weights and the edges that a batch drew, and has no dropout.
"""

import math

import numpy as np
import torch
from torch.nn import functional as F


def links(events, window):
    """(receiver's event, neighbour's event) of every directed edge."""
    found = []
    for user in range(events.n_users):
        own = np.flatnonzero(events.user == user).tolist()
        for number, event in enumerate(own):
            for later in own[number + 1 : number + 1 + window]:
                found += [(event, later), (later, event)]
    return found


def time_vector(conv, times):
    waves = [torch.cos(times[..., end, None] * conv.frequencies + conv.phases) for end in (0, 1)]
    vector = conv.time_map(torch.cat(waves, dim=-1))
    return vector if conv.settings.edge_time else torch.zeros_like(vector)


def titconv(model, edges, rows, query_and_key=None):
    """Outputs for some rows of a grid of edges. Single-key attention takes its two matrices as an argument."""
    conv, settings = model.graph_encoder.titconv, model.settings
    own = model.items(model.tensor(edges.receivers[rows]))
    if conv is None:
        return own
    real, times = torch.as_tensor(edges.real[rows]), torch.as_tensor(edges.times[rows])
    neighbours = model.items(model.tensor(edges.neighbours[rows]))
    users = conv.users(model.tensor(edges.users[rows])) if settings.edge_user else torch.zeros_like(neighbours)
    query = torch.cat([own[:, None].expand_as(users), time_vector(conv, torch.zeros_like(times)), users], dim=2)
    key = torch.cat([neighbours, time_vector(conv, times), users], dim=2)
    single = settings.edge_attention == "single"
    if query_and_key is None:
        query_and_key = [torch.eye(3 * settings.dim)] * 2 if single else (conv.query.weight, conv.key.weight)
    q, k, v = (
        (vectors @ matrix.T).unflatten(2, (settings.edge_heads, -1))
        for vectors, matrix in zip((query, key, key), (*query_and_key, conv.value.weight), strict=True)
    )
    logits = (q * k).sum(3, keepdim=True) / math.sqrt(q.shape[3])
    if single:
        weights = logits.softmax(3)
    else:
        weights = logits.masked_fill(~real[..., None, None], -1e9).softmax(1) * real.sum(1)[:, None, None, None]
    messages = conv.norm(query + conv.output((weights * v).flatten(2)))
    return merge(conv, own, (messages * real[..., None]).sum(1))


def merge(conv, own, summed):
    return conv.merged(F.leaky_relu(conv.hidden(torch.cat([own, summed], dim=-1)), 0.1))


def graph_vectors(model, view, entries):
    """One vector for each of the view's `entries`, computed anew wherever an item comes up again."""
    encoder, rows = model.graph_encoder, view.rows[entries]
    neighbours = model.items(model.tensor(view.inner.neighbours[rows]))
    if view.outer:
        neighbours = titconv(model, view.outer, view.outer_rows[rows].ravel()).view_as(neighbours)
    elif encoder.titconv:
        neighbours = merge(encoder.titconv, neighbours, torch.zeros_like(neighbours).repeat(1, 1, 3))
    real = torch.as_tensor(view.inner.real[rows])[..., None]
    mean = (neighbours * real).sum(1) / real.sum(1).clamp(min=1)
    vectors = encoder.own(titconv(model, view.inner, rows)) + encoder.around(mean)
    return vectors / vectors.norm(dim=1, keepdim=True)


def padded(model, starts, lengths):
    """(entries, real), both [sequences, max_length] and padded on the left."""
    steps = np.arange(model.settings.max_length) - model.settings.max_length + lengths[:, None]
    return starts[:, None] + steps.clip(0), torch.as_tensor(steps >= 0)


def padded_graph_vectors(model, view, entries, real):
    vectors = graph_vectors(model, view, entries[real.numpy()])
    return vectors.new_zeros(*real.shape, vectors.shape[1]).index_put((real,), vectors)


def encode(model, items, times, real):
    encoder, settings = model.encoder, model.settings
    marks = (real.cumsum(1) - 1).clamp(min=0)
    if settings.gap_embedding:
        gaps = np.diff(times, prepend=times[:, :1]) / 1e9
        marks = model.tensor(np.floor(settings.gap_scale * np.log(gaps / settings.gap_unit + 1)).astype(int))
        marks = marks if model.training else marks.clamp(max=encoder.largest_bucket)
    x = encoder.norm(model.items(model.tensor(items)) + encoder.marks[marks])
    visible = torch.ones(real.shape[1], real.shape[1], dtype=torch.bool).tril() & real[:, None, None]
    for layer in encoder.layers:
        q, k, v = layer.project(x).unflatten(2, (3, settings.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / math.sqrt(q.shape[3])).masked_fill(~visible, -1e9).softmax(3)
        x = layer.attention_norm(x + layer.mix((weights @ v).transpose(1, 2).flatten(2)))
        x = layer.output_norm(x + layer.narrow(layer.widen(x).relu()))
    return x


def mean_of(vectors, real):
    return (vectors * real[..., None]).sum(1) / real.sum(1, keepdim=True)


def logits(model, histories, starts, lengths, views):
    """[prefixes, rows of the item table], with one Transformer pass for each prefix."""
    entries, real = padded(model, starts, lengths)
    parts = [padded_graph_vectors(model, view, entries, real) for view in views]
    parts.append(encode(model, histories.items[entries], histories.times[entries], real))
    fusion = [model.fuse_views.weight] if views else []
    z = torch.cat(parts, dim=2) @ torch.cat([*fusion, model.fuse_sequence.weight], dim=1).T
    out = model.read_out
    matrix = torch.cat([out.of_position.weight, out.of_event.weight], dim=1)
    y = torch.tanh(torch.cat([out.positions.flip(0).expand_as(z), z], dim=2) @ matrix.T)
    beta = torch.sigmoid(out.gate(y) + out.of_mean(mean_of(z, real))[:, None]) @ out.importance
    return ((beta * real)[..., None] * z).sum(1) @ model.items.weight.T


def contrast(first, second, temperature):
    total = 0
    for x, y in ((first, second), (second, first)):
        across, within = (torch.exp(F.cosine_similarity(x[:, None], each, dim=2) / temperature) for each in (y, x))
        total = total - torch.log(across.diag() / (across.sum(1) + within.sum(1) - within.diag())).mean()
    return total


def discrepancy(first, second):
    points, size = torch.cat([first, second]), len(first)
    distances = (points[:, None] - points).square().sum(2)
    width = (distances.detach().sum() / (4 * size**2 - 2 * size)).clamp(min=1e-12)
    kernel = sum(torch.exp(-distances / (2.0**power * width)) for power in range(-2, 3))
    return kernel[:size, :size].mean() + kernel[size:, size:].mean() - 2 * kernel[:size, size:].mean()


def loss(model, batch):
    settings, examples = model.settings, batch.examples
    starts, lengths = (
        each[examples.prefix_of_target] for each in (examples.prefixes.starts, examples.prefixes.lengths)
    )
    scores = logits(model, examples.histories, starts, lengths, batch.views)
    total = F.cross_entropy(scores, model.tensor(batch.targets) + 1)
    if not settings.graph:
        return total
    entries, real = padded(model, batch.contrasted.offsets[:-1], batch.contrasted.lengths)
    views = [padded_graph_vectors(model, view, entries, real) for view in batch.views + batch.disturbed]
    summaries = [mean_of(view, real) for view in views]
    if settings.subgraph_contrast:
        total = total + settings.contrast_weight * contrast(summaries[0], summaries[1], 0.5)
    if settings.disturbance_contrast:
        terms = [contrast(summaries[view], summaries[view + 2], settings.temperature) for view in (0, 1)]
        total = total + settings.contrast_weight * sum(terms) / 2
    if settings.mmd:
        local = model.scalar_of_item(model.items(model.tensor(batch.contrasted.items[entries])))[..., 0] * real
        terms = [discrepancy(local, model.scalar_of_view(view)[..., 0] * real) for view in views[:2]]
        total = total + settings.mmd_weight * sum(terms)
    return total
