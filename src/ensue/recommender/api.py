"""The Python API: users' ids and tables outside, integers inside."""

import copy
import logging
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from ensue.data.frames import Columns, table_kind
from ensue.data.ids import as_text
from ensue.data.reading import read_titles
from ensue.errors import EnsueError
from ensue.models import find_model
from ensue.progress import progress_bars
from ensue.recommender import updating, workflows
from ensue.recommender.advisor import Advisor, Request
from ensue.recommender.listing import Listing
from ensue.recommender.options import Reading, Scoring, Splitting, parse_options, read_later, read_noted, start_run
from ensue.recommender.tables import id_texts, lists_table, results_table, several
from ensue.storage import model_file
from ensue.training import processes
from ensue.watcher import Watcher

Id = str | int
OneOrMore = Id | Iterable[Id]


class Recommender:
    """Fits a model to a log of who did what and when, and lists what comes next. For one thread at a time.

    A log is a path, a glob, or a pandas, Polars or Arrow table. Tables come back as the kind that was passed to `fit`.
    Notes go to the `ensue` logger; with `verbose`, notes and progress go to standard error.
    """

    def __init__(
        self,
        model: str = "auto",
        settings: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        kind = find_model(model)
        kind.settings_type.parse(settings or {}, kind.name)
        self._model, self._settings = kind.name, dict(settings or {})
        self._seed, self._device, self._verbose = seed, device, verbose
        self._fitted: Advisor | None = None

    def __repr__(self) -> str:
        return f"Recommender(model={self._model!r}{'' if self._fitted else ', not fitted'})"

    @property
    def report(self) -> dict[str, Any]:
        """The protocol and test results of the fit, as `ensue fit --json` prints them."""
        return copy.deepcopy(self._advisor.saved.report)

    def fit(
        self, log: Any, *, titles: Any = None, time_limit: float | None = None, **options: Unpack[Splitting]
    ) -> Self:
        """Fit, measure on held-out events, and then learn from those too. `titles` is a mapping, table or file."""
        reading, protocol = parse_options(options, Splitting)
        with _watching(self._verbose) as watcher:
            run = start_run(self._seed, self._device, time_limit, watcher)
            saved = workflows.fit(read_noted(log, reading, watcher, titles), self._model, self._settings, protocol, run)
        self._fitted = Advisor(replace(saved, table_kind=table_kind(log)))
        return self

    def recommend(
        self,
        users: OneOrMore | None = None,
        k: int = 10,
        at: Any = None,
        *,
        items: OneOrMore | None = None,
        history: OneOrMore | None = None,
        only: OneOrMore | None = None,
        exclude: OneOrMore | None = None,
        explain: bool = False,
        ahead: bool = False,
    ) -> Any:
        """A table of query, user, item, rank and score: for `users`, for the second side's `items`, or for a `history`.

        `at` is one time, or one for each id; by default it is the log's latest event. `ahead` says that the lists are
        made at that time for use later. Unknown ids and empty lists raise a warning.
        """
        if (users is not None and items is not None) or (users is None and items is None and history is None):
            raise EnsueError("Give users, items or a history. For everyone, call recommend_all.")
        named = id_texts(users if items is None else items)
        askers: Sequence[str | None] = [None] if named is None else named
        moments = several(at)
        times = [self._time(at)] * len(askers) if moments is None else list(map(self._time, moments))
        if len(times) != len(askers):
            raise EnsueError(f"There are {len(times)} times for {len(askers)} ids. Give one time, or one for each.")
        events, kept = id_texts(history) or (), _Kept()
        requests = [Request(asker, time, events) for asker, time in zip(askers, times, strict=True)]
        listing = Listing(self._advisor, kept, k, id_texts(only), id_texts(exclude), explain, ahead)
        table = lists_table(listing.lists("user" if items is None else "item", requests), self._advisor.saved)
        for note in kept.notes:
            warnings.warn(note, stacklevel=2)
        return table

    def recommend_all(
        self,
        k: int = 10,
        at: Any = None,
        *,
        only: OneOrMore | None = None,
        exclude: OneOrMore | None = None,
        explain: bool = False,
        market: bool = False,
        capacity: float | Mapping[Id, float] | None = None,
    ) -> Any:
        """A list for everyone, on both sides of a two-sided model. Without `at`, lists are made ahead of time.

        `market` re-ranks both sides together, with a `capacity` for everyone or by id.
        """
        if capacity is not None and not market:
            raise EnsueError("A capacity goes with market=True.")
        room = {as_text(key): value for key, value in capacity.items()} if isinstance(capacity, Mapping) else capacity
        with _watching(self._verbose) as watcher:
            listing = Listing(self._advisor, watcher, k, id_texts(only), id_texts(exclude), explain, ahead=at is None)
            chunks = listing.market(self._time(at), room) if market else listing.both_sides(self._time(at))
            return lists_table(chunks, self._advisor.saved)

    def similar(self, item: Id, k: int = 10) -> Any:
        """A table of item, rank and score for the items most like this one."""
        advisor = self._advisor
        answer = advisor.similar(as_text(item), k)
        rows: Columns = {"item": answer.ids, "rank": np.arange(len(answer.ids)) + 1, "score": answer.scores}
        if advisor.saved.corpus.titles:
            rows["title"] = [advisor.title("item", text) for text in answer.ids]
        return lists_table([rows], advisor.saved)

    def evaluate(self, log: Any, **options: Unpack[Scoring]) -> dict[str, Any]:
        """The protocol and results on events that came after the fit, as `ensue evaluate --json` prints them."""
        (reading, protocol), saved = parse_options(options, Scoring), self._advisor.saved
        with _watching(self._verbose) as watcher:
            run = start_run(self._seed, self._device, None, watcher)
            return workflows.evaluate(saved, read_later(log, reading, saved.reading, watcher), protocol, run).to_json()

    def update(
        self,
        log: Any = None,
        *,
        store: str | os.PathLike[str] | None = None,
        forget: OneOrMore | None = None,
        forget_items: OneOrMore | None = None,
        titles: Any = None,
        epochs: int | None = None,
        time_limit: float | None = None,
        **options: Unpack[Reading],
    ) -> Self:
        """Add the new events of a log or of a server's live `store`, and go on training from the present weights.

        `forget` erases users: from the store at once, and from the model file when you `save`.
        """
        (reading, _), saved = parse_options(options, Reading), self._advisor.saved
        erase = updating.to_forget(saved, id_texts(forget) or (), id_texts(forget_items) or ())
        named = None if titles is None else read_titles(titles)
        with _watching(self._verbose) as watcher:
            run = start_run(self._seed, self._device, time_limit, watcher)
            logs = [] if log is None else [read_later(log, reading, saved.reading, watcher)]
            # A failure half way must leave this recommender as it was.
            saved = replace(saved, models=copy.deepcopy({side: model.eval() for side, model in saved.models.items()}))
            saved = updating.update(saved, logs, Path(store) if store else None, erase, run, epochs, named)
        self._fitted = Advisor(saved)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. Under `torchrun`, only the first process writes."""
        if processes.rank() == 0:
            model_file.save(self._advisor.saved, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto", verbose: bool = False) -> Self:
        """The file stays memory-mapped. It may be replaced, as `save` does, but not overwritten in place.

        A later `fit` starts afresh with the same model at its default settings.
        """
        saved = model_file.load(Path(path), processes.choose_device(device))
        recommender = cls(saved.models["user"].name, device=device, verbose=verbose)
        recommender._fitted = Advisor(saved)
        return recommender

    @property
    def _advisor(self) -> Advisor:
        if self._fitted is None:
            raise EnsueError("This recommender is not fitted yet. Call fit or Recommender.load first.")
        return self._fitted

    def _time(self, at: Any) -> int | None:
        return None if at is None else self._advisor.parse_time(at)


def compare(
    log: Any,
    models: Sequence[str] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    time_limit: float | None = None,
    verbose: bool = False,
    **options: Unpack[Splitting],
) -> Any:
    """A table with a row for each model and side, all on one split.

    `settings` is by model; a list of values gives a row for each. `low` and `high` bound the first metric (95%).
    """
    reading, protocol = parse_options(options, Splitting)
    runs = workflows.variants(models.split(",") if isinstance(models, str) else models, settings or {}, protocol)
    with _watching(verbose) as watcher:
        run = start_run(seed, device, time_limit, watcher)
        outcome = workflows.compare(read_noted(log, reading, watcher), runs, protocol, run)
    return results_table(outcome, table_kind(log))


class _Logged(Watcher):
    def note(self, message: str) -> None:
        logging.getLogger("ensue").info(message)


class _Kept(Watcher):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)


def _watching(verbose: bool) -> AbstractContextManager[Watcher]:
    return progress_bars() if verbose else nullcontext(_Logged())
