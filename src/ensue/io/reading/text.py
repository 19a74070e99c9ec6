"""Delimited text and JSON, as tables of text columns."""

import re
from pathlib import Path

import duckdb
from charset_normalizer import from_bytes

from ensue.errors import EnsueError
from ensue.io.database import Database, first_line, literal
from ensue.io.reading.layout import SAMPLE_LINES, Layout, find_layout
from ensue.io.reading.table import Table, made_up_names, numbered, shown, trimmed_text

SPARE_COLUMNS = 4  # room for trailing separators
MAX_JSON_KEYS = 1000
END_MARK = "ensue:end"  # a last row, which an unclosed quote would swallow with all the rows before it
PADDING = " \t\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}"


def decode(content: bytes, label: str) -> str:
    """UTF-8, UTF-16 or Windows-1252 as text, with plain line ends."""
    # Ids are not prose, so the library is given next to nothing to judge as language: valid UTF-8 stays UTF-8.
    match = from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100.0,
        preemptive_behaviour=False,
    ).best()  # fmt: skip
    if match is None:
        raise EnsueError(f"{label} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def text_table(database: Database, text: str, label: str, given_names: list[str]) -> Table:
    if not re.search(r"[^\s,;|]", text):
        raise EnsueError(f"{label} is empty. Check the export that made it.")
    if "\0" in text:
        raise EnsueError(f"{label} holds NUL bytes, so it is not plain text. Save it as CSV in UTF-8, or as Parquet.")
    if start := re.match(r'(?:\s|(?:#|//|```).*\n)*+(?=(\[)\s*[{\]]|\{\s*["}])', text):
        return _json_table(database, text[start.end() :], label, array=bool(start[1]))
    return _delimited_table(database, text, label, given_names)


def _scratch_file(database: Database, text: str) -> Path:
    path = database.folder / "text"
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, len(text), 1 << 24):
            file.write(text[start : start + (1 << 24)])
    return path


def _json_table(database: Database, text: str, label: str, array: bool) -> Table:
    text = re.sub(r"\n(#|//|```).*", "\n", text)
    # In quotes, a number with decimals keeps its spelling; DuckDB does that by itself only for integers.
    path = _scratch_file(database, re.sub(r'"(?<=\w")(: ?)(-?\d+[.eE][-+\deE]+)', r'"\1"\2"', text))
    form = "array" if array else "unstructured"
    try:
        objects = database.create("TABLE", f"SELECT json FROM read_json_objects({literal(path)}, format = '{form}')")
    except duckdb.Error as error:
        reason = first_line(error).replace(f' in file "{path}"', "")
        raise EnsueError(f"{label} is not valid JSON ({reason}). Write one complete object on each line.") from None
    shapes = database.rows(
        f"SELECT json_keys(json) AS keys FROM {objects} GROUP BY keys ORDER BY min(rowid) LIMIT {MAX_JSON_KEYS}"
    )
    names = list(dict.fromkeys(key for (keys,) in shapes for key in keys or ()))[:MAX_JSON_KEYS]
    if not names:
        raise EnsueError(f"{label} has no rows. It needs an object for each, with named fields.")
    pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1").replace("\0", "")) for name in names)
    columns = ", ".join(f"cells[{index + 1}] AS c{index}" for index in range(len(names)))
    query = f"SELECT {columns} FROM (SELECT json_extract_string(json, [{pointers}]) AS cells FROM {objects})"
    relation, types = numbered(database, database.create("TABLE", query))
    database.rows(f"DROP TABLE {objects}")
    return Table(relation, label, names, types)


def _without_comments(text: str, layout: Layout) -> tuple[str, int]:
    """The text with its comment lines emptied, and how many of them were as wide as a row."""
    if "#" not in text or layout.width == 1:  # a lone column holds ids, whatever they start with
        return text, 0
    comment = r"^#(?:[ \t].*)?$"
    if not re.search(comment, text, re.MULTILINE):
        return text, 0
    quoted = rf'(?:^|{re.escape(layout.separator)}) *"(?:[^"]|"")*+"' if layout.quoted else "(?!)"
    pattern = re.compile(f"({comment})|({quoted})", re.MULTILINE)  # a line inside a quoted cell is no comment
    lines = (found[1] for found in pattern.finditer(text) if found[1])
    wide = sum(line[2:].count(layout.separator) >= layout.width - 1 for line in lines)
    return pattern.sub(r"\2", text), wide


def _cells(database: Database, text: str, label: str, layout: Layout) -> str:
    """A table of the trimmed cells of `text`, NULL where blank, with SPARE_COLUMNS more than the layout has."""
    separator = layout.separator
    if separator == " ":
        text = re.sub(r'("[^"]*")|^ +| +$|( ) +', r"\1\2", text, flags=re.MULTILINE)
    elif layout.quoted and ' "' in text:  # padding before an opening quote would make the quote part of the cell
        text = re.sub(rf'("[^"]*")|(^|{re.escape(separator)}) +(?=")', r"\1\2", text, flags=re.MULTILINE)
    path = _scratch_file(database, f"{text}\n{END_MARK}\n")
    columns = [f"c{index}" for index in range(layout.width + SPARE_COLUMNS)]
    quote = literal('"' if layout.quoted else "")
    types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    padding = "".join(character for character in PADDING if character in text)
    trimmed = ", ".join(f"{trimmed_text(column, padding)} AS {column}" for column in columns)
    place = label
    try:
        cells = database.create(
            "TABLE",
            f"SELECT {trimmed} FROM read_csv({literal(path)}, columns = {{{types}}}, delim = {literal(separator)}, "
            f"quote = {quote}, escape = {quote}, header = false, auto_detect = false, null_padding = true, "
            "parallel = false, strict_mode = true, new_line = '\\n')",
        )
        (last,) = database.first(f"SELECT coalesce(max(rowid), 0) FROM {cells}")
        if database.first(f"SELECT c0 FROM {cells} WHERE rowid = {last}") == (END_MARK,):
            return f"(FROM {cells} WHERE rowid < {last})"
        place = f"{label}, near data row {last + 1}"
    except duckdb.InvalidInputException as error:
        if line := re.search(r"Line: (\d+)", str(error)):
            place = f"{label}, near line {int(line[1]) + layout.start}"
    raise EnsueError(
        f"{place}: a row has an unmatched quotation mark or too many cells. Put a cell that holds "
        f"{shown(separator)} or a quotation mark in quotes, and double the quotation marks inside it."
    )


def _delimited_table(database: Database, text: str, label: str, given_names: list[str]) -> Table:
    text = re.sub(r"\A\s*\n", "", text)
    lines = text[: 1 << 20].split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    layout = find_layout(lines, given_names)
    text, commented = _without_comments(text[sum(len(line) + 1 for line in lines[: layout.start]) :], layout)
    cells = _cells(database, text, label, layout)

    columns = [f"c{index}" for index in range(layout.width)]
    spare = ", ".join(f"c{layout.width + index}" for index in range(SPARE_COLUMNS))
    others = ", ".join([*columns[1:], spare])
    wanted = f"coalesce(c0, {others}) IS NOT NULL"
    if layout.width > 1:
        wanted += f" AND NOT (coalesce({others}) IS NULL AND regexp_matches(c0, '^(#|```)'))"
    if layout.header and layout.width > 1:  # files joined end to end repeat it
        same = (f"coalesce(c{index}, '') = {literal(name)}" for index, name in enumerate(layout.header))
        wanted += f" AND NOT ({' AND '.join(same)})"
    rows = f"(SELECT *, row_number() OVER () AS line FROM {cells} WHERE {wanted})"
    if long := database.first(f"SELECT line, coalesce({spare}) AS extra FROM {rows} WHERE extra IS NOT NULL"):
        raise EnsueError(
            f"{label}, data row {long[0]}: {shown(long[1])} lies beyond the table's {layout.width} columns. "
            f"Put a cell that holds {shown(layout.separator)} in quotes."
        )
    relation = database.create("VIEW", f"SELECT {', '.join(columns)}, line FROM {rows}")
    names = layout.header or made_up_names(layout.width)
    skipped = {"commented out": commented, "incomplete line above the table": layout.doubtful}
    return Table(relation, label, names, ["VARCHAR"] * layout.width, named=bool(layout.header), skipped=skipped)
