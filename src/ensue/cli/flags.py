"""Flags that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ensue.errors import EnsueError, flag_of
from ensue.evaluation.protocol import Protocol
from ensue.io.reading.options import ReadOptions
from ensue.options import Group, declared

if TYPE_CHECKING:
    from ensue.storage.outputs import OutputKind

Logs = Annotated[
    list[str],
    Argument(metavar="LOG...", help="Delimited text, JSON, Parquet or Excel: files, folders, a glob or URLs."),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file from `ensue fit`.")]
ModelName = Annotated[
    str,
    Option(
        help="auto, tempo, sasrec, caser, tgsrec, stam, tgcl4sr, reseq, transitions, cooccurrence, repeat, trending, "
        "popular, recency, itemknn, ease, bpr, lightgcn, fpmc, gru4rec, bert4rec, or a plug-in's."
    ),
]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A model setting; repeat for more.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Go ahead in spite of doubts about the log or the store.")]
Keep = Annotated[int | None, Option(metavar="N", help="Keep so many earlier models for `ensue rollback`.")]
Titles = Annotated[str | None, Option("--items", metavar="FILE", help="Items and their titles.")]
Shown = Annotated[
    str | None, Option("--impressions", metavar="FILE", help="What was shown: rows of item, time and any user.")
]
MinHistory = Annotated[int, Option(help="Drop targets where either party has fewer earlier events.")]
Market = Annotated[bool, Option("--market", help="Also measure both sides' lists with and without market ranking.")]
Ray = Annotated[str | None, Option(metavar="local|auto|HOST:PORT", help="Run on Ray, for a log beyond one process.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]


class OptionFlags:
    """A subclass is a dataclass with a flag for each declared option of some groups."""

    def __init_subclass__(cls, of: type, groups: tuple[Group, ...]) -> None:
        for each in declared(of, groups):
            declaration = each.metadata["option"]
            name = each.name + declaration.suffix
            flag = Option(flag_of(name), metavar=declaration.metavar, help=declaration.help)
            cls.__annotations__[name] = Annotated[declaration.typed or each.type, flag]
            setattr(cls, name, ",".join(map(str, each.default)) if isinstance(each.default, tuple) else each.default)
        dataclass(frozen=True)(cls)

    def options(self) -> dict[str, Any]:
        return {name.removesuffix("_col").removesuffix("_cols"): value for name, value in vars(self).items()}


class ReadingFlags(OptionFlags, of=ReadOptions, groups=("reading",)): ...


class TaskFlags(OptionFlags, of=Protocol, groups=("task",)): ...


class SplitFlags(OptionFlags, of=Protocol, groups=("task", "splitting")): ...


class ScoringFlags(OptionFlags, of=Protocol, groups=("scoring",)): ...


@dataclass(frozen=True)
class CatalogueFlags:
    items: Annotated[str | None, Option(metavar="FILE", help="The catalogue: a row for each item.")] = None
    users: Annotated[str | None, Option(metavar="FILE", help="Profiles: a row for each user.")] = None
    features: Annotated[
        str | None, Option(metavar="A,B,C", help="The columns that models read, or none. By default all but numbers.")
    ] = None

    @property
    def files(self) -> list[str | None]:
        return [self.items, self.users]


@dataclass(frozen=True)
class RunFlags:
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="Stop in time and keep the best so far.")] = None
    seed: Annotated[int, Option(help="On a CPU, the same seed gives the same model.")] = 0
    device: Device = "auto"


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a command's dataclass parameters as a flag of its own."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [each for name, each in declared.items() if name not in groups]
    flat += [each for group in members.values() for each in group.values()]

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        built = {name: group(**{key: given.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**given, **built)

    signature = inspect.Signature([each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat])
    gathered.__dict__["__signature__"] = signature
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered


def whole_numbers(text: str, flag: str, example: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise EnsueError(f"{flag} takes whole numbers such as {example}, not '{text}'.")
    return [int(part) for part in text.split(",")]


def parse_sets(pairs: Sequence[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise EnsueError(f"--set takes KEY=VALUE, not '{pair}'.")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs or ())}


def check_output(out: str | Path, inputs: Sequence[str | Path | None], kind: "OutputKind" = "result") -> None:
    from ensue.storage import outputs

    outputs.check_output(out, inputs, kind)
