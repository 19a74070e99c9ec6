"""A text file, decoded piece by piece, and handed on as JSON or as delimited text."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile
from pathlib import Path
from typing import TextIO

from ensue import limits
from ensue.errors import EnsueError, mention
from ensue.io.database import Database
from ensue.io.reading.delimited import delimited_table
from ensue.io.reading.json_text import json_table
from ensue.io.reading.table import Table, Wanted, shown

BLOCK = 1 << 20  # characters
_CELL_LINES = 1000  # how far a block is extended, so as not to end inside a quoted cell
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "surrogateescape") for byte in range(0x80, 0x100)}
_XML_START = re.compile(r"\s*<(\?xml|!doctype|!--|(rss|feed|html|table)[\s>]|\w+[^<>,;\t]*>\s*<)", re.IGNORECASE)
_JSON_START = re.compile(r"""(?:\s|(?:#|//|```).*\n)*+(?=(\[)\s*[{\]]|\{\s*(?:["}]|u?'))""")


def text_blocks(path: Path, label: str, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """The text with plain line ends, in pieces that end with a line unless that line is very long.

    Without an `encoding`, a byte that is not UTF-8 is Windows-1252, as Excel saves it, and `notes` gets a sample.
    """
    with path.open("rb") as raw:
        marked = "UTF-16" if raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else None
    lines = 1
    is_noted = False
    with path.open(encoding=encoding or marked or "UTF-8", errors="surrogateescape") as file:
        while block := _next_block(file):
            if "\0" in block:
                raise EnsueError(
                    f"{label} holds NUL bytes. Give its {mention('--encoding')}, or save it as CSV in UTF-8."
                )
            if not block.isascii() and (stray := re.search("[\udc80-\udcff]", block)):
                line = lines + block.count("\n", 0, stray.start())
                fault = f"line {line} has the byte {ord(stray[0]) & 0xFF:#x}, which is not {file.encoding}"
                block = block.translate(_WINDOWS_1252)
                if encoding or marked or re.search("[\udc80-\udcff]", block):
                    raise EnsueError(f"{label}: {fault}. Correct it, or give the file's own {mention('--encoding')}.")
                sample = shown(block[max(stray.start() - 20, 0) : stray.end() + 20])
                advice = (
                    f"Such bytes were read as Windows-1252, as in {sample}. "
                    f"If that is wrong, give {mention('--encoding')}."
                )
                notes += [] if is_noted else [f"In {label}, {fault}. {advice}"]
                is_noted = True
            yield block.removeprefix("\N{BYTE ORDER MARK}") if lines == 1 else block
            lines += block.count("\n")


def _next_block(file: TextIO) -> str:
    """If it can, it ends outside any quoted cell."""
    parts = [file.read(BLOCK), file.readline(limits.MAX_ROW_BYTES)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < _CELL_LINES and (line := file.readline(BLOCK // 100)):
        quotes += line.count('"')
        parts.append(line)
    if len(parts) > 2 and not parts[-1].endswith("\n"):
        parts.append(file.readline(limits.MAX_ROW_BYTES))
    return "".join(parts)


def text_table(
    database: Database, blocks: Iterator[str], label: str, given_names: Sequence[str], wanted: Wanted
) -> Table | None:
    """None for a file with nothing in it."""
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
