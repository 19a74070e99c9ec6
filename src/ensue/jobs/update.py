"""Adding events to a fitted model, and erasing people from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensue.core.corpus import Corpus
from ensue.core.events import Events, Side, other
from ensue.core.log import Log
from ensue.errors import EnsueError
from ensue.jobs.fitting import catch_up_all
from ensue.models.base import Learner, Model, unique_models
from ensue.storage.live import open_store
from ensue.storage.model_file import Saved
from ensue.training import processes
from ensue.training.loop import make_ready
from ensue.training.run import Run

Erasures = Mapping[Side, Sequence[str]]


def to_forget(saved: Saved, users: Sequence[str], items: Sequence[str]) -> Erasures:
    """The ids to erase on each side. Within one population, a person stands on both."""
    both = [*users, *items]
    return {"user": both, "item": both} if saved.corpus.same_population else {"user": users, "item": items}


def update(
    saved: Saved,
    logs: Sequence[Log],
    store: Path | None,
    forget: Erasures,
    run: Run,
    epochs: int | None,
    titles: Mapping[str, str] | None = None,
) -> Saved:
    """With the new events of the logs and the store, less those who are forgotten. Changes the models in place."""
    if not logs and not store and not titles and not any(forget.values()):
        raise EnsueError("There is nothing to update with. Give a log, a live --store, --items or --forget.")
    if epochs is not None and epochs < 1:
        raise EnsueError("--epochs must be at least 1.")
    if store and not store.is_file():
        raise EnsueError(f"There is no live store {store}. Give the file that `ensue serve --store` writes.")
    corpus, count, erased = saved.corpus, 0, {}
    sources = [("the log", log) for log in logs]
    sources += [(f"the live store {store}", _stored_events(store, corpus.clock))] if store else []
    for name, log in sources:
        corpus, added = corpus.extended(log)
        count += len(added)
        run.watcher.note(f"Added {len(added):,} events from {name}; {len(log) - len(added):,} were recorded already.")
        if name == "the log" and log.event_keys is not None and len(added) < len(log) and corpus.clock:
            _note_reused_ids(corpus, log, run)
    corpus = replace(corpus, titles=corpus.titles | dict(titles or {}))
    for side, texts in forget.items():
        if texts:
            known = len(corpus.events)
            corpus, erased[side] = corpus.without(side, texts)
            people = f"{len(erased[side]):,} of {len(set(texts)):,} named {side}s"
            run.watcher.note(f"Erased {people} and {known - len(corpus.events):,} events.")
    if count:
        catch_up_all(saved.models, corpus.events, run, epochs, news=count / len(corpus.events))
    for side, model in unique_models(saved.models).items() if erased else ():
        own_view = {(each if side == "user" else other(each)): codes for each, codes in erased.items()}
        _erase(model, own_view, corpus.events.seen_from(side))
    if store and erased and processes.rank() == 0:
        with open_store(store) as live:
            live.forget(forget["user"], forget["item"])
    return replace(saved, corpus=corpus)


def _note_reused_ids(corpus: Corpus, log: Log, run: Run) -> None:
    unrecorded = corpus.is_new(replace(log, event_keys=None))
    if unrecorded.any():
        run.watcher.note(
            f"{unrecorded.sum():,} of those were known by their event id alone. "
            "If ids are used again for other events, give --event-id-col none."
        )


def _stored_events(store: Path, clock: bool) -> Log:
    with open_store(store) as live:
        return replace(live.log(), clock=clock)


def _erase(model: Model, codes: Mapping[Side, np.ndarray], events: Events) -> None:
    for part in model.submodels():
        _erase(part, codes, events)
    if isinstance(model, Learner):
        for side, each in codes.items():
            model.forget(side, each)
    make_ready(model, events)
