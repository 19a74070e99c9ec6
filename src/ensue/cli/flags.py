"""Flags that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ensue.errors import EnsueError

if TYPE_CHECKING:
    from ensue.storage.outputs import OutputKind

Logs = Annotated[
    list[str],
    Argument(metavar="LOG...", help="Delimited text, JSON, Parquet or Excel: files, archives, folders or a glob."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from `ensue fit`.")]
ModelName = Annotated[
    str,
    Option(
        help="auto, tempo, sasrec, caser, tgsrec, stam, tgcl4sr, reseq, transitions, cooccurrence, repeat, trending, "
        "popular or recency."
    ),
]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A model setting; repeat for more.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Titles = Annotated[Path | None, Option("--items", metavar="FILE", help="Items and their titles.")]
MinHistory = Annotated[int, Option(help="Drop targets where either party has fewer earlier events.")]
Market = Annotated[bool, Option("--market", help="Also measure both sides' lists with and without market ranking.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]


@dataclass(frozen=True)
class ScoringFlags:
    k: Annotated[str, Option("-k", metavar="K,K", help="The cut-offs of the metrics.")] = "10"
    negatives: Annotated[int | None, Option(help="Rank among this many sampled items, to reproduce a paper.")] = None
    min_history: MinHistory = 0
    max_targets: Annotated[int | None, Option(help="Test on a fixed sample of about this many targets.")] = None

    def options(self) -> dict[str, Any]:
        return vars(self) | {"k": whole_numbers(self.k, "-k", "5,10,20")}


@dataclass(frozen=True)
class CatalogueFlags:
    items: Annotated[Path | None, Option(metavar="FILE", help="The catalogue: a row for each item.")] = None
    users: Annotated[Path | None, Option(metavar="FILE", help="Profiles: a row for each user.")] = None
    features: Annotated[
        str | None, Option(metavar="A,B,C", help="The columns that models read, or none. By default all but numbers.")
    ] = None

    @property
    def files(self) -> list[Path | None]:
        return [self.items, self.users]


@dataclass(frozen=True)
class TaskFlags:
    target: Annotated[
        list[str] | None, Option(metavar="TYPE,TYPE", help="The event types that lists are for. By default all.")
    ] = None
    min_value: Annotated[float | None, Option(help="Events with a lower value are history, and no targets.")] = None
    ties: Annotated[str, Option(help="auto, order, or together for baskets.")] = "auto"
    repeats: Annotated[str, Option(help="auto, exclude or allow: whether to offer what a user has had.")] = "auto"
    two_sided: Annotated[bool, Option("--two-sided", help="The items are people who choose too.")] = False
    same_population: Annotated[
        bool, Option("--same-population", help="Both columns name the same people; offer nobody to themselves.")
    ] = False

    def options(self) -> dict[str, Any]:
        return vars(self) | {"ties": self.ties.lower(), "repeats": self.repeats.lower()}


@dataclass(frozen=True)
class SplitFlags(TaskFlags):
    split: Annotated[str, Option(help="time, last, ratio, or none to learn from everything untested.")] = "time"
    cuts: Annotated[str | None, Option(metavar="T1,T2", help="Where validation and test start.")] = None
    refit: Annotated[bool, Option("--refit", help="Train on validation events too before the test.")] = False

    def options(self) -> dict[str, Any]:
        return super().options() | {"split": self.split.lower(), "cuts": self.cuts or None}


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


def check_output(out: Path, inputs: Sequence[str | Path | None], kind: "OutputKind" = "result") -> None:
    from ensue.storage import outputs

    outputs.check_output(out, inputs, kind)
