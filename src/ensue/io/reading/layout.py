"""How a delimited text is laid out: its separator, its header, and where its rows start."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from ensue.io.reading.names import KNOWN, plain
from ensue.io.reading.spellings import readings

SEPARATORS = ("::", "\t", ";", "|", ",")  # at equal evidence, the earlier wins; spaces are the last resort
SAMPLE_LINES = 200
HEADER_LINES = 50


@dataclass(frozen=True)
class Layout:
    separator: str
    quoted: bool
    header: list[str] | None
    width: int
    start: int  # lines above the first data row
    doubtful: int  # lines above a table without a header that might have been rows
    evidence: tuple[int, float, int]  # known names in the header, share of rows of the usual width, that width


def is_comment(line: str) -> bool:
    return line == "#" or line.startswith(("# ", "#\t"))


def _cells(line: str, separator: str, quoted: bool = True, strict: bool = False) -> list[str]:
    if len(separator) > 1:
        line, separator = line.replace(separator, "\x1f"), "\x1f"
    if not quoted:
        return [cell.strip() for cell in line.split(separator)]
    line = line.strip() if separator == " " else line
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True, strict=strict)
    return [cell.strip() for cell in next(reader, [])]


def _uses_quotes(lines: list[str], separator: str) -> bool:
    """Programs that write tabs, pipes or :: often quote nothing, and then a cell may start with a quotation mark."""
    if separator in ",; ":
        return True
    if separator == "::":
        return any(line.startswith('"') for line in lines)
    for line in lines:
        try:
            _cells(line, separator, strict=True)
        except csv.Error:
            if line.count('"') % 2 == 0 and not re.search(f'" +({re.escape(separator)}|$)', line):
                return False
    return True


def _is_value(cell: str) -> bool:
    return re.fullmatch(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?", cell) is not None or any(
        time is not None for time in readings(cell)
    )


def _filled(row: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return max((position for position, cell in enumerate(row, 1) if cell), default=0)


def _commonest(widths: list[int]) -> tuple[int, int]:
    counts = Counter(width for width in widths if width > 1)
    return max(counts.items(), key=lambda entry: (entry[1], entry[0]), default=(1, 0))


def _heads_values(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row without known names is a header all the same: words, above numbers or dates."""
    below = [other for other in below if other != row]
    recurs = any(cell and cell == lower for other in below for cell, lower in zip(row, other, strict=False))
    return not recurs and not any(map(_is_value, row)) and any(_is_value(cell) for other in below[:5] for cell in other)


def _layout(lines: list[str], separator: str, known: set[str]) -> Layout:
    quoted = _uses_quotes(lines, separator)
    rows = [_cells(line.lstrip("# \t") if is_comment(line) else line, separator, quoted) for line in lines]
    body = [index for index, row in enumerate(rows) if any(row) and not is_comment(lines[index])]
    usual, agreeing = _commonest([len(rows[index]) for index in body])
    width = _commonest([_filled(rows[index]) for index in body])[0]
    share = agreeing / max(len(body), 1)

    def names_in(index: int) -> tuple[int, bool]:
        row = rows[index]
        count = sum(plain(cell) in known for cell in row)
        if is_comment(lines[index]) and len(row) != width:
            return 0, False
        credible = count > 1 or (count == 1 and len(row) >= width and not any(map(_is_value, row)))
        return (count if credible else 0), not is_comment(lines[index])

    top = max(range(min(len(rows), HEADER_LINES)), key=names_in)
    if names := names_in(top)[0]:
        header = rows[top][: max(_filled(rows[top]), min(width, len(rows[top])))]
        return Layout(separator, quoted, header, len(header), top + 1, 0, (names, share, usual))

    wide = [index for index in body if _filled(rows[index]) >= width and not lines[index].startswith("% ")]
    top = next((index for index in wide if len(rows[index]) == usual), wide[0] if wide else 0)
    if _heads_values(rows[top], [rows[index] for index in body if index > top]):
        header = rows[top][: _filled(rows[top])]
        return Layout(separator, quoted, header, len(header), top + 1, 0, (0, share, usual))
    above = [rows[index] for index in body if index < top]
    doubtful = sum(sum(map(bool, row)) > 1 for row in above)
    width = max([width, *(_filled(rows[index]) for index in body if index >= top and len(rows[index]) == usual)])
    return Layout(separator, quoted, None, width, top, doubtful, (0, share, usual))


def find_layout(lines: list[str], given_names: list[str]) -> Layout:
    """The layout that best explains a text's first lines, of which at least one is not blank."""
    known = (KNOWN | {plain(name) for name in given_names}) - {""}
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        return _layout(["", *lines[1:]], declared[1] if declared[1] != '"' else ",", known)
    best = max((_layout(lines, separator, known) for separator in SEPARATORS), key=lambda layout: layout.evidence)
    names, share, _ = best.evidence
    if names > 1:
        return best
    spaced = _layout(lines, " ", known)
    only_name = lines[0].strip(' \t"')
    if plain(only_name) in known and not any(mark in only_name for mark in SEPARATORS) and spaced.evidence[0] < 2:
        return Layout(",", True, [only_name], 1, 1, 0, (1, 1.0, 1))
    return spaced if share < 0.5 and spaced.evidence[1] > share else best
