"""Notes on what in a log is probably a mistake, each with its count and its remedy."""

import re
import unicodedata

import numpy as np

from ensue.data.clock import to_iso
from ensue.data.events import Side
from ensue.data.identity import first_occurrences
from ensue.data.ids import Ids
from ensue.data.log import Log
from ensue.data.task import QUANTITY
from ensue.errors import mention
from ensue.io.reading.numbers import SHORTENED
from ensue.io.reading.table import shown

NULL_MARKERS = (
    "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "none", "undefined", "(not set)", "-",
)  # fmt: skip
# Ids that shops give to everyone who did not log in, but that may be real too.
GUEST_MARKERS = ("0", "-1", "guest", "anonymous", "unknown", "00000000-0000-0000-0000-000000000000")
GUEST_LEAD = 2  # times as many rows as the next id has
LARGE_SHARE = 0.2  # of the rows, and
LARGE_LEAD = 5  # times as many as the next id has
MIN_ROWS = 50  # below this, shares say nothing
_NUMBER = re.compile(r"(?<=\0)0*(\d+)(?:\.0)?(?=\0)")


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
    firsts = {role: f" (first {sample})" for role, sample in samples.items()}
    return "Columns: " + ", ".join(f"{role} = {name}{firsts.get(role, '')}" for role, name in log.columns.items()) + "."


def stray_note(log: Log, stray: np.ndarray, left_out: bool) -> str:
    row = int(stray.argmax())
    example = f"{to_iso(log.time[row])}, of the user {shown(log.users.texts[log.user[row]])}"
    found = f"Rows with a time far from all the others: {stray.sum():,}, such as {example}."
    if left_out:
        return f"{found} They are left out. Correct them, or give {mention('--keep-stray-times', True)}."
    return (
        f"{found} They are kept, and may move the trends and the split. "
        f"If they are wrong, drop them with {mention('--where')}."
    )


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
        notes.append(
            "Most rows have no user. "
            f"If a column of visitors or sessions is filled, name it with {mention('--visitor-col')}."
        )
    if "quantity" in log.columns:
        notes.append(
            f"Rows whose {shown(log.columns['quantity'])} is below 0: {(log.fields[QUANTITY] < 0).sum():,}. They are "
            f"returns, and no purchases. If they are something else, give {mention('--quantity-col', 'none')}."
        )
    if "value" in log.fields and (blank := np.isnan(log.fields["value"]).sum()):
        notes.append(f"Events with a blank value: {blank:,}. They are history, and reach no {mention('--min-value')}.")
    return notes


def _placeholder_notes(side: Side, counts: np.ndarray, ids: Ids) -> list[str]:
    """For ids that seem to stand for "unknown": by their spelling, or by having far more rows than any other."""
    suspects = sorted(map(ids.texts.index, set(NULL_MARKERS).intersection(ids.texts)))
    total, largest = counts.sum(), int(counts.argmax())
    if total >= MIN_ROWS and len(counts) > 2 and largest not in suspects:
        runner_up = np.partition(counts, -2)[-2]
        is_guest = ids.texts[largest].lower() in GUEST_MARKERS and counts[largest] >= GUEST_LEAD * runner_up
        if is_guest or counts[largest] >= max(LARGE_SHARE * total, LARGE_LEAD * runner_up):
            suspects.append(largest)
    notes = []
    for code in suspects:
        text = ids.texts[code]
        is_typable = text.isprintable() and len(text) <= 60
        remedy = mention("--null", text) if is_typable else f"{mention('--null')} and that id"
        sessions = f", or name a column of sessions with {mention('--user-col')}" if side == "user" else ""
        notes.append(
            f"The {side} is {shown(text)} in {counts[code]:,} of {total:,} rows, which count as one {side}. "
            f"If that stands for a blank, give {remedy} to skip them{sessions}."
        )
    return notes


def _spelling_notes(side: Side, ids: Ids) -> list[str]:
    """For ids such as 7, 007 and 7.0, or Ada and ada."""
    simplest = _simplest(ids.texts)
    if simplest == ids.texts or len(simplest) > len(ids):  # an id with a NUL in it has been split
        return []
    first = {text: text for text, simple in zip(ids.texts, simplest, strict=True) if text == simple}
    twins = ((text, first.setdefault(simple, text)) for text, simple in zip(ids.texts, simplest, strict=True))
    pairs = [(text, twin) for text, twin in twins if twin != text]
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


def _simplest(texts: list[str]) -> list[str]:
    """Each without letter case, leading zeros or a last ".0". Joined into one text, they take a few calls in all."""
    joined = unicodedata.normalize("NFKC", "\0".join(["", *texts, ""])).lower()
    if "\x000" in joined or ".0\0" in joined:
        joined = _NUMBER.sub(r"\1", joined)
    return joined.split("\0")[1:-1]
