"""A fitted model with all that it answers from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ensue.data.dataset import Dataset
from ensue.data.events import Side
from ensue.io.frames import TableKind
from ensue.io.locations import Location
from ensue.io.reading import ReadOptions
from ensue.models.base import Model


@dataclass(frozen=True)
class Update:
    """What one update added."""

    events: int
    new_users: int
    new_items: int
    targets: int = 0  # the new events on which the model was scored, before it learned from them
    ndcg: float | None = None  # its NDCG@10 on those
    forced: bool = False  # in spite of a doubt, so neither it nor earlier updates tell what is usual now


@dataclass(frozen=True)
class Artifact:
    models: dict[Side, Model]  # by who asks
    dataset: Dataset
    reading: ReadOptions = field(default_factory=ReadOptions)  # how the log was read, for the logs that follow it
    report: dict[str, Any] = field(default_factory=dict)  # the protocol and results of the fit
    table_kind: TableKind | None = None
    store_mark: str | None = None  # which of a live store's catalogue changes the dataset holds
    updates: tuple[Update, ...] = ()  # the latest ones, oldest first
    log_columns: Mapping[str, str] = field(default_factory=dict)  # which column was the "user", the "item" and so on
    ancestor: str = ""  # the version of the first model of its line; empty for that one itself
    generation: int = 0  # how many updates and refits lie between that one and this, erasures aside

    # The file does not hold these.
    version: str = ""  # the checksum of the file with exactly this content; empty if there is none yet
    origins: Mapping[Location, str] = field(default_factory=dict)  # the version last read from or written to each file

    @property
    def lineage(self) -> str:
        """What a model shares with all that descend from it, by updates or by fits that replace it."""
        return self.ancestor or self.version

    def changed(self, **changes: Any) -> "Artifact":
        """A descendant, which no file holds yet."""
        return replace(self, **{"ancestor": self.lineage, "version": "", **changes})
