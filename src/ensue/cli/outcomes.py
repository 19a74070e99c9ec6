"""ensue outcomes"""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ensue.cli import flags
from ensue.cli.terminal import print_json, print_table
from ensue.data.clock import SECOND, parse_duration, to_iso
from ensue.progress import harmless, progress_bars

if TYPE_CHECKING:
    from ensue.evaluation.experiments import Estimate
    from ensue.workflows.outcomes import PlacementOutcome, VariantOutcome

_CLICK_HEADER = "clicks", "lists", "followed", "rate", "95% interval"
_GOALS = {"conversion": "with a target", "targets_per_user": "targets per user", "value_per_user": "value per user"}
_VERDICTS = {
    "better": "{} does better.",
    "worse": "{} does worse.",
    "mixed": "No winner: {} gains in one and loses in another.",
    None: "No winner so far: these differences could be chance.",
}


def outcomes(
    model: flags.ModelFile,
    store: Annotated[
        str | None, Option(metavar="FILE|URL", help="The server's live store. By default MODEL.db.")
    ] = None,
    window: Annotated[str, Option(help="How long after a list an event without a list_id counts for it.")] = "1d",
    json: flags.Json = False,
) -> None:
    """For each variant, its users' target events and their value, and the clicks on its lists."""
    duration = parse_duration(window, "--window")

    from ensue.storage.live import default_store, open_store
    from ensue.storage.model_file import load
    from ensue.workflows import outcomes as job

    feedback = load(model).dataset.feedback
    with open_store(store or default_store(model), create=False) as live, progress_bars() as callback:
        rows = job.outcomes(live, feedback, duration, callback)
    if json:
        print_json(job.as_json(rows, duration))
        return
    for number, (_, experiment) in enumerate(groupby(rows, lambda row: row.experiment)):
        if number:
            print()
        _print_experiment(list(experiment))


def _print_experiment(rows: list["VariantOutcome"]) -> None:
    first = min(row.first for row in rows)
    last = max(row.last for row in rows)
    name = f"Experiment {rows[0].experiment}" if rows[0].experiment else "Without variants"
    print(harmless(f"{name}, from {to_iso(first - first % SECOND)} to {to_iso(last - last % SECOND)}"))
    if with_users := [row for row in rows if row.users]:
        _print_goals(with_users)
        print()
    _print_clicks(rows)


def _print_goals(rows: list["VariantOutcome"]) -> None:
    header = ["variant", "users", *(_GOALS[goal] for goal in rows[0].goals)]
    print_table(header, map(_goal_cells, rows), numbers=header[1:])
    for row in rows:
        if row.comparison is not None:
            print(harmless(f"{row.variant} against main:"))
            for goal, gap in row.comparison.goals.items():
                print(f"  {_GOALS[goal]} {_in_words(gap, in_points=goal == 'conversion')}")
            print(harmless(_VERDICTS[row.comparison.verdict].format(row.variant)))


def _print_clicks(rows: list["VariantOutcome"]) -> None:
    cells = []
    for row in rows:
        cells.append(_click_cells(f"{row.variant}, no user" if row.users is None else row.variant, row))
        cells += [_click_cells(f"  {each.placement or '(no placement)'}", each) for each in row.placements]
    print_table(_CLICK_HEADER, cells, numbers=_CLICK_HEADER[1:])
    for row in rows:
        if row.comparison is not None:
            gap = row.comparison.clicks
            finding = {1: "It gets more clicks.", -1: "It gets fewer clicks.", 0: "This could be chance."}[gap.sign]
            print(harmless(f"{row.variant} against main: {_in_words(gap, in_points=True)}. {finding}"))
        for each in row.placements:
            if each.difference is not None:
                print(harmless(f"  {each.placement or '(no placement)'} {_in_words(each.difference, in_points=True)}"))


def _goal_cells(row: "VariantOutcome") -> list[str]:
    figures = (f"{value:.2%}" if goal == "conversion" else f"{value:,.3f}" for goal, value in row.goals.items())
    return [row.variant, f"{row.users:,}", *figures]


def _click_cells(who: str, row: "VariantOutcome | PlacementOutcome") -> list[str]:
    interval = f"{row.rate.low:.2%} to {row.rate.high:.2%}"
    return [who, f"{row.lists:,}", f"{row.followed:,}", f"{row.rate.value:.2%}", interval]


def _in_words(gap: "Estimate", in_points: bool) -> str:
    def number(value: float) -> str:
        return f"{100 * value:+.2f}" if in_points else f"{value:+,.3f}"

    interval = "no interval yet" if gap.low is None or gap.high is None else f"{number(gap.low)} to {number(gap.high)}"
    return f"{number(gap.value)}{' points' if in_points else ''} ({interval})"
