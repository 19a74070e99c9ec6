"""ensue evaluate"""

from ensue.cli import flags
from ensue.cli.reading_flags import ReadingFlags
from ensue.cli.reports import show_report
from ensue.progress import progress_bars


@flags.with_flag_groups
def evaluate(
    model: flags.ModelFile,
    logs: flags.Logs,
    device: flags.Device = "auto",
    as_json: flags.Json = False,
    *,
    reading: ReadingFlags,
    scoring: flags.ScoringFlags,
) -> None:
    """Test a saved model against events that came after it."""
    from ensue.jobs import evaluate as job
    from ensue.jobs.options import Scoring, parse_options, start_run
    from ensue.jobs.reading import read_later
    from ensue.storage.model_file import load

    options, protocol = parse_options(reading.options() | scoring.options(), Scoring)
    with progress_bars() as watcher:
        run = start_run(0, device, None, watcher)
        saved = load(model, run.device)
        later = read_later(logs, options, saved.reading, watcher, saved.corpus)
        outcome = job.evaluate(saved, later, protocol, run)
    show_report(outcome.to_json(), as_json)
