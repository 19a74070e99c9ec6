"""Adding events to a fitted model, and erasing people from it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensue.data.events import Events, Side, other
from ensue.data.log import Log
from ensue.errors import EnsueError
from ensue.models.base import Learner, Model, distinct
from ensue.recommender.trials import catch_up_all
from ensue.storage.live import LiveStore
from ensue.storage.model_file import Saved
from ensue.training.loop import make_ready
from ensue.training.run import Run

Erasures = Mapping[Side, Sequence[str]]


def to_forget(saved: Saved, users: Sequence[str], items: Sequence[str]) -> Erasures:
    """The ids to erase on each side. Within one population, a person stands on both."""
    both = [*users, *items]
    return {"user": both, "item": both} if saved.corpus.same_population else {"user": users, "item": items}


def update(
    saved: Saved, logs: Sequence[Log], store: Path | None, forget: Erasures, run: Run, epochs: int | None
) -> Saved:
    """With the new events of the logs and the store, less those who are forgotten. Changes the models in place."""
    if not logs and not store and not any(forget.values()):
        raise EnsueError("There is nothing to update with. Give a log, a live --store, or --forget.")
    if epochs is not None and epochs < 1:
        raise EnsueError("--epochs must be at least 1.")
    if store and not store.is_file():
        raise EnsueError(f"There is no live store {store}. Give the file that `ensue serve --store` writes.")
    corpus, count, erased = saved.corpus, 0, {}
    for log in [*logs, *_stored_events(store, corpus.clock)]:
        corpus, added = corpus.extended(log)
        count += len(added)
    if logs or store:
        run.watcher.note(f"Added {count:,} new events.")
    for side, texts in forget.items():
        if texts:
            known = len(corpus.events)
            corpus, erased[side] = corpus.without(side, texts)
            run.watcher.note(
                f"Erased {len(erased[side]):,} of {len(set(texts)):,} named {side}s and {known - len(corpus.events):,} events."
            )
    if count:
        catch_up_all(saved.models, corpus.events, run, epochs)
    for side, model in distinct(saved.models).items() if erased else ():
        own_view = {(each if side == "user" else other(each)): codes for each, codes in erased.items()}
        _erase(model, own_view, corpus.events.seen_from(side))
    if store and erased:
        with closing(LiveStore(store)) as live:
            live.forget(forget["user"], forget["item"])
    return replace(saved, corpus=corpus)


def _stored_events(store: Path | None, clock: bool) -> list[Log]:
    if store is None:
        return []
    with closing(LiveStore(store)) as live:
        log = live.log()
    return [replace(log, clock=clock)] if len(log) else []


def _erase(model: Model, codes: Mapping[Side, np.ndarray], events: Events) -> None:
    for part in model.submodels():
        _erase(part, codes, events)
    if isinstance(model, Learner):
        for side, each in codes.items():
            model.forget(side, each)
    make_ready(model, events)
