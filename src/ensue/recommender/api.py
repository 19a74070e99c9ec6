"""The Python API: users' ids and tables outside, integers inside."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from ensue.data.events import Side
from ensue.data.frames import Columns, TableKind, make_table, table_kind
from ensue.data.ids import Ids, as_text
from ensue.errors import EnsueError
from ensue.models import find_model
from ensue.recommender import updating, workflows
from ensue.recommender.advisor import Advisor, Request
from ensue.recommender.listing import Listing
from ensue.recommender.options import (
    Logged,
    Reading,
    Scoring,
    Splitting,
    Warned,
    parse_options,
    read_later,
    read_noted,
    start_run,
)
from ensue.storage import model_file
from ensue.storage.model_file import Saved
from ensue.training import processes

Id = str | int
OneOrMore = Id | Iterable[Id]


class Recommender:
    """Fits a model to a log of who did what and when, and lists what comes next.

    A log is a path, a glob, or a pandas, Polars or Arrow table. Tables come back as the kind that was passed to `fit`.
    """

    def __init__(
        self, model: str = "auto", settings: Mapping[str, Any] | None = None, *, seed: int = 0, device: str = "auto"
    ) -> None:
        kind = find_model(model)
        kind.settings_type.parse(settings or {}, kind.name)
        self._model, self._settings, self._seed, self._device = kind.name, dict(settings or {}), seed, device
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
        run = start_run(self._seed, self._device, time_limit, Logged())
        saved = workflows.fit(read_noted(log, reading, run.watcher, titles), self._model, self._settings, protocol, run)
        self._fitted = Advisor(replace(saved, reading=reading, table_kind=table_kind(log)))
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
        made at that time for use later.
        """
        if (users is not None and items is not None) or (users is None and items is None and history is None):
            raise EnsueError("Give users, items or a history. For everyone, call recommend_all.")
        askers: Sequence[str | None] | None = _texts(users if items is None else items)
        askers = [None] if askers is None else askers
        several = isinstance(at, Iterable) and not isinstance(at, str)
        times = [self._time(each) for each in at] if several else [self._time(at)] * len(askers)
        if len(times) != len(askers):
            raise EnsueError(f"There are {len(times)} times for {len(askers)} ids. Give one time, or one for each.")
        events = _texts(history) or ()
        requests = [Request(asker, time, events) for asker, time in zip(askers, times, strict=True)]
        listing = Listing(self._advisor, Warned(), k, _texts(only), _texts(exclude), explain, ahead)
        return self._table(listing.lists("user" if items is None else "item", requests))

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
        listing = Listing(self._advisor, Logged(), k, _texts(only), _texts(exclude), explain, ahead=at is None)
        return self._table(listing.market(self._time(at), room) if market else listing.both_sides(self._time(at)))

    def similar(self, item: Id, k: int = 10) -> Any:
        """A table of item, rank and score for the items most like this one."""
        advisor = self._advisor
        answer = advisor.similar(as_text(item), k)
        rows: Columns = {"item": answer.ids, "rank": np.arange(len(answer.ids)) + 1, "score": answer.scores}
        if advisor.saved.corpus.titles:
            rows["title"] = [advisor.title("item", text) for text in answer.ids]
        return self._table(iter([rows]))

    def evaluate(self, log: Any, **options: Unpack[Scoring]) -> dict[str, Any]:
        """The protocol and results on events that came after the fit, as `ensue evaluate --json` prints them."""
        (reading, protocol), saved = parse_options(options, Scoring), self._advisor.saved
        run = start_run(self._seed, self._device, None, Logged())
        return workflows.evaluate(saved, read_later(log, reading, saved.reading, run.watcher), protocol, run).to_json()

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
        saved, run = self._advisor.saved, start_run(self._seed, self._device, time_limit, Logged())
        reading, _ = parse_options(options, Reading)
        logs = [] if log is None else [read_later(log, reading, saved.reading, run.watcher, titles)]
        erase = updating.to_forget(saved, _texts(forget) or (), _texts(forget_items) or ())
        # A failure half way must leave this recommender as it was.
        models = copy.deepcopy({side: model.eval() for side, model in saved.models.items()})
        updated = updating.update(
            replace(saved, models=models), logs, Path(store) if store else None, erase, run, epochs
        )
        self._fitted = Advisor(updated)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. Under `torchrun`, only the first process writes."""
        if processes.rank() == 0:
            model_file.save(self._advisor.saved, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        saved = model_file.load(Path(path), processes.choose_device(device))
        recommender = cls(saved.models["user"].name, device=device)
        recommender._fitted = Advisor(saved)
        return recommender

    @property
    def _advisor(self) -> Advisor:
        if self._fitted is None:
            raise EnsueError("This recommender is not fitted yet. Call fit or Recommender.load first.")
        return self._fitted

    def _time(self, at: Any) -> int | None:
        return None if at is None else self._advisor.parse_time(at)

    def _table(self, chunks: Iterator[Columns]) -> Any:
        saved, parts = self._advisor.saved, list(chunks)
        return make_table(
            {name: _column(saved, name, [part[name] for part in parts]) for name in parts[0]}, saved.table_kind
        )


def compare(
    log: Any,
    models: Sequence[str] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    time_limit: float | None = None,
    **options: Unpack[Splitting],
) -> Any:
    """A table with a row for each model and side, all on one split.

    `settings` is by model; a list of values gives a row for each. `low` and `high` bound the first metric (95%).
    """
    reading, protocol = parse_options(options, Splitting)
    runs = workflows.variants([models] if isinstance(models, str) else models, settings or {}, protocol)
    run = start_run(seed, device, time_limit, Logged())
    return _results_table(
        workflows.compare(read_noted(log, reading, run.watcher), runs, protocol, run), table_kind(log)
    )


def _results_table(outcome: workflows.Outcome, kind: TableKind | None) -> Any:
    protocol, rows = outcome.split.describe(), []
    for result in outcome.results:
        low, high = next(iter(result.intervals.values()))
        counts = {
            name: getattr(result, name) for name in ("targets", "unreachable", "uses_request_time", "fit_seconds")
        }
        facts = {"low": low, "high": high, **counts, "split": protocol["split"], "split_hash": protocol["hash"]}
        rows.append({"model": result.model, "side": result.side, **result.metrics, **facts})
    return make_table({name: [row[name] for row in rows] for name in rows[0]}, kind)


def _texts(ids: Any) -> list[str] | None:
    if ids is None:
        return None
    ids = ids.to_pylist() if hasattr(ids, "to_pylist") else ids
    return [as_text(each) for each in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]


def _column(saved: Saved, name: str, parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    values = [value for part in parts for value in part]
    sides: dict[str, Side] = {"user": "user", "item": "item"}
    if name in sides and saved.corpus.ids(sides[name]).integer and Ids(each for each in values if each).whole():
        return [None if value is None else int(value) for value in values]
    return values
