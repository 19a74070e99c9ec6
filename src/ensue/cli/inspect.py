"""ensue inspect"""

from typing import Any

from ensue.cli.flags import Json, Logs, with_flag_groups
from ensue.cli.reading_flags import ReadingFlags
from ensue.cli.terminal import print_json, print_table


@with_flag_groups
def inspect(logs: Logs, as_json: Json = False, *, reading: ReadingFlags) -> None:
    """Show what a log holds and what was skipped."""
    from ensue.diagnostics.summary import summarise
    from ensue.io.reading import ReadOptions, read_log

    summary = summarise(read_log(logs, ReadOptions(**reading.options())))
    if as_json:
        print_json(summary)
    else:
        print_table(["", ""], _rows(summary))


def _rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in summary["skipped_by_cause"].items())
    lengths, rules = summary["history_length"], summary["rules"]
    by_skip = [sum(rule["count"] for rule in rules if rule["skip"] == skip) for skip in range(3)]
    sample = f", in a sample of {summary['rules_users']:,} users" if summary["rules_sampled"] else ""
    return [
        *((name, f"{summary[name]:,}") for name in ("events", "users", "items")),
        (
            "period",
            f"{summary['first']} to {summary['last']}" if summary["first"] else "no clock: the order of the rows",
        ),
        ("columns", ", ".join(f"{role} = {name}" for role, name in summary["columns"].items())),
        ("skipped rows", causes or "none"),
        ("ties", f"{summary['tied_share']:.1%} of events share an instant with another of that user's"),
        ("repeats", f"{summary['repeat_share']:.1%} of events repeat an item of that user's"),
        (
            "events per user",
            f"median {lengths['median']:,}, 90% at most {lengths['p90']:,}, longest {lengths['max']:,}",
        ),
        ("sequential intensity", f"{summary['sequential_intensity']:.4f} strong rules per user{sample}"),
        ("rules", f"{by_skip[0]:,} to the next item, {by_skip[1]:,} skipping one, {by_skip[2]:,} skipping two"),
    ]
