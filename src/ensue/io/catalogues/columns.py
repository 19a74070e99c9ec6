"""From cells to typed columns. Files, frames and live rows all come through here."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ensue.callback import Callback
from ensue.data.catalogue import AVAILABLE_FROM, AVAILABLE_UNTIL, BLANKS, NO_TIME, Catalogue, Column, Kind, object_array
from ensue.data.clock import to_iso
from ensue.errors import EnsueError
from ensue.io.catalogues.cells import NO_VALUE, Cell, Cells, Place, tags_of, text_of, vector_of
from ensue.io.catalogues.kinds import guess_kind, is_code_name, label_kind, tag_separator
from ensue.io.catalogues.labels import labels_of, with_one_spelling
from ensue.io.catalogues.naming import AVAILABILITY
from ensue.io.catalogues.numbers import decimal_mark, number_readings
from ensue.io.reading import ReadOptions
from ensue.io.reading.table import shown

MAX_VECTOR_WIDTH = 8192
_PLAIN_ISO = re.compile(r"((?:19|20)\d\d-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?)?)(?:Z|\+00(?::00)?)?", re.ASCII)
_FAR_FUTURE = re.compile(r"(219\d|2[2-9]\d\d|[3-9]\d{3})-\d\d-\d\d.*|infinity")  # how exports say "no end"
_FAR_PAST = re.compile(r"(0\d{3}|1[0-8]\d\d)-\d\d-\d\d.*|-infinity")


def _vectors(cells: Cells, width: int | None) -> np.ndarray:
    vectors = cells.converted(vector_of, (), "is not a list of finite numbers. Correct it, or leave it blank")
    lengths = Counter(len(vector) for vector in vectors if len(vector))
    width = width or max(lengths, key=lengths.__getitem__, default=1)
    if width > MAX_VECTOR_WIDTH:
        row = next(row for row, vector in enumerate(vectors) if len(vector) == width)
        raise cells.refusal(row, f"has {width:,} numbers; the limit is {MAX_VECTOR_WIDTH:,}. Use shorter vectors")
    matrix = np.full((len(vectors), width), np.nan, dtype=np.float32)
    for row, vector in enumerate(vectors):
        if len(vector) == width:
            matrix[row] = vector
        elif len(vector):
            problem = f"has length {len(vector)}, but the other vectors have length {width}"
            raise cells.refusal(row, f"{problem}. Give them all one length, or leave it blank")
    return matrix


def _numbers(cells: Cells) -> np.ndarray:
    def read(cell: Cell) -> dict[str, float]:
        if (values := number_readings(cell)) or str(cell) in NO_VALUE:
            return values
        raise ValueError(cell)

    mark = decimal_mark(cells.values.tolist()) or cells.decimal
    numbers = np.full(len(cells.values), np.nan)
    for row, values in enumerate(cells.converted(read, {}, "is not a number. Correct it, or leave it blank")):
        if mark is None and len(set(values.values())) > 1:
            raise cells.refusal(
                row, f"may be {values['.']:g} or {values[',']:g}. Give --decimal . or --decimal , to say"
            )
        numbers[row] = values.get(mark or ".", max(values.values(), default=np.nan))
    return numbers


def _time_of(cell: Cell, reading: ReadOptions, is_bound: bool) -> int:
    if not isinstance(cell, str):
        raise ValueError(cell)
    if cell in NO_VALUE:
        return NO_TIME
    if plain_iso := _PLAIN_ISO.fullmatch(cell):  # many times quicker than the general parser
        return np.datetime64(plain_iso[1], "ns").item()
    if is_bound and _FAR_FUTURE.fullmatch(cell):
        return reading.parse_time("2189-12-31")
    if is_bound and _FAR_PAST.fullmatch(cell):
        return NO_TIME
    return reading.parse_time(cell)


def _times(cells: Cells, reading: ReadOptions) -> np.ndarray:
    """Dates such as 03/05/2024 are read in the log's order, or in the only order that suits the whole column."""

    def read(options: ReadOptions) -> np.ndarray:
        time_of = partial(_time_of, reading=options, is_bound=cells.name in AVAILABILITY)
        problem = "is not a clear time in the years 1900 to 2189. Write it as 2024-03-05 or 2024-03-05T10:00:00Z"
        return np.array(cells.converted(time_of, NO_TIME, problem), dtype=np.int64)

    try:
        return read(reading)
    except EnsueError:
        candidates = []
        for order in ("day-first", "month-first"):
            with suppress(EnsueError):
                candidates.append(read(replace(reading, time_format=order)))
        if len(candidates) != 1:
            raise
        return candidates[0]


def _column(cells: Cells, kind: Kind, reading: ReadOptions, earlier: Column | None = None) -> Column:
    if kind == "vector":
        return Column(kind, _vectors(cells, earlier.values.shape[1] if earlier else None))
    if kind == "time":
        return Column(kind, _times(cells, reading))
    if kind == "number":
        return Column(kind, _numbers(cells))
    read = text_of
    if kind == "tags":
        has_commas = earlier is not None and any("," in tag for tag in labels_of(earlier))
        read = partial(tags_of, separator=r"\|" if has_commas else tag_separator(cells.values.tolist()))  # type: ignore[assignment]
    return Column(kind, object_array(cells.converted(read, BLANKS[kind], "is nested too deeply. Give a flat list")))


def typed_column(cells: Cells, like: Catalogue, title: str | None, reading: ReadOptions, callback: Callback) -> Column:
    """The cells with the kind that their column has in `like`, or else with a guessed one."""
    column = _of_its_kind(cells, like, title, reading, callback)
    if column.kind in ("category", "tags") and not is_code_name(cells.name):
        return with_one_spelling(cells.name, column, like.columns.get(cells.name), callback)
    return column


def _of_its_kind(cells: Cells, like: Catalogue, title: str | None, reading: ReadOptions, callback: Callback) -> Column:
    if cells.name in AVAILABILITY:
        return _column(cells, "time", reading)
    if cells.name == title:
        return _column(cells, "text", reading)
    earlier = like.columns.get(cells.name)
    if earlier is not None and (cells.name in like.features or earlier.filled().any()):
        return _column(cells, earlier.kind, reading, earlier)
    kind = guess_kind(cells.name, cells.values)
    try:
        return _column(cells, kind, reading)
    except EnsueError as error:
        if kind not in ("number", "time"):
            raise
        instead = label_kind(cells.name, cells.values)
        callback.note(f"{error} Until then the column is read as {instead}, not as {kind}s.")
        return _column(cells, instead, reading)


def check_availability(catalogue: Catalogue, like: Catalogue, place: Place) -> None:
    """Refuses an end before its start. Where the rows give only one of the two, the other is that of `like`."""
    bounds = []
    for name in AVAILABILITY:
        if name in catalogue.columns:
            bounds.append(catalogue.columns[name].values)
        elif name in like.columns:
            bounds.append(like.columns[name].take(like.ids.encode(catalogue.ids.texts)).values)
        else:
            return
    start, end = bounds
    backwards = np.flatnonzero((end != NO_TIME) & (end < start))
    if len(backwards):
        row = int(backwards[0])
        raise EnsueError(
            f"{place(row)}: {AVAILABLE_UNTIL} ({to_iso(end[row])}) is before {AVAILABLE_FROM} ({to_iso(start[row])}) "
            f"for {shown(catalogue.ids.texts[row])}. Correct one of them, or leave it blank."
        )
