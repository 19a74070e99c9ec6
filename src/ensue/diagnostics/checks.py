"""Notes on what in a log is probably a mistake, each with its count and its remedy."""

import re
import shlex
import unicodedata

import numpy as np

from ensue.data.clock import to_iso
from ensue.data.events import Side
from ensue.data.identity import first_occurrences
from ensue.data.ids import UNKNOWN, Ids
from ensue.data.log import Log
from ensue.io.reading.numbers import SHORTENED
from ensue.io.reading.table import shown

NULL_MARKERS = (
    "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "none", "undefined", "(not set)", "-",
)  # fmt: skip
LARGE_SHARE = 0.2  # of the rows, and
LARGE_LEAD = 5  # times as many as the next id has
MIN_ROWS = 50  # below this, shares say nothing
_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")


def columns_note(log: Log) -> str:
    """Which column served as what, with the first event's values."""
    samples = {
        "user": shown(log.users.texts[log.user[0]]),
        "item": shown(log.items.texts[log.item[0]]),
        "time": to_iso(log.time[0]),
    }
    if "type" in log.fields:
        samples["type"] = shown(log.types[log.fields["type"][0]])
    if "value" in log.fields:
        value = log.fields["value"][0]
        samples["value"] = "blank" if np.isnan(value) else f"{value:g}"
    return (
        "Columns: " + ", ".join(f"{role} = {name} (first {samples[role]})" for role, name in log.columns.items()) + "."
    )


def stray_note(log: Log, stray: np.ndarray, left_out: bool) -> str:
    row = int(stray.argmax())
    example = f"{to_iso(log.time[row])}, of the user {shown(log.users.texts[log.user[row]])}"
    found = f"Rows with a time far from all the others: {stray.sum():,}, such as {example}."
    if left_out:
        return f"{found} They are left out. Correct them, or give --keep-stray-times."
    return f"{found} They are kept, and may move the trends and the split. If they are wrong, drop them with --where."


def log_notes(log: Log) -> list[str]:
    notes = []
    sides: dict[Side, tuple[np.ndarray, Ids]] = {"user": (log.user, log.users), "item": (log.item, log.items)}
    for side, (codes, ids) in sides.items():
        notes += _placeholder_notes(side, np.bincount(codes, minlength=len(ids)), ids)
        notes += _spelling_notes(side, ids)
        notes += _shortened_notes(side, ids)
    if log.clock and (doubles := len(first_occurrences(log)[0])):
        notes.append(
            f"Rows that are copies of another in user, item and time: {doubles:,}. They are kept, as a second unit or "
            "view would be, but no target sees its copy and they do not turn repeats on."
        )
    if log.skipped.get("blank user", 0) > len(log):
        notes.append("Most rows have no user. If a column of visitors or sessions is filled, name it with --user-col.")
    if "value" in log.fields and (blank := np.isnan(log.fields["value"]).sum()):
        notes.append(f"Events with a blank value: {blank:,}. They are history, and reach no --min-value.")
    return notes


def _placeholder_notes(side: Side, counts: np.ndarray, ids: Ids) -> list[str]:
    """For ids that seem to stand for "unknown": by their spelling, or by having far more rows than any other."""
    suspects = [code for code in ids.encode(NULL_MARKERS).tolist() if code != UNKNOWN]
    total, largest = counts.sum(), int(counts.argmax())
    if total >= MIN_ROWS and len(counts) > 2 and largest not in suspects:
        runner_up = np.partition(counts, -2)[-2]
        if counts[largest] >= max(LARGE_SHARE * total, LARGE_LEAD * runner_up):
            suspects.append(largest)
    notes = []
    for code in suspects:
        text = ids.texts[code]
        marker = shlex.quote(text) if text.isprintable() and len(text) <= 60 else "and that id"
        sessions = ", or name a column of sessions with --user-col" if side == "user" else ""
        notes.append(
            f"The {side} is {shown(text)} in {counts[code]:,} of {total:,} rows, which count as one {side}. "
            f"If that stands for a blank, give --null {marker} to skip them{sessions}."
        )
    return notes


def _spelling_notes(side: Side, ids: Ids) -> list[str]:
    """For ids such as 7, 007 and 7.0, or Ada and ada."""
    plain = {text: simple for text in ids.texts if (simple := _simplest(text)) != text}
    first: dict[str, str] = {}
    pairs = []
    for (text, simple), code in zip(plain.items(), ids.encode(plain.values()), strict=True):
        twin = simple if code != UNKNOWN else first.setdefault(simple, text)
        if twin != text:
            pairs.append((text, twin))
    if not pairs:
        return []
    return [
        f"{side.capitalize()}s that differ from another only in spelling: {len(pairs):,}, such as "
        f"{' and '.join(map(shown, pairs[0]))}. They are kept apart. If they are the same, write them one way."
    ]


def _shortened_notes(side: Side, ids: Ids) -> list[str]:
    shortened = [text for text in ids.texts if "E+" in text and re.fullmatch(SHORTENED, text)]
    if not shortened:
        return []
    return [
        f"{side.capitalize()}s written like {shown(shortened[0])}: {len(shortened):,}. A spreadsheet shortens long "
        f"numbers so, and different {side}s then count as one. Use the export itself, or open that column as text."
    ]


def _simplest(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().lower()
    if (text.startswith("0") or text.endswith(".0")) and (number := _NUMBER.fullmatch(text)):
        return number[1]
    return text
