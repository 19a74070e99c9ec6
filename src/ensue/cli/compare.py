"""ensue compare"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ensue.cli import flags
from ensue.cli.extras import needing_extra
from ensue.cli.reading_flags import ReadingFlags
from ensue.cli.reports import show_report
from ensue.errors import EnsueError
from ensue.progress import leading, progress_bars, say


@flags.with_flag_groups
def compare(
    logs: flags.Logs,
    models: Annotated[
        str | None, Option(metavar="A,B,C", help="By default the baselines, transitions, sasrec and auto.")
    ] = None,
    sets: Annotated[
        list[str] | None, Option("--set", metavar="MODEL.KEY=VALUE", help="A setting; VALUE,VALUE runs each.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write one self-contained page.")] = None,
    titles: flags.Titles = None,
    market: flags.Market = False,
    as_json: flags.Json = False,
    *,
    reading: ReadingFlags,
    splitting: flags.SplitFlags,
    scoring: flags.ScoringFlags,
    running: flags.RunFlags,
) -> None:
    """Test several models on one split."""
    if report:
        flags.check_output(report, [*logs, titles])
        with needing_extra("report"):
            from ensue.report import write_report

    from ensue.jobs import workflows
    from ensue.jobs.options import Splitting, parse_options, start_run
    from ensue.jobs.reading import read_noted

    options, protocol = parse_options(reading.options() | splitting.options() | scoring.options(), Splitting)
    names = [name for name in (models or "").split(",") if name.strip()]
    runs = workflows.variants(names, _by_model(flags.parse_sets(sets)), protocol)
    with progress_bars() as watcher:
        run = start_run(running.seed, running.device, running.time_limit, watcher)
        log = read_noted(logs, options, watcher, titles)
        outcome = workflows.compare(log, runs, protocol, run, market)
    show_report(outcome.to_json(), as_json)
    if report and leading():
        write_report(outcome, log, ", ".join(Path(each).name for each in logs), report)
        say(f"Wrote {report}.")


def _by_model(pairs: dict[str, str]) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for path, value in pairs.items():
        model, _, key = path.partition(".")
        if not key:
            raise EnsueError(f"In a comparison, --set names the model too: --set sasrec.{path}={value}.")
        settings.setdefault(model.lower(), {})[key] = (
            [each.strip() for each in value.split(",")] if "," in value else value
        )
    return settings
