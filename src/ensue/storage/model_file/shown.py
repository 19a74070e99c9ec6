"""The arrays that stand for what is kept of impressions."""

from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from ensue.data.events import Events
from ensue.data.shown import OPEN, Shown
from ensue.data.tally import ALL_SHOWN, Tally
from ensue.storage.model_file.parts import prefixed, require, under

_TALLY = {"item": np.int32, "time": np.int64, "first": np.int64, "amounts": np.float32}
_SEEN = {"user": np.int32, "item": np.int32, "time": np.int64}


def arrays_of_shown(shown: Shown) -> dict[str, np.ndarray]:
    tally = {each.name: getattr(shown.tally, each.name) for each in fields(Tally)}
    seen = {name: getattr(shown.seen, name) for name in _SEEN} | {OPEN: shown.seen.fields[OPEN]}
    return prefixed("tally.", tally) | prefixed("seen.", seen)


def shown_of(arrays: Mapping[str, np.ndarray], n_users: int, n_items: int) -> Shown:
    tally = under("tally.", arrays)
    seen = under("seen.", arrays)
    for table, types in ((tally, _TALLY), (seen, {**_SEEN, OPEN: np.bool_})):
        require(
            all(table[name].dtype == kind and len(table[name]) == len(table["time"]) for name, kind in types.items())
        )
    require(len(tally["time"]) and tally["amounts"].shape[1:] == (ALL_SHOWN + 1,))
    for codes, end in ((tally["item"], n_items), (seen["item"], n_items), (seen["user"], n_users)):
        require(((codes >= 0) & (codes < end)).all())
    return Shown(Tally(**tally), Events.from_rows(seen["user"], seen["item"], seen["time"], 0, {OPEN: seen[OPEN]}))
