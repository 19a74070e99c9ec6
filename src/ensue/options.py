"""How an option of reading or fitting is declared, once: its flag, its Python argument and its check come from this."""

from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

Group = Literal["reading", "task", "splitting", "scoring"]


@dataclass(frozen=True)
class Declaration:
    group: Group
    help: str
    metavar: str | None
    suffix: str  # that the flag has and the argument lacks
    typed: Any  # what the command line takes, where that is not the field's own type


def option(group: Group, default: Any, help: str, metavar: str | None = None, typed: Any = None) -> Any:
    """A field of a dataclass that users set."""
    return field(default=default, metadata={"option": Declaration(group, help, metavar, "", typed)})


def column(help: str) -> Any:
    """An option that names a column of the log."""
    return field(default=None, metadata={"option": Declaration("reading", help, None, "_col", str | None)})


def columns(help: str) -> Any:
    """An option that names several."""
    return field(default=None, metadata={"option": Declaration("reading", help, "A,B", "_cols", str | None)})


def declared(kind: type, groups: Collection[Group]) -> list[Field[Any]]:
    """The options of a dataclass that are in one of the groups."""
    return [each for each in fields(kind) if each.metadata and each.metadata["option"].group in groups]


def _names(given: Any) -> Any:
    several = given if isinstance(given, list | tuple | set) else [given]
    return [str(each) if isinstance(each, int) else each for each in several]


def _whole_numbers(given: Any) -> Any:
    several = given.split(",") if isinstance(given, str) else given
    return list(dict.fromkeys(several)) if isinstance(several, Collection) else [several]


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]  # one name, or several
WholeNumbers = Annotated[tuple[int, ...], BeforeValidator(_whole_numbers)]  # one, several, or text with commas
Word = Annotated[str, BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given)]
