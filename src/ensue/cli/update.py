"""ensue update"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ensue.cli import flags
from ensue.cli.reading_flags import ReadingFlags
from ensue.errors import EnsueError
from ensue.progress import leading, progress_bars, say


@flags.with_flag_groups
def update(
    model: flags.ModelFile,
    logs: Annotated[list[str] | None, Argument(metavar="[LOG...]", help="New events: logs, or a live store.")] = None,
    store: Annotated[Path | None, Option(help="A server's live store. By default MODEL.db, if it exists.")] = None,
    forget: Annotated[list[str] | None, Option(metavar="USER", help="Erase a user; repeat for more.")] = None,
    forget_item: Annotated[list[str] | None, Option(metavar="ITEM", help="Erase an item; repeat for more.")] = None,
    epochs: Annotated[int | None, Option(help="By default a fraction of the fit's.")] = None,
    out: Annotated[Path | None, Option(help="Write here and leave MODEL as it is.")] = None,
    titles: flags.Titles = None,
    *,
    reading: ReadingFlags,
    running: flags.RunFlags,
) -> None:
    """Add events, users and items to a saved model, or erase people from it."""
    flags.check_output(out or model, [*(logs or ()), store, titles])

    from ensue.io.reading import read_titles
    from ensue.jobs import update as updating
    from ensue.jobs.options import parse_options, start_run
    from ensue.jobs.reading import Reading, read_later
    from ensue.storage.live import default_store, is_store
    from ensue.storage.model_file import load, save

    files = list(logs or ())
    if store is None:
        store = next((each for each in [*map(Path, files), default_store(model)] if is_store(each)), None)
        if out and store and str(store) not in files and (forget or forget_item):
            raise EnsueError(f"This would erase from {store}, which MODEL uses. To do so, add --store {store}.")
    files = [each for each in files if Path(each) != store]
    options, _ = parse_options(reading.options(), Reading)
    with progress_bars() as watcher:
        run = start_run(running.seed, running.device, running.time_limit, watcher)
        stamp = _stamp(model)
        saved = load(model, run.device, mapped=False)
        new = [read_later(files, options, saved.reading, watcher)] if files else []
        erase = updating.to_forget(saved, forget or (), forget_item or ())
        saved = updating.update(saved, new, store, erase, run, epochs, read_titles(titles) if titles else None)
    if leading():
        # Saving over another update's work would undo it, and could bring back someone whom it erased.
        if out is None and _stamp(model) != stamp:
            raise EnsueError(f"{model} was replaced while this update ran, and is left as it is. Run the update again.")
        save(saved, out or model)
    say(f"Saved {out or model}.")


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
