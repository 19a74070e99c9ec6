"""Categories and tags that differ only in how they were typed, such as `PANS` and `pans`, get one spelling."""

import unicodedata
from collections import Counter

from ensue.callback import Callback
from ensue.data.catalogue import Column, object_array
from ensue.io.reading.table import shown


def with_one_spelling(name: str, column: Column, earlier: Column | None, callback: Callback) -> Column:
    """The spelling that the `earlier` rows have wins, so that rules keep matching; else the commonest."""
    own = labels_of(column)
    known = labels_of(earlier) if earlier is not None and earlier.kind == column.kind else []
    chosen: dict[str, str] = {}
    for label in (*known, *own):
        chosen.setdefault(_folded(label), label)
    respelt = {label: chosen[_folded(label)] for label in own if chosen[_folded(label)] != label}
    if not respelt:
        return column
    typed, usual = next(iter(respelt.items()))
    callback.note(
        f"Values of the column {shown(name)} that differ from another only in letter case or spacing: "
        f"{len(respelt):,}. They are read as that one, such as {shown(typed)} as {shown(usual)}."
    )
    values = column.values.tolist()
    if column.kind == "tags":
        values = [tuple(dict.fromkeys(respelt.get(tag, tag) for tag in tags)) for tags in values]
    else:
        values = [respelt.get(value, value) for value in values]
    return Column(column.kind, object_array(values))


def labels_of(column: Column) -> list[str]:
    """Commonest first."""
    counts: Counter[str] = Counter()
    for value, rows in Counter(column.values.tolist()).items():
        for label in (value,) if isinstance(value, str) else value or ():
            counts[label] += rows
    return [label for label, _ in counts.most_common()]


def _folded(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())
