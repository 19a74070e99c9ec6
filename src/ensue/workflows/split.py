"""A split as files, for another library to fit and answer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensue.callback import Callback
from ensue.data.clock import SECOND
from ensue.data.events import SIDES, Events
from ensue.data.task import ACTOR, QUANTITY, TYPE, VALUE
from ensue.errors import EnsueError, mention
from ensue.evaluation.phases import PHASES
from ensue.evaluation.splits import TEST, Split
from ensue.evaluation.targets import targets_of
from ensue.io import buckets
from ensue.io.atomic import replacing
from ensue.io.frames import Columns
from ensue.io.locations import Location, joined
from ensue.io.writing import write_csv
from ensue.storage.outputs import check_output

_QUERIES = "queries.csv"
_NEGATIVES = "negatives.csv"
_FILES = (*(f"{name}.csv" for name in PHASES), _QUERIES, _NEGATIVES)
_QUERY_HEADER = b"query,user,time\n"
_CHUNK_ROWS = 100_000
_MICROSECOND = 1000


def check_folder(folder: Location, inputs: Sequence[str]) -> None:
    """An earlier split may be replaced. Any other train.csv or test.csv is the user's own."""
    queries = joined(folder, _QUERIES)
    start = b""
    if isinstance(queries, str):
        if (entry := buckets.find(queries)) and entry.size:
            start = buckets.first_bytes(queries, len(_QUERY_HEADER))
    elif queries.parent.is_dir():
        with suppress(OSError), queries.open("rb") as file:
            start = file.read(len(_QUERY_HEADER))
    else:
        return
    for name in _FILES:
        check_output(joined(folder, name), inputs, "result" if start == _QUERY_HEADER else "log")


def write_split(split: Split, folder: Location) -> dict[str, int]:
    """Gives the rows of each file by its path. None takes an earlier file's place until all are written."""
    if not split.target_counts[TEST]:
        raise EnsueError(f"There are no test events to write. Use a longer log, or another {mention('--split')}.")
    queries = _queries(split)
    files = {f"{name}.csv": (split.counts[phase], _phase(split, phase)) for phase, name in enumerate(PHASES)}
    files[_QUERIES] = len(queries["query"]), iter([queries])
    if negatives := split.events.negatives:
        files[_NEGATIVES] = len(negatives), iter([_columns(split, negatives, _time_unit(negatives.time))])
    try:
        if isinstance(folder, Path):
            folder.mkdir(exist_ok=True)
    except OSError as error:
        raise EnsueError(f"Cannot make the folder {folder}: {error.strerror}. Give another --out.") from None
    with ExitStack() as stack:
        for name, (_, chunks) in files.items():
            with stack.enter_context(replacing(joined(folder, name))).open("w", encoding="utf-8", newline="") as file:
                write_csv(chunks, file)
    if not negatives:
        _remove(joined(folder, _NEGATIVES))  # an earlier split's
    return {str(joined(folder, name)): rows for name, (rows, _) in files.items()}


def _remove(file: Location) -> None:
    if isinstance(file, Path):
        file.unlink(missing_ok=True)
    elif buckets.find(file):
        buckets.remove(file)


def note_tied_queries(split: Split, callback: Callback) -> None:
    """A query is only a time, so it cannot hold the earlier rows of its own instant, which the models see."""
    if not split.is_by_time:
        return
    past = targets_of(split, TEST).past
    before_the_instant = replace(past, sequence=np.zeros_like(past.sequence))
    if count := int((past.lengths > before_the_instant.lengths).sum()):
        callback.note(
            f"Queries that follow an event of their user at the same instant: {count:,}. Ensue's models see that "
            f"event, and a list for the query's time cannot. For an even match, give {mention('--ties', 'together')}."
        )


def _phase(split: Split, phase: int) -> Iterator[Columns]:
    positions = np.flatnonzero(split.phase == phase)
    unit = _time_unit(split.events.time)
    for rows in np.array_split(positions, 1 + len(positions) // _CHUNK_ROWS):
        columns = _columns(split, split.events.take(rows), unit)
        if split.feedback.selective or split.feedback.reciprocal:
            columns["is_target"] = split.is_target[rows].astype(np.int8)
        yield columns


def _columns(split: Split, events: Events, unit: str) -> Columns:
    columns: Columns = {
        "user": split.users.decode(events.user),
        "item": split.items.decode(events.item),
        "time": _spelt(events.time, unit, split.clock),
    }
    if TYPE in events.fields:
        columns[TYPE] = np.array(split.feedback.type_names)[events.fields[TYPE]]
    numbers = (VALUE, QUANTITY) if split.events.negatives else (VALUE,)  # quantities tell a partial return
    for name in numbers:
        if (values := events.fields.get(name)) is not None:
            columns[name] = np.where(np.isnan(values), "", values.astype(str))
    if ACTOR in events.fields:
        columns[ACTOR] = np.array(SIDES)[events.fields[ACTOR]]
    return columns


def _queries(split: Split) -> Columns:
    """A query's time is the last instant that its list may know, as in `recommend --queries`."""
    past = targets_of(split, TEST).past
    times = past.time
    if split.is_by_time:  # earlier test events are history there, but the target itself is not
        times = times - (_MICROSECOND if split.clock else SECOND)
    spelt = _spelt(times, _time_unit(times), split.clock)
    return {"query": np.arange(len(past)), "user": split.users.decode(past.user), "time": spelt}


def _time_unit(times: np.ndarray) -> str:
    """The coarsest unit that loses nothing."""
    lengths = {"s": SECOND, "us": _MICROSECOND, "ns": 1}
    return next(unit for unit, length in lengths.items() if not (times % length).any())


def _spelt(times: np.ndarray, unit: str, clock: bool) -> np.ndarray:
    if not clock:
        return times // SECOND
    return np.datetime_as_string(times.astype("datetime64[ns]").astype(f"datetime64[{unit}]"), timezone="UTC")
