"""One side's table of ids and columns, independent of events."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ensue.core.attributes import Attributes
from ensue.core.ids import Ids

Kind = Literal["text", "category", "tags", "number", "time", "vector"]
NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Column:
    """A value for each row.

    text, category: objects, str or None. tags: objects, tuples of str. number: float64, NaN for a blank.
    time: int64 nanoseconds, NO_TIME for a blank. vector: float32 [rows, width], a row of NaN for a blank.
    """

    kind: Kind
    values: np.ndarray


@dataclass(frozen=True)
class Catalogue:
    ids: Ids = field(default_factory=Ids)  # by row; these are not the events' codes
    columns: dict[str, Column] = field(default_factory=dict)
    title: str | None = None  # the column that holds titles
    features: tuple[str, ...] = ()  # the columns that models read

    def __len__(self) -> int:
        return len(self.ids)

    def attributes(self, ids: Ids) -> Attributes:
        """The rows as arrays by the codes of `ids`."""
        return Attributes()
