"""The small generated logs of the contract suite, and shortcuts for fitting and scoring them."""

import numpy as np
import torch

from ensue.data.clock import DAY, HOUR, SECOND
from ensue.data.ids import Ids
from ensue.data.log import Log
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import split_log
from ensue.models import find_model
from ensue.training.run import Run
from ensue.workflows.trials import run_trial

START = 1_700_000_000 * SECOND
QUICK = {"epochs": 2, "dim": 16}


def make_log(rows):
    """A log from rows of (user, item, nanoseconds), or of those and a type and a value."""
    users, items = Ids(), Ids()
    user, item, time, *feedback = zip(*rows, strict=True)
    types, fields = (), {}
    if feedback:
        names, type_codes = np.unique(feedback[0], return_inverse=True)
        types = tuple(names.tolist())
        fields = {"type": type_codes.astype(np.int16), "value": np.array(feedback[1], dtype=np.float32)}
    codes = users.add(map(str, user)).astype(np.int32), items.add(map(str, item)).astype(np.int32)
    return Log(*codes, np.array(time, dtype=np.int64), users, items, fields=fields, types=types)


def chain_rows(users=40, items=30, length=12, noise=0.1, seed=0):
    """Each user steps from item i to item i + 1, at distinct times spread over two months."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        item, time = rng.integers(items), START + int(rng.integers(30 * DAY // SECOND)) * SECOND
        for _ in range(length):
            rows.append((f"u{user}", f"i{item}", time))
            item = rng.integers(items) if rng.random() < noise else (item + 1) % items
            time += int(rng.integers(1, 96 * HOUR // SECOND)) * SECOND
    return sorted(rows, key=lambda row: row[2])


def signalled_rows(by, users=60, visits=12, seed=0):
    """Each visit meets an item, and buys one of its two partners. Only the first type or value says which."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        for visit in range(visits):
            time = START + visit * DAY + int(rng.integers(20 * HOUR))
            item, which = int(rng.integers(4)), int(rng.integers(2))
            kind, value = (("view", "cart")[which], 1) if by == "type" else ("view", (1, 5)[which])
            rows += [(user, f"i{item}", time, kind, value), (user, f"p{item}.{which}", time + 60 * SECOND, "buy", 1)]
    return sorted(rows, key=lambda row: row[2])


def quick_settings(name):
    """Settings under which any model fits a tiny log in a moment."""
    return {key: value for key, value in QUICK.items() if key in find_model(name).settings_type.model_fields}


def fit(name, rows, settings=None, seed=0, **protocol):
    """(trial, split) of a model on rows. `trial.models["user"]` is the model and `trial.results` its test."""
    split = split_log(make_log(rows), Protocol(**protocol))
    return run_trial(name, quick_settings(name) if settings is None else settings, split, Run(seed)), split


def scores(model, past):
    with torch.no_grad():
        return model.score_all(past).numpy()
