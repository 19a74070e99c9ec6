"""A text file, decoded piece by piece, and handed on as JSON or as delimited text."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile
from pathlib import Path

from ensue import limits
from ensue.errors import EnsueError
from ensue.io.database import Database
from ensue.io.reading.delimited import delimited_table
from ensue.io.reading.json_text import json_table
from ensue.io.reading.table import Table, Wanted, shown

BLOCK = 1 << 20  # characters
_CELL_LINES = 1000  # how far a block is extended, so as not to end inside a quoted cell
_XML_START = re.compile(r"\s*<(\?xml|!doctype|!--|(rss|feed|html|table)[\s>]|\w+[^<>,;\t]*>\s*<)", re.IGNORECASE)
_JSON_START = re.compile(r"""(?:\s|(?:#|//|```).*\n)*+(?=(\[)\s*[{\]]|\{\s*(?:["}]|u?'))""")


class Undecodable(EnsueError):
    """Bytes that are not text in the encoding that was tried."""


def text_blocks(path: Path, label: str, encoding: str) -> Iterator[str]:
    """The text with plain line ends, in pieces that end with a line unless that line is very long."""
    lines = 1
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        while block := file.read(BLOCK) + file.readline(limits.MAX_ROW_BYTES):
            quotes = block.count('"') if '"' in block else 0
            more: list[str] = []
            while quotes % 2 and len(more) < _CELL_LINES and (line := file.readline(BLOCK // 100)):
                quotes += line.count('"')
                more.append(line)
            if more:
                block += "".join(more)
                block += "" if block.endswith("\n") else file.readline(limits.MAX_ROW_BYTES)
            if "\0" in block:
                raise EnsueError(f"{label} holds NUL bytes. Give its --encoding, or save it as CSV in UTF-8.")
            if not block.isascii() and (stray := re.search("[\udc80-\udcff]", block)):
                lines += block.count("\n", 0, stray.start())
                raise Undecodable(f"line {lines} has the byte {ord(stray[0]) & 0xFF:#x}, which is not {encoding}")
            yield block.removeprefix("\N{BYTE ORDER MARK}") if lines == 1 else block
            lines += block.count("\n")


def usual_encodings(path: Path) -> list[str]:
    with path.open("rb") as file:
        marked = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return ["UTF-16"] if marked else ["UTF-8", "Windows-1252"]


def text_table(
    database: Database, path: Path, label: str, encoding: str | None, given_names: Sequence[str], wanted: Wanted
) -> Table | None:
    """None for a file with nothing in it."""
    faults: list[str] = []
    for each in [encoding] if encoding else usual_encodings(path):
        try:
            table = _table(database, text_blocks(path, label, each), label, given_names, wanted)
        except Undecodable as fault:
            faults.append(str(fault))
            continue
        if table is None or encoding or each == "UTF-8":
            return table
        return replace(table, notes=(*table.notes, _encoding_note(database, table, each, faults)))
    raise EnsueError(f"{label}: {faults[0]}. Correct it, or give the file's own --encoding.")


def _table(
    database: Database, blocks: Iterator[str], label: str, given_names: Sequence[str], wanted: Wanted
) -> Table | None:
    blocks = dropwhile(lambda block: not block.strip(" \t\n,;|"), blocks)
    head = next(blocks, None)
    if head is None:
        return None
    if _XML_START.match(head):
        raise EnsueError(f"{label} is XML or HTML, which Ensue does not read. Export it as CSV, TSV or JSON.")
    start = _JSON_START.match(head)
    if start is None:
        return delimited_table(database, head, blocks, label, given_names, wanted)
    head = head[start.end() :]
    if re.match(r"[\[\s]*\{\s*u?'", head):
        raise EnsueError(
            f"{label} holds Python literals, with single quotes, which are not JSON. "
            "Read each line with ast.literal_eval, and write it with json.dumps."
        )
    return json_table(database, chain([head], blocks), label, array=bool(start[1]))


def _encoding_note(database: Database, table: Table, encoding: str, faults: list[str]) -> str:
    reason = f", since {faults[0]}" if faults else ""
    sample = ""
    for index in range(len(table.names)):
        if found := database.first(f"SELECT c{index} AS cell FROM {table.relation} WHERE strlen(cell) > length(cell)"):
            sample = f" It then holds {shown(found[0])}."
            break
    return f"{table.label} was read as {encoding}{reason}.{sample} If that is wrong, give --encoding."
