"""Comparing models from Python."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ensue.api.notes import watching
from ensue.api.tables import results_table
from ensue.io.frames import table_kind
from ensue.jobs import workflows
from ensue.jobs.options import Splitting, parse_options, start_run
from ensue.jobs.reading import read_noted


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
    with watching(verbose) as watcher:
        run = start_run(seed, device, time_limit, watcher)
        outcome = workflows.compare(read_noted(log, reading, watcher), runs, protocol, run)
    return results_table(outcome, table_kind(log))
