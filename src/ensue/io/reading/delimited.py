"""Delimited text, parsed by DuckDB. A way of quoting counts only if it explains the whole file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import duckdb

from ensue import limits
from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.layout import Layout, find_layout
from ensue.io.reading.table import Table, Wanted, made_up_names, shown, trimmed_text

SPARE_COLUMNS = 4  # room for padding after trailing separators
END_MARK = "ensue:end"  # a last row, which an unclosed quote would swallow with all the rows before it
PADDING = " \t\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}"
_MARKS = (*PADDING, *"\"'+", '\\"', "\\N")  # one character is found many times faster than two, so is sought first
_COMMENT = r"^#(?:[ \t].*)?$"


@dataclass
class _Copy:
    """The rows as UTF-8, with the title, header and comments emptied, so that lines keep their numbers."""

    path: Path
    label: str
    layout: Layout
    marks: set[str]  # those of _MARKS that occur
    commented: int = 0  # comments that were as wide as a row


def delimited_table(
    database: Database, head: str, rest: Iterable[str], label: str, given_names: Sequence[str], wanted: Wanted
) -> Table:
    layout = find_layout(head, given_names)
    if layout.width > limits.MAX_COLUMNS:
        raise EnsueError(f"{label} has more than {limits.MAX_COLUMNS:,} columns, which is the limit. Export fewer.")
    body = "\n" * layout.start + "".join(head.split("\n", layout.start)[layout.start :])
    copy = _tidy_copy(database, chain([body], rest), label, layout)
    names = layout.header or made_up_names(layout.width)
    kept = [index for index, name in enumerate(names) if not layout.header or wanted(index, name)]
    faults = []
    for escape in _escapes(copy):
        try:
            relation = _parsed(database, copy, escape, kept)
            break
        except EnsueError as fault:
            faults.append(fault)
    else:
        raise faults[0]
    copy.path.unlink()
    notes: tuple[str, ...] = ()
    if faults and not escape:
        notes = (f"The quotation marks in {label} do not enclose cells, so they were read as part of the text.",)
    skipped = {"commented out": copy.commented, "incomplete line above the table": layout.doubtful}
    types = ["VARCHAR"] * layout.width
    table = Table(relation, label, names, types, bool(layout.header), skipped=skipped, notes=notes)
    return replace(table, trimmed=True, marks=frozenset(copy.marks))


def _escapes(copy: _Copy) -> list[str]:
    """What may stand before a quotation mark in a quoted cell, likeliest first; "" if nothing is quoted."""
    if '"' not in copy.marks:
        return [""]
    escapes = ['"']
    if '\\"' in copy.marks:  # as Spark and R write it
        escapes.append("\\")
    if copy.layout.may_be_unquoted:
        escapes.append("")
    return escapes


def _tidy_copy(database: Database, blocks: Iterable[str], label: str, layout: Layout) -> _Copy:
    copy = _Copy(database.new_file(), label, layout, set())
    separator = re.escape(layout.separator)
    quoted_or_comment = re.compile(rf'((?:^|{separator}) *"(?:[^"]|"")*+")|({_COMMENT})', re.MULTILINE)
    with copy.path.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            if len(block) - block.rfind("\n") > limits.MAX_ROW_BYTES:
                raise _too_long(label)
            # A lone column holds ids, whatever they start with.
            if "#" in block and layout.width > 1 and re.search(_COMMENT, block, re.MULTILINE):
                comments = (comment[2:] for _, comment in quoted_or_comment.findall(block) if comment)
                copy.commented += sum(comment.count(layout.separator) >= layout.width - 1 for comment in comments)
                block = quoted_or_comment.sub(r"\1", block)
            if layout.separator == " ":
                block = re.sub(r'("[^"]*")|^ +| +$|( ) +', r"\1\2", block, flags=re.MULTILINE)
            elif '"' in block and ' "' in block:  # padding before an opening quote would put the quote in the cell
                block = re.sub(rf'("[^"]*")|(^|{separator}) +(?=")', r"\1\2", block, flags=re.MULTILINE)
            copy.marks.update(mark for mark in _MARKS if mark[0] in block and mark in block)
            file.write(block)
        file.write(f"\n{END_MARK}{layout.separator * (layout.width - 1)}\n")
    return copy


def _too_long(place: str) -> EnsueError:
    return EnsueError(
        f"{place}: a row, a cell or a run of blank lines is longer than {limits.MAX_ROW_BYTES:,} bytes, the limit. "
        "Leave out the long column, or close any open quotation mark."
    )


def _malformed(place: str, problem: str, layout: Layout) -> EnsueError:
    if layout.ragged:
        return EnsueError(
            f"{place}: the rows differ in length, as where each user has one row that lists their items. "
            "Write a row for each event instead: user, item and, if there is one, the time."
        )
    return EnsueError(
        f"{place}: {problem}. Put a cell that holds {shown(layout.separator)} or a quotation mark in quotes, "
        "and double the quotation marks inside it."
    )


def _parsed(database: Database, copy: _Copy, escape: str, kept: list[int]) -> str:
    """A relation of the trimmed cells, NULL where blank and in the columns that are not `kept`."""
    layout, label = copy.layout, copy.label
    try:
        try:  # rows that are all as wide as the table are read much faster
            stored = database.stored(_query(copy, escape, kept, 0), copy.path.stat().st_size)
        except duckdb.InvalidInputException:
            stored = database.stored(_query(copy, escape, kept, SPARE_COLUMNS), copy.path.stat().st_size)
    except duckdb.InvalidInputException as error:
        line = re.search(r"Line: (\d+)", str(error))
        place = f"{label}, near line {line[1]}" if line else label
        if "line size" in str(error):
            raise _too_long(place) from None
        raise _malformed(place, "a row has an unmatched quotation mark or too many cells", layout) from None
    (count,) = database.first(f"SELECT count(*) FROM {stored}")
    flawed = database.first(f"SELECT line, surplus, swallowed FROM {stored} WHERE surplus IS NOT NULL OR swallowed")
    line, surplus, swallowed = flawed or (max(count, 1), None, True)
    if swallowed:
        raise _malformed(f"{label}, data row {line}", "an unmatched quotation mark swallows the rows after it", layout)
    if (line, surplus) != (count, END_MARK):
        problem = f"{shown(surplus)} lies beyond the table's {layout.width} columns"
        raise _malformed(f"{label}, data row {line}", problem, layout)
    cells = (f"c{index}" if index in kept else f"CAST(NULL AS VARCHAR) AS c{index}" for index in range(layout.width))
    return database.create("VIEW", f"SELECT {', '.join(cells)}, line FROM {stored} WHERE line < {count}")


def _query(copy: _Copy, escape: str, kept: list[int], spare: int) -> str:
    """The `kept` cells of each row, any `surplus` cell (or the end mark), and whether it has `swallowed` other rows."""
    layout = copy.layout
    raw = [f"raw{index}" for index in range(layout.width + spare)]
    padding = "".join(character for character in PADDING if character in copy.marks)
    cells = [trimmed_text(column, padding) if padding else column for column in raw]
    if "\\N" in copy.marks:
        cells = [f"nullif({cell}, '\\N')" for cell in cells]
    types = ", ".join(f"{column}: 'VARCHAR'" for column in raw)
    quote = '"' if escape else ""
    # DuckDB cannot pad short rows in parallel if a cell may hold a line end.
    source = (
        f"read_csv({literal(copy.path)}, columns = {{{types}}}, delim = {literal(layout.separator)}, "
        f"quote = '{quote}', escape = '{escape}', parallel = {not (quote and spare)}, null_padding = {spare > 0}, "
        f"header = false, auto_detect = false, new_line = '\\n', max_line_size = {limits.MAX_ROW_BYTES})"
    )
    is_row = f"coalesce({', '.join(cells)}) IS NOT NULL"
    if layout.width > 1:  # a lone cell such as #end or a code fence is no row
        is_row += f" AND (coalesce({', '.join(cells[1:])}) IS NOT NULL OR NOT regexp_matches({cells[0]}, '^(#|```)'))"
    if layout.header and layout.width > 1:  # files joined end to end repeat it
        same = (f"coalesce({cell}, '') = {literal(name)}" for cell, name in zip(cells, layout.header, strict=False))
        is_row += f" AND NOT ({' AND '.join(same)})"
        is_row = f"CASE WHEN {cells[1]} <> {literal(layout.header[1])} THEN true ELSE {is_row} END"  # a shortcut
    swallowed = "false"
    if quote:
        own = raw[: layout.width]
        text = f"concat({f', {literal(layout.separator)}, '.join(own)})"
        several = " OR ".join(f"contains({column}, chr(10))" for column in own)
        swallowed = f"CASE WHEN {several} THEN regexp_matches({text}, {literal(layout.several_rows)}) ELSE false END"
    surplus = (
        f"CASE WHEN raw0 = '{END_MARK}' THEN raw0 ELSE coalesce({', '.join([*cells[layout.width :], 'NULL'])}) END"
    )
    selected = [*(f"{cells[index]} AS c{index}" for index in kept), f"{surplus} AS surplus"]
    return f"SELECT {', '.join(selected)}, {swallowed} AS swallowed FROM {source} WHERE {is_row}"
