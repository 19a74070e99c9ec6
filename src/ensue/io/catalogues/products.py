"""Rows become products: an export gives each variant, image, tag or feature a row of its own."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from ensue.callback import Callback
from ensue.data.catalogue import Catalogue, object_array
from ensue.data.ids import UNKNOWN, Ids
from ensue.errors import EnsueError
from ensue.io.catalogues.cells import Cells, blank_unless, is_filled, tags_of
from ensue.io.catalogues.kinds import guess_kind, tag_separator
from ensue.io.catalogues.naming import key_candidates, settled_names
from ensue.io.catalogues.numbers import number_readings
from ensue.io.catalogues.sheets import Sheet
from ensue.io.reading.names import plain
from ensue.io.reading.table import shown

MAX_FEATURES = 100  # that stand a row each
_FEATURE_NAME = re.compile(r"(feature|attribute|property|meta|field)(name|key)?|key|name|variable")
_STOCK_NAME = re.compile(r"(stock|inventory|quantity|qty|onhand|available|availability)(level|count)?$")
_IN_STOCK = ("true", "yes", "instock")
_VALUE_NAME = re.compile(r"(feature|attribute|property|meta|field)?value")


def pivoted(sheet: Sheet, ids: np.ndarray, like: Catalogue, callback: Callback) -> Sheet:
    """With a column for each feature, if the rows are of id, feature and value."""
    features = [name for name in sheet.cells if _FEATURE_NAME.fullmatch(plain(name))]
    values = [name for name in sheet.cells if _VALUE_NAME.fullmatch(plain(name))]
    if not features or not values or len(sheet.cells) > 3:
        return sheet
    cells = dict(sheet.cells)
    labels = object_array(str(label or "") for label in cells.pop(features[0]))
    names = list(dict.fromkeys(labels))
    if plain(features[0]) == "name" and len(set(zip(ids, labels, strict=True))) == len(set(ids)):  # one for each id
        return sheet
    finding = f"Each row holds one of {len(names):,} features, named in {shown(features[0])}."
    if len(names) > MAX_FEATURES:
        raise EnsueError(f"{finding} The limit is {MAX_FEATURES}. Pivot those that matter to columns.")
    callback.note(f"{finding} Each feature is read as a column.")
    value = cells.pop(values[0])
    for name, settled in zip(names, settled_names([*cells, *names], like)[len(cells) :], strict=True):
        cells[settled] = blank_unless(labels == name, value)
    return replace(sheet, cells=cells)


def _parent_rows(cells: dict[str, np.ndarray], title: str) -> np.ndarray:
    """For each variant, its product's row. It names that in `Parent`, or has no title and shares a handle with it."""
    for name in cells:
        if plain(name) == "parent":
            rows = {
                str(text): row
                for key in key_candidates(list(cells), "item", [])
                for row, text in enumerate(cells[key])
                if text
            }
            rows |= {f"id:{text}": row for row, text in enumerate(cells.get("ID", ()))}
            return np.array([rows.get(str(text), UNKNOWN) for text in cells[name]], dtype=np.int64)
    titled = is_filled(cells[title])
    parents = np.full(len(titled), UNKNOWN)
    for name, values in cells.items():
        if titled.all() or not is_filled(values).all():
            continue
        handles = Ids(dict.fromkeys(map(str, values[titled])))
        found = handles.encode(map(str, values[~titled]))
        is_handle = len(handles) == titled.sum() and UNKNOWN not in found
        if is_handle and guess_kind(name, values) != "number":
            parents[~titled] = np.flatnonzero(titled)[found]
            break
    return parents


def with_inherited(sheet: Sheet, ids: np.ndarray, title: str, callback: Callback) -> Sheet:
    """A variant with an id of its own takes the columns that only products fill, such as the title and the brand."""
    parents = _parent_rows(sheet.cells, title)
    variants = np.flatnonzero((parents != UNKNOWN) & is_filled(ids) & (ids != ids[parents]))
    inherited = {}
    for name, values in sheet.cells.items():
        is_products = is_filled(values[parents[variants]]).any() and not is_filled(values[variants]).any()
        if is_products and guess_kind(name, values) != "number":  # one variant's reduced price is not another's
            inherited[name] = values.copy()
            inherited[name][variants] = values[parents[variants]]
    if inherited:
        listed = ", ".join(map(shown, inherited))
        callback.note(f"Rows that are variants of a product: {len(variants):,}. They take its {listed}.")
    return replace(sheet, cells=sheet.cells | inherited)


def continued(sheet: Sheet, ids: np.ndarray, title: str) -> np.ndarray:
    """The ids, with that of the row above for a row of further tags or images: one without id, title or numbers."""
    ids = ids.copy()
    for row in np.flatnonzero(~is_filled(ids) & ~is_filled(sheet.cells[title])):
        if row and not any(number_readings(values[row]) for values in sheet.cells.values()):
            ids[row] = ids[row - 1]
    return ids


def _adds_up(name: str, values: np.ndarray, torn_share: float, like: Catalogue) -> bool:
    """Whether an id's differing values are all its tags. A few ids with two brands were corrected."""
    if name in like.columns:
        return like.columns[name].kind == "tags"
    kind = guess_kind(name, values)
    return kind == "tags" or (kind == "category" and torn_share > 0.1)


def _stock_of(cell: object) -> float:
    return max(number_readings(cell).values(), default=float(plain(str(cell)) in _IN_STOCK))


def product_cells(
    sheet: Sheet, codes: np.ndarray, ids: Ids, title: str | None, like: Catalogue, callback: Callback
) -> list[Cells]:
    """A cell for each id, or all of its cells as tags. `codes` says whose each row is.

    A later row corrects an earlier one, but one without its product's title is a variant, which only adds to it.
    """
    columns = []
    choices: dict[str, list[str]] = defaultdict(list)
    titled = is_filled(sheet.cells[title]) if title else np.ones(len(codes), dtype=bool)
    is_variant = ~titled & np.isin(codes, codes[titled])
    place = np.arange(len(codes))
    for name, values in sheet.cells.items():
        rows = np.flatnonzero((codes != UNKNOWN) & is_filled(values))
        ranks = [np.where(is_variant, -place, place)[rows]]
        choice = "the first variant's is used" if is_variant.any() else "the last is used"
        if is_variant.any() and _STOCK_NAME.search(plain(name)):
            has_variants = np.isin(codes[rows], codes[is_variant])
            ranks.append(np.where(has_variants, list(map(_stock_of, values[rows])), 0))
            choice = "the best stocked variant's is used"
        best_last = rows[np.lexsort(ranks)]
        last = np.full(len(ids), UNKNOWN)
        last[codes[best_last]] = best_last
        cells = blank_unless(last != UNKNOWN, values[last])
        replaced = rows[rows != last[codes[rows]]]
        torn = {codes[row] for row in replaced if str(values[row]) != str(cells[codes[row]])}
        if torn and name != title and len(ranks) == 1 and _adds_up(name, values, (len(torn) - 1) / len(ids), like):
            separator = tag_separator(values.tolist())
            cells = object_array([] for _ in ids.texts)
            for row in rows:
                cells[codes[row]].extend(tags_of(values[row], separator))
            choices["all are kept as tags"].append(shown(name))
        elif torn:
            choices[choice].append(shown(name))
        columns.append(Cells(name, cells, lambda code, last=last: sheet.place(last[code])))  # type: ignore[misc]
    counts = Counter(codes[codes != UNKNOWN].tolist())
    if repeats := counts.total() - len(ids):
        example = shown(ids.texts[counts.most_common(1)[0][0]])
        rest = "".join(f" Of differing values in {', '.join(names)}, {choice}." for choice, names in choices.items())
        callback.note(f"Further rows of one id, such as {example}: {repeats:,}. An id's rows are read as one.{rest}")
    return columns
