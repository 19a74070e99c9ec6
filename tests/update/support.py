"""40 users who each step 12 times from item i to item i + 1, among 30 items, and ways to update their model."""

from pathlib import Path

from ensue.data.clock import SECOND
from ensue.storage.live import LiveEvent, open_store
from ensue.storage.model_file import load
from tests.commands import chain, ensue, write_csv

ROWS = chain()
LATER = ROWS[-1][2] + 60


def added(model, *words):
    before = len(load(model).dataset.events)
    ensue("update", model, *words)
    return len(load(model).dataset.events) - before


def stored(path, *events):
    with open_store(path) as store:
        store.append([LiveEvent(user, item, time * SECOND, *rest) for user, item, time, *rest in events])
    return path


def later_log(steps=range(1, 4), stride=1, suffix=""):
    """Everyone goes on from their last item, `stride` items at a time."""
    last = {user: int(item[1:]) for user, item, _ in ROWS}
    rows = [
        (user, f"i{(item + step * stride) % 30}{suffix}", LATER + step) for user, item in last.items() for step in steps
    ]
    return write_csv(Path("later.csv"), rows)


def files_with(text):
    """The files in and below the present folder that hold the text, but for the test's own logs."""
    files = (path for path in Path().rglob("*") if path.is_file() and path.suffix != ".csv")
    return [path for path in files if text.encode() in path.read_bytes()]
