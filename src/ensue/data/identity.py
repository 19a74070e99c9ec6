"""Knowing an event again: by its own id, or else by its content and which occurrence of that content it is."""

import numpy as np

from ensue.data.arrays import scramble, spans
from ensue.data.events import Events, Fields, take_fields
from ensue.data.log import Log
from ensue.data.ordering import pair_hashes

_RESOLUTION = 1000  # nanoseconds: many formats keep only microseconds, and the event is still the same


def keys_of(log: Log) -> np.ndarray:
    """Each row's id as a number; 0 without one. Without a clock, its content and number stand in for it."""
    keys = np.zeros(len(log), dtype=np.uint64) if log.event_keys is None else log.event_keys
    if log.clock:
        return keys
    content = _with_fields(scramble(pair_hashes(log) + scramble(log.time)), log.fields)
    return np.where(keys > 0, keys, content | np.uint64(1))


def unknown_keys(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """True at the first occurrence of each key that the sorted `known` lacks."""
    unknown = np.zeros(len(keys), dtype=bool)
    unknown[np.unique(keys, return_index=True)[1]] = True
    if len(known):
        unknown &= known.take(np.searchsorted(known, keys), mode="clip") != keys
    return unknown


def unrecorded(events: Events, user: np.ndarray, item: np.ndarray, time: np.ndarray, fields: Fields) -> np.ndarray:
    """For rows in the codes of `events`: whether each occurs more often, up to here, than `events` hold it."""
    rows = _fingerprints(user, item, time, fields)
    order = np.argsort(rows, kind="stable")
    occurrence = np.empty(len(rows), dtype=np.int64)
    occurrence[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])

    instants = np.unique(time - time % _RESOLUTION)
    first, end = np.searchsorted(events.time, instants), np.searchsorted(events.time, instants + _RESOLUTION)
    near = spans(first, end - first)
    compared = take_fields({name: events.fields[name] for name in fields}, near)
    recorded = np.sort(_fingerprints(events.user[near], events.item[near], events.time[near], compared))
    return occurrence >= np.searchsorted(recorded, rows, "right") - np.searchsorted(recorded, rows)


def _fingerprints(user: np.ndarray, item: np.ndarray, time: np.ndarray, fields: Fields) -> np.ndarray:
    pairs = scramble(scramble(user) ^ item.astype(np.uint64))
    return _with_fields(scramble(pairs ^ (time // _RESOLUTION).astype(np.uint64)), fields)


def _with_fields(hashes: np.ndarray, fields: Fields) -> np.ndarray:
    for _, values in sorted(fields.items()):
        if values.dtype.kind == "f":
            # Equal values need equal bits: a NaN has many forms, and adding 0 turns -0 into 0.
            values = np.where(np.isnan(values), np.nan, values + 0).astype(np.float32).view(np.uint32)
        hashes = scramble(hashes ^ values.astype(np.uint64))
    return hashes
