"""ensue fit"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ensue.cli import flags
from ensue.cli.reports import show_report
from ensue.cli.terminal import leading, progress_bars, say


@flags.with_flag_groups
def fit(
    logs: flags.Logs,
    out: Annotated[Path, Option(help="The model file to write.")] = Path("model.ensue"),
    model: flags.ModelName = "auto",
    sets: flags.Sets = None,
    titles: flags.Titles = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoints of an interrupted fit.")] = False,
    market: flags.Market = False,
    as_json: flags.Json = False,
    *,
    reading: flags.ReadingFlags,
    splitting: flags.SplitFlags,
    scoring: flags.ScoringFlags,
    running: flags.RunFlags,
) -> None:
    """Fit a model, test it beside simple baselines, and save it."""
    flags.check_output(out, [*logs, titles])
    settings = flags.parse_sets(sets)

    from ensue.models import find_model
    from ensue.recommender import workflows
    from ensue.recommender.options import Splitting, parse_options, read_noted, start_run
    from ensue.storage.model_file import save

    kind = find_model(model)
    kind.settings_type.parse(settings, kind.name)
    options, protocol = parse_options(reading.options() | splitting.options() | scoring.options(), Splitting)
    checkpoints = out.with_name(f"{out.name}.checkpoints")
    if not resume:
        _clear(checkpoints)
    elif not checkpoints.exists():
        say(f"There is no {checkpoints} to resume from, so the fit starts afresh.")
    with progress_bars() as watcher:
        run = start_run(running.seed, running.device, running.time_limit, watcher, checkpoints)
        saved = workflows.fit(read_noted(logs, options, watcher, titles), kind.name, settings, protocol, run, market)
    if leading():
        save(replace(saved, reading=options), out)
    _clear(checkpoints)
    show_report(saved.report, as_json)
    say(f"Saved {out}. Next: ensue recommend {out} --user {saved.corpus.users.texts[saved.corpus.events.user[-1]]}")


def _clear(checkpoints: Path) -> None:
    if leading():
        for file in checkpoints.glob("*.pt"):
            file.unlink()
        with suppress(OSError):
            checkpoints.rmdir()
