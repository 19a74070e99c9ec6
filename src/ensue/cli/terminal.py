"""Tables and JSON, on standard output."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ensue.errors import as_flags
from ensue.progress import harmless, leading

_WRAPPED_ROWS = 500  # fitting a table to the terminal is slow, and a longer one scrolls away


def print_json(value: Any) -> None:
    if leading():
        print(as_flags(json.dumps(value, indent=2, ensure_ascii=False)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    """Aligned columns, of which `numbers` go to the right. In a terminal, long cells wrap."""
    if not leading():
        return
    body = [[harmless(cell) for cell in row] for row in rows]
    if sys.stdout.isatty() and len(body) <= _WRAPPED_ROWS:
        table = Table(box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False, pad_edge=False)
        for name in header:
            table.add_column(Text(name), justify="right" if name in numbers else "left", overflow="fold")
        for row in body:
            table.add_row(*map(Text, row))
        Console().print(table)
        return
    lines = [list(header)] * any(header) + body
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = zip(header, line, gaps, strict=True)
        print("   ".join(gap + cell if name in numbers else cell + gap for name, cell, gap in cells).rstrip())
