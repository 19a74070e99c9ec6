"""Scores of one query against a large table. Its time goes on reading the table, so a copy in bytes is read first."""

import torch
from torch import Tensor, nn

from ensue.nn import kernels
from ensue.nn.largest import largest
from ensue.nn.tables import IdTable, by_code

_GROUP = 64  # rows that the kernel reads side by side
_FEWEST_ROWS = 50_000
_RESCORED = 512


class CoarseTable:
    def __init__(self, items: IdTable, bias: Tensor) -> None:
        """`bias` has a value for each row of `items`."""
        self.items, self.weight, self.bias = items, items.weight.detach(), bias.detach()
        tables, scales = [], []
        for rows in self.weight.split(256 * _GROUP):
            rows = nn.functional.pad(rows, (0, 0, 0, -len(rows) % _GROUP))
            scales.append(rows.abs().amax(1).clamp(min=1e-20) / 127)
            tables.append((rows / scales[-1][:, None]).round().to(torch.int8).unflatten(0, (-1, _GROUP)).mT)
        self.table, self.scale = torch.cat(tables).contiguous(), torch.cat(scales)
        self.padded_bias = nn.functional.pad(self.bias, (0, -len(bias) % _GROUP)).contiguous()

    @staticmethod
    def pays(queries: Tensor, weight: Tensor) -> bool:
        """A batch shares one reading of the table, so it gains nothing."""
        return len(queries) == 1 and len(weight) > _FEWEST_ROWS and kernels.available(weight)

    def scores(self, query: Tensor, allowed: Tensor) -> Tensor:
        """[1, codes], like `allowed`: exact for the best of the allowed codes, and close for the other allowed ones."""
        query, scores = query[0].float().contiguous(), torch.empty_like(self.scale)
        kernels.call("coarse_scores", query, self.table, *self.table.shape[:2], self.scale, self.padded_bias, scores)
        scores = by_code(scores[None, : len(self.weight)], allowed.shape[1])
        scores.numpy()[~allowed.numpy()] = -1e30
        codes = largest(scores, min(_RESCORED, scores.shape[1]))[1][0]
        rows = self.items.rows(codes)
        scores[0, codes] = torch.addmv(self.bias[rows], self.weight[rows], query)
        return scores
