"""What the papers plot: attention over neighbours, a learnt time encoding, and filters."""

from typing import Protocol, runtime_checkable

import numpy as np

from ensue.data.past import Past

Tables = dict[str, dict[str, np.ndarray]]  # columns by name. The column `item` holds codes, and -1 for none


@runtime_checkable
class ShowsInternals(Protocol):
    def internals(self, past: Past) -> Tables:
        """For one request. A part that the settings turn off has no table."""


def attention_table(past: Past, items: np.ndarray, times: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """From neighbours that stand oldest first, rows that stand newest first."""
    columns = {"item": items, "age_seconds": (past.time[0] - times) / 1e9, "weight": weights}
    return {name: values[::-1].copy() for name, values in columns.items()}
