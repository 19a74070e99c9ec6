"""ensue outcomes"""

from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ensue.cli import flags
from ensue.cli.terminal import print_json, print_table
from ensue.data.clock import SECOND, parse_duration, to_iso
from ensue.progress import harmless, progress_bars

if TYPE_CHECKING:
    from ensue.workflows.outcomes import VariantOutcome

_HEADER = "variant", "users", "lists", "followed", "rate", "95% interval"


def outcomes(
    model: flags.ModelFile,
    store: Annotated[
        str | None, Option(metavar="FILE|URL", help="The server's live store. By default MODEL.db.")
    ] = None,
    window: Annotated[str, Option(help="How long after a list an event without a list_id counts for it.")] = "1d",
    json: flags.Json = False,
) -> None:
    """For each variant, the lists served and the share that a target event followed."""
    duration = parse_duration(window, "--window")

    from ensue.storage.live import default_store, open_store
    from ensue.storage.model_file import load
    from ensue.workflows import outcomes as job

    feedback = load(model).dataset.feedback
    with open_store(store or default_store(model), create=False) as live, progress_bars() as callback:
        rows = job.outcomes(live, feedback, duration, callback)
    if json:
        print_json({"window_seconds": duration / SECOND, "variants": [_as_json(row) for row in rows]})
        return
    for number, (_, experiment) in enumerate(groupby(rows, lambda row: row.experiment)):
        if number:
            print()
        _print_experiment(list(experiment))


def _as_json(row: "VariantOutcome") -> dict[str, Any]:
    return asdict(row) | {"first": to_iso(row.first), "last": to_iso(row.last), "significant": row.significant}


def _print_experiment(rows: list["VariantOutcome"]) -> None:
    first, last = min(row.first for row in rows), max(row.last for row in rows)
    name = f"Experiment {rows[0].experiment}" if rows[0].experiment else "Without variants"
    print(harmless(f"{name}, from {to_iso(first - first % SECOND)} to {to_iso(last - last % SECOND)}"))
    print_table(_HEADER, map(_cells, rows), numbers=_HEADER[1:])
    for row in rows:
        if (gap := row.difference) is None:
            continue
        verdict = "This could be chance."
        if row.significant:
            verdict = f"{row.variant} does {'better' if gap.value > 0 else 'worse'}."
        points = f"{100 * gap.value:+.2f} points ({100 * gap.low:+.2f} to {100 * gap.high:+.2f})"
        print(harmless(f"{row.variant} against main: {points}. {verdict}"))


def _cells(row: "VariantOutcome") -> list[str]:
    who = [f"{row.variant}, no user", ""] if row.users is None else [row.variant, f"{row.users:,}"]
    interval = f"{row.rate.low:.2%} to {row.rate.high:.2%}"
    return [*who, f"{row.lists:,}", f"{row.followed:,}", f"{row.rate.value:.2%}", interval]
