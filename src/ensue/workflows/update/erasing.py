"""Erasing users and items from a dataset, from models and from a live store."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ensue.data.dataset import Dataset
from ensue.data.erasures import Erasures
from ensue.data.events import SIDES, Side, other
from ensue.data.ids import UNKNOWN, Ids
from ensue.models.base import Model, unique_models
from ensue.storage.live import Location, open_store
from ensue.storage.model_file import Artifact
from ensue.training.loop import make_ready

Names = Mapping[Side, list[str]]


@dataclass(frozen=True)
class Erased:
    dataset: Dataset
    codes: dict[Side, np.ndarray]  # that the erased ids had
    summary: list[str]


def named(dataset: Dataset, users: Sequence[str], items: Sequence[str]) -> Names:
    """The ids to erase on both sides, or nothing. Within one population, a person stands on both."""
    if not users and not items:
        return {}
    if dataset.same_population:
        users = items = [*users, *items]
    return {"user": list(dict.fromkeys(users)), "item": list(dict.fromkeys(items))}


def erase(dataset: Dataset, names: Names) -> Erased:
    """The dataset without these ids. It remembers when they were erased."""
    codes, summary = {}, []
    for side, texts in names.items():
        if not texts:
            continue
        stored, events = dataset.as_stored(side, Ids(texts)).texts, dataset.events.seen_from(side)
        # Their events may be dated ahead of this machine's clock.
        until = events.time[np.isin(events.user, dataset.ids(side).encode(stored))].max(initial=time.time_ns())
        erasures = dataset.erasures.joined(Erasures.of(side, _spellings(dataset.ids(side), stored), int(until)))
        dataset, codes[side] = replace(dataset, erasures=erasures).without(side, stored)
        people = f"{len(codes[side]):,} of {len(texts):,} named {side}s"
        summary.append(f"Erased {people} and {len(events) - len(dataset.events):,} events.")
    return Erased(dataset, codes, summary)


def _spellings(known: Ids, texts: list[str]) -> list[str]:
    """A log that gave the stored id 7.0 is now read as giving 7."""
    whole = [text.removesuffix(".0") for text in texts if text.removesuffix(".0").isdecimal()]
    return [*texts, *(text for text, code in zip(whole, known.encode(whole), strict=True) if code == UNKNOWN)]


def erase_weights(models: Mapping[Side, Model], erased: Erased) -> None:
    for asker, model in unique_models(models).items():
        for side, codes in erased.codes.items():
            model.forget(side if asker == "user" else other(side), codes)
        make_ready(model, erased.dataset.events.seen_from(asker))


def erase_from_store(location: Location, names: Names) -> None:
    with open_store(location, create=False) as store:
        store.forget(names["user"], names["item"])


def caught_up(artifact: Artifact, erasures: Erasures) -> Artifact:
    """An earlier model, without those who were erased after it. Only their hashes are known."""
    dataset, missed = artifact.dataset, erasures.beyond(artifact.dataset.erasures)
    codes = {}
    for side in SIDES:
        rows = dataset.catalogues[side].ids.texts if side in dataset.catalogues else []
        if texts := missed.among(side, {*dataset.ids(side).texts, *rows, *dataset.titles}):
            dataset, codes[side] = dataset.without(side, texts)
    dataset = replace(dataset, erasures=dataset.erasures.joined(missed))
    if codes:
        erase_weights(artifact.models, Erased(dataset, codes, []))
    return replace(artifact, dataset=dataset, version="")
