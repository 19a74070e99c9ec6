"""The arrays that stand for events: their columns under any name, their indexes, and the items' statistics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ensue.data.events import SIDES, Events, Index
from ensue.data.identity import KEY, by_key
from ensue.data.statistics import known_statistics, restore_statistics
from ensue.data.task import TYPE, VALUE, Feedback
from ensue.storage.model_file.parts import prefixed, require, under

_CODES = (np.int32,)
_POSITIONS = (np.int32, np.int64)  # the wider type is for logs of more than 2 billion events
_COLUMNS = {"user": _CODES, "item": _CODES, "time": (np.int64,), "sequence": _POSITIONS}
_READ_BY_MODELS = {TYPE: np.int16, VALUE: np.float32}


def arrays_of(events: Events) -> dict[str, np.ndarray]:
    arrays = {f"events.{name}": getattr(events, name) for name in _COLUMNS}
    arrays |= prefixed("fields.", events.fields)
    arrays |= prefixed("statistics.", known_statistics(events))
    for side in SIDES:
        index = events.seen_from(side).by_user
        arrays |= {f"index.{side}.offsets": index.offsets, f"index.{side}.positions": index.positions}
    if KEY in events.fields:
        arrays["index.key.positions"] = by_key(events)
    return arrays if events.negatives is None else arrays | prefixed("negatives.", arrays_of(events.negatives))


def events_of(arrays: Mapping[str, np.ndarray], feedback: Feedback, n_users: int, n_items: int) -> Events:
    require(set(feedback.target) <= set(feedback.types) and bool(feedback.target) == bool(feedback.types))
    require(feedback.has_values or feedback.min_value is None)
    events = _table(arrays, feedback, lowest_type=0)
    require((events.n_users, events.n_items) == (n_users, n_items))
    for side in SIDES:
        for table in under(f"statistics.{side}.", arrays).values():
            require(table.shape == (events.seen_from(side).n_items + 1,) and table.dtype in (np.float32, np.int64))
    restore_statistics(events, under("statistics.", arrays))
    if apart := under("negatives.", arrays):
        negatives = _table(apart, feedback, lowest_type=len(feedback.types) - len(feedback.type_names))
        require(negatives.n_users <= n_users and negatives.n_items <= n_items)
        events = replace(events, negatives=negatives)
    return events


def _table(arrays: Mapping[str, np.ndarray], feedback: Feedback, lowest_type: int) -> Events:
    columns = under("events.", arrays)
    fields = under("fields.", arrays)
    count = len(columns["time"])
    require(all(column.shape == (count,) for column in (*columns.values(), *fields.values())))
    require(all(columns[name].dtype in types for name, types in _COLUMNS.items()))
    require(all(fields[name].dtype == _READ_BY_MODELS[name] for name in feedback.fields))
    require(not feedback.types or _within(fields[TYPE], lowest_type, len(feedback.types)))
    indexes = {side: _index(under(f"index.{side}.", arrays), columns[side]) for side in SIDES}
    n_users, n_items = (len(indexes[side].degrees) for side in SIDES)
    events = Events(
        columns["user"], columns["item"], columns["time"], columns["sequence"], n_users, n_items, fields=fields
    )
    for side, index in indexes.items():
        events.keep(("index", side), index)
    if KEY in fields:
        order = arrays["index.key.positions"]
        require(fields[KEY].dtype == order.dtype == np.int64 and order.shape == (count,) and _within(order, 0, count))
        events.keep(("index", KEY), order)
    return events


def _index(arrays: Mapping[str, np.ndarray], codes: np.ndarray) -> Index:
    index = Index(arrays["offsets"], arrays["positions"])
    require(index.offsets.dtype == np.int64 and index.offsets.ndim == 1)
    require(index.positions.dtype in _POSITIONS and index.positions.shape == codes.shape)
    require(index.offsets[0] == 0 and index.offsets[-1] == len(codes) and index.degrees.min() >= 0)
    require(_within(codes, 0, len(index.degrees)) and _within(index.positions, 0, len(codes)))
    return index


def _within(codes: np.ndarray, low: int, end: int) -> bool:
    return bool(low <= codes.min() <= codes.max() < end)
