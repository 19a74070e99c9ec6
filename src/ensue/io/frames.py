"""pandas, Polars and Arrow tables, none of which has to be installed."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

TableKind = Literal["pandas", "polars", "arrow"]
Columns = dict[str, np.ndarray | list[Any]]

_PACKAGES: dict[TableKind, str] = {"pandas": "pandas", "polars": "polars", "arrow": "pyarrow"}  # by preference
_CLASSES = ("DataFrame", "LazyFrame", "Table", "RecordBatch")


def table_kind(source: object) -> TableKind | None:
    """Which library's table this is, if any. Imports nothing."""
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__ if base.__name__ in _CLASSES}
    return next((kind for kind, package in _PACKAGES.items() if package in packages), None)


def make_table(columns: Columns, kind: TableKind | None) -> Any:
    """A table of this kind. Failing that, of the first library that is installed; with none, `columns` itself."""
    kind = next((each for each in (kind, *_PACKAGES) if each and find_spec(_PACKAGES[each])), None)
    if kind is None:
        return columns
    library = import_module(_PACKAGES[kind])
    # Polars would keep an array of Python objects opaque, where a list becomes text or integers.
    plain = {
        name: values.tolist() if isinstance(values, np.ndarray) and values.dtype == object else values
        for name, values in columns.items()
    }
    return library.table(plain) if kind == "arrow" else library.DataFrame(plain)
