"""The two auxiliary losses. Both are small, and are computed in float32 whatever the precision of the rest."""

import torch
from torch import Tensor
from torch.nn import functional as F

_KERNELS = 5


def contrast(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Each row of two views [sequences, dim] must pick its twin among all other rows of both, by cosine."""
    with torch.autocast(first.device.type, enabled=False):
        points = F.normalize(torch.cat([first, second]).float())
        logits = (points @ points.T / temperature).fill_diagonal_(-torch.inf)
        return 2 * F.cross_entropy(logits, torch.arange(len(points), device=points.device).roll(len(first)))


def discrepancy(first: Tensor, second: Tensor) -> Tensor:
    """Squared maximum mean discrepancy of two equally large sets of points, under five Gaussian kernels.

    The kernels' widths run from a quarter of the mean squared distance between points to four times that.
    """
    with torch.autocast(first.device.type, enabled=False):
        points = torch.cat([first, second]).float()
        points = points - points.mean(0)  # distances from a Gram matrix lose precision far from the origin
        norms = points.square().sum(1)
        distances = (norms[:, None] + norms - 2 * points @ points.T).clamp(min=0)
        width = (distances.detach().sum() / (len(points) * (len(points) - 1))).clamp(min=1e-12)
        total = kernel = torch.exp(distances / (-4 * width))
        for _ in range(_KERNELS - 1):
            kernel = kernel.square()  # halves the width
            total = total + kernel
        signs = torch.tensor([1.0, -1.0], device=points.device).repeat_interleave(len(first)) / len(first)
        return signs @ total @ signs
