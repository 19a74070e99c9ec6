"""Adding events and catalogue rows to a fitted model, and erasing people from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ensue.data.dataset import Dataset
from ensue.data.events import Side
from ensue.data.log import Log
from ensue.errors import EnsueError
from ensue.evaluation.splits import TRAIN, VALIDATION
from ensue.io.reading import ReadOptions, read_titles
from ensue.storage import live
from ensue.storage.model_file import Artifact, Update
from ensue.training import processes
from ensue.training.run import Run
from ensue.workflows.fitting import fine_tune_all
from ensue.workflows.later import split_of
from ensue.workflows.reading import read_later
from ensue.workflows.update import erasing, guard
from ensue.workflows.update.additions import Additions

_UPDATES_REMEMBERED = 30


@dataclass(frozen=True)
class Changes:
    """What a caller asks for. `log`, `items`, `users` and `titles` are files or tables."""

    log: Any = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    store: live.Location | None = None
    items: Any = None
    users: Any = None
    titles: Any = None
    forget_users: Sequence[str] = ()
    forget_items: Sequence[str] = ()


@dataclass(frozen=True)
class Updated:
    artifact: Artifact
    summary: list[str]  # what was done, to be told once the result is safe


def update(
    artifact: Artifact, changes: Changes, run: Run, epochs: int | None = None, max_drop: float | None = None
) -> Updated:
    """The models are changed in place, and the forgotten are erased from the store."""
    _check(changes, epochs, max_drop)
    before = artifact.dataset
    additions = Additions(before, artifact.reading, artifact.log_columns, run.callback)
    store_mark = _gather(additions, changes, artifact, run)
    forget = erasing.named(additions.dataset, changes.forget_users, changes.forget_items)
    erased = erasing.erase(additions.dataset, forget)
    artifact = replace(artifact, dataset=erased.dataset, store_mark=store_mark, version="")

    summary = [*additions.summary]
    is_new = artifact.dataset.events.sequence > before.events.sequence.max()
    new_users, new_items = (_new_ids(before, artifact.dataset, side) for side in ("user", "item"))
    if additions.summary:
        summary.append(f"New ids: {new_users:,} users and {new_items:,} items.")
    if is_new.any():
        fresh = split_of(artifact, artifact.dataset, np.where(is_new, VALIDATION, TRAIN))
        score = guard.check(artifact, fresh, before, max_drop, run.callback)
        fine_tune_all(
            artifact.models, artifact.dataset.events, run, epochs, new_share=float(is_new.mean()), fresh=fresh
        )
        artifact = _recorded(artifact, Update(int(is_new.sum()), new_users, new_items, score.targets, score.ndcg))
    elif artifact.dataset.catalogues != before.catalogues:
        fine_tune_all(artifact.models, artifact.dataset.events, run, new_share=0)

    if forget:
        erasing.erase_weights(artifact.models, erased)
        if changes.store and processes.rank() == 0:
            erasing.erase_from_store(changes.store, forget)
        artifact = replace(
            artifact, erased_ids={side: [*artifact.erased_ids.get(side, ()), *forget[side]] for side in forget}
        )
        summary += erased.summary
    if is_new.any() or forget or additions.changed_rows:
        artifact = replace(artifact, report=_outdated(artifact.report, int(is_new.sum())))
    if is_new.any() and artifact.report.get("results"):
        summary.append(artifact.report["updated"]["note"])
    return Updated(artifact, summary)


def _check(changes: Changes, epochs: int | None, max_drop: float | None) -> None:
    sources = changes.log, changes.store, changes.items, changes.users, changes.titles
    if all(source is None for source in sources) and not changes.forget_users and not changes.forget_items:
        raise EnsueError("There is nothing to update with. Give a log, a live --store, --items, --users or --forget.")
    if epochs is not None and epochs < 1:
        raise EnsueError("--epochs must be at least 1.")
    if max_drop is not None and not 0 <= max_drop <= 1:
        raise EnsueError(f"--max-drop is a share from 0 to 1, such as 0.2 for a fifth, not {max_drop}.")


def _gather(additions: Additions, changes: Changes, artifact: Artifact, run: Run) -> str | None:
    """Add all that the sources hold, and give the new mark in the store. Files win over the store's rows."""
    mark = artifact.store_mark
    if changes.log is not None:
        log = read_later(changes.log, changes.reading, artifact.reading, run.callback, artifact.dataset)
        additions.add_log(log, changes.log)
    if changes.store is not None:
        # A store grows while it is read, and all processes must see the same.
        log, stored = processes.read_by_first(partial(_read_store, changes.store, artifact))
        additions.add_live_events(log, live.store_name(changes.store))
        for side, changed in stored.rows.items():
            additions.add_live_rows(side, changed)
        mark = stored.mark
    if changes.items is not None:
        additions.add_table("item", changes.items)
    if changes.users is not None:
        additions.add_table("user", changes.users)
    if changes.titles is not None:
        additions.dataset = additions.dataset.titled(read_titles(changes.titles))
    return mark


def _read_store(location: live.Location, artifact: Artifact) -> tuple[Log, live.Changes]:
    with live.open_store(location, create=False) as store:
        return replace(store.log(artifact.dataset.feedback), clock=artifact.dataset.clock), store.changes(
            artifact.store_mark
        )


def _new_ids(before: Dataset, after: Dataset, side: Side) -> int:
    return sum(map(bool, after.ids(side).texts[len(before.ids(side)) :]))


def _recorded(artifact: Artifact, latest: Update) -> Artifact:
    return replace(artifact, updates=(*artifact.updates, latest)[-_UPDATES_REMEMBERED:])


def _outdated(report: dict[str, Any], added: int) -> dict[str, Any]:
    """The fit's report, with a key that says how far the model has moved on."""
    earlier = report.get("updated", {"updates": 0, "events": 0})
    note = "The model's test results are those of its fit, before any update. Evaluate it on later events for new ones."
    return report | {"updated": {"updates": earlier["updates"] + 1, "events": earlier["events"] + added, "note": note}}
