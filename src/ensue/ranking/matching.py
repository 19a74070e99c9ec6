"""The equilibrium of a matching market with transferable utility (TU).

After Tomita et al. (RecSys 2023). Capacities and the balancing step are our additions.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_TOLERANCE = 1e-9
_MAX_ROUNDS = 500


@dataclass(frozen=True)
class Kernel:
    """K_ij = rows_i * columns_j * (1 + excess_ij): what each pair gains by matching. Most pairs have no excess."""

    rows: np.ndarray  # [n]
    columns: np.ndarray  # [m]
    excess: sparse.sparray | np.ndarray  # [n, m]

    @classmethod
    def of(cls, gains: np.ndarray) -> "Kernel":
        return cls(np.ones(gains.shape[0]), np.ones(gains.shape[1]), gains.astype(np.float64) - 1)

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        weights = weights * self.columns
        return self.rows * (weights.sum() + self.excess @ weights)

    def transposed(self) -> "Kernel":
        return Kernel(self.columns, self.rows, self.excess.T)


def equilibrium(kernel: Kernel, row_capacity: np.ndarray, column_capacity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(A, B) such that, with mu_ij = K_ij A_i B_j, each A_i^2 + sum_j mu_ij is row i's capacity, and so for columns.

    mu_ij is the expected number of matches of a pair, and A_i^2 is the capacity that stays unused. Each side needs
    some capacity. After 500 rounds the columns' sums are exact, and the rows' are as close as they got.
    """
    surplus, transposed = float(row_capacity.sum() - column_capacity.sum()), kernel.transposed()
    a, b = np.sqrt(row_capacity), np.sqrt(column_capacity)
    for _ in range(_MAX_ROUNDS):
        before = a
        a = _response(kernel @ (b / _balance(a @ a, b @ b, surplus)), row_capacity)
        b = _response(transposed @ a, column_capacity)
        if np.allclose(a, before, rtol=_TOLERANCE, atol=0):
            break
    return a, b


def _response(demand: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """The root of x^2 + demand x = capacity, in the form that does not cancel."""
    return capacity / (np.hypot(np.sqrt(capacity), demand / 2) + demand / 2)


def _balance(unused_by_rows: float, unused_by_columns: float, surplus: float) -> float:
    """The t for which (t A, B / t) leaves the two sides' unused capacities exactly `surplus` apart.

    That scaling changes no mu, and the plain iteration needs thousands of rounds to find it in a large market.
    """
    root = math.hypot(surplus, 2 * math.sqrt(unused_by_rows) * math.sqrt(unused_by_columns))
    if surplus >= 0:
        return math.sqrt((root + surplus) / 2) / math.sqrt(unused_by_rows)
    return math.sqrt(unused_by_columns) / math.sqrt((root - surplus) / 2)
