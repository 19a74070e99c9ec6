"""Batches in few shapes."""

import numpy as np


def pad_rows(values: np.ndarray, filler: int) -> np.ndarray:
    """`values`, lengthened by at most an eighth to one of few sizes: bfloat16 kernels are compiled for each shape."""
    step = 1 << max(0, len(values).bit_length() - 4)
    return np.append(values, np.full(-len(values) % step, filler, dtype=values.dtype))
