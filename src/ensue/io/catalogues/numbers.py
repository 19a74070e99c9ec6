"""Numbers and money as any country writes them: 1299.5, $1,299.50, 1.299,50 € and 1 299,00 zł."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from price_parser import Price

# A spreadsheet may put an apostrophe first, to keep -2 from running as a formula.
_AMOUNT = re.compile(r"'?([-+]?)([^\d.,+-][^\d+-]{0,3}?)?? ?(-?[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?) ?(\D{1,5})?")
_DIGITS = r"-?(\d*|[1-9]\d{0,2}([G ']\d\d)*([G ']\d{3})+)([D]\d+)?([eE][-+]?\d+)?"
_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "zł": "PLN", "R$": "BRL", "₹": "INR", "¥": "JPY"}
_GROUPING = {".": ",", ",": "."}  # by decimal mark
_PATTERNS = {mark: re.compile(_DIGITS.replace("G", other).replace("D", mark)) for mark, other in _GROUPING.items()}


@lru_cache(maxsize=1024)
def _is_currency(text: str) -> bool:
    found = Price.fromstring("1", currency_hint=text).currency or ""
    return text in ("元", "S/", "R") or found.rstrip(".") == text.rstrip(".") != ""


def number_readings(cell: object) -> dict[str, float]:
    """The cell's value under each decimal mark that suits it. Empty if it is no finite number."""
    if not isinstance(cell, str) or len(cell) > 40:
        return {}
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
    text = re.sub(r",-(?!\d)", "", text)  # 49,- has no cents
    text = re.sub(r"^(\D*)\((.*\d[.,]\d\d\d?\D*)\)$", r"-\1\2", text)  # a ledger's minus, but (1995) is a year
    if not (amount := _AMOUNT.fullmatch(text)):
        return {}
    sign, before, digits, after = amount.groups("")
    is_code = before.isalpha() and digits.isdecimal() and " " not in text  # as PEN100 is
    if is_code or not all(_is_currency(affix) for affix in (before, after) if affix):
        return {}
    values = {}
    for mark, pattern in _PATTERNS.items():
        if pattern.fullmatch(digits):
            value = float(re.sub(f"[{_GROUPING[mark]} ']", "", digits).replace(mark, "."))
            values[mark] = -value if sign == "-" else value
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def currency_of(number: str) -> str:
    """The sign or code in a cell that is a number; empty if it has none."""
    affixes = re.findall(r"[^\s\d.,'()+\u2019\u2212-]+", re.sub(r"(?<=\d)[eE][-+]?\d+", "", number))
    return _CODES.get(affixes[-1], affixes[-1].upper()) if affixes else ""


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The mark that cells such as 5,04 or 1.000.000 show. None if none shows it, or if they disagree."""
    marked = {cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell)}
    marks = {mark for values in map(number_readings, marked) if len(values) == 1 for mark in values}
    return marks.pop() if len(marks) == 1 else None
