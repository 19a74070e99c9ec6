"""Top-k that looks closely at only a few columns."""

import math

import torch
from torch import Tensor


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """(values, columns) of each row's k largest, best first, as `topk` gives them. On the CPU.

    `topk` costs tens of times more for each element than a maximum does. So columns are put in groups, and only the k
    groups with the largest maxima, which must hold the answer, are searched.
    """
    size = math.isqrt(scores.shape[1] // k)
    if size < 4 or scores.numel() < 20_000:
        return scores.topk(k)
    groups = scores.shape[1] // size
    # Along a middle axis, NumPy's maximum is several times faster than torch's.
    maxima = scores[:, : size * groups].unflatten(1, (size, groups)).detach().numpy().max(1)
    best = torch.from_numpy(maxima).topk(k, sorted=False).indices
    members = (best[:, None] + groups * torch.arange(size)[:, None]).flatten(1)
    columns = torch.cat([members, torch.arange(size * groups, scores.shape[1]).expand(len(scores), -1)], dim=1)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)
