"""Filters from plain masks."""

import numpy as np

from ensue.data.filters import Filter, Pairs


def filter_of(mask):
    return Filter(len(mask), np.ones(mask.shape[1], dtype=bool), Pairs(*np.nonzero(~mask)))
