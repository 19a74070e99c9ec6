"""The flags of a request's options, made from their one declaration in `data.query`."""

import functools
import inspect
import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from typer import Context, Option
from typer.core import TyperCommand

from ensue.data.query import Paged, Query, Rules, flag_form
from ensue.errors import EnsueError, flag_of
from ensue.io.locations import describe
from ensue.progress import say

if TYPE_CHECKING:
    from ensue.io.reading import ReadOptions

_GIVEN_ONCE = ("--filter", "--basket")  # to keep only the last would offer what must not be
_FLAG = re.compile(r"--?[a-z]")


class RuleFlags:
    """As a parameter of a command under `with_query_flags`, it stands for one flag for each rule."""

    names: ClassVar[tuple[str, ...]] = tuple(Rules.model_fields)

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = {name: value for name, value in given.items() if value is not None}

    @property
    def files(self) -> list[str]:
        """The files that the flags name, which no output may replace."""
        return [text[1:] for texts in self._id_lists.values() for text in texts if text.startswith("@")]

    def parsed(self, reading: "ReadOptions | None" = None) -> Query:
        """Reads any files. `reading` holds the log's own names for the user and item columns."""
        ids = {name: _read_ids(name, texts, reading) for name, texts in self._id_lists.items()}
        return Query.parse(self._given | ids)

    @property
    def _id_lists(self) -> dict[str, list[str]]:
        return {name: texts for name, texts in self._given.items() if (form := flag_form(name)) and form.ids}


def _read_ids(name: str, texts: list[str], reading: "ReadOptions | None") -> list[str] | dict[str, list[str]]:
    """What every use of one flag names, added up."""
    from ensue.io.reading.pairs import read_ids_or_pairs

    for_everyone: list[str] = []
    by_user: dict[str, list[str]] = {}
    for text in texts:
        ids = read_ids_or_pairs(text, name == "exclude", reading)
        if text.startswith("@") and not ids:
            say(f"{describe(text[1:])} holds no ids for {flag_of(name)}.")
        if isinstance(ids, dict):
            for user, items in ids.items():
                by_user.setdefault(user, []).extend(items)
        else:
            for_everyone += ids
    if for_everyone and by_user:
        raise EnsueError("--exclude takes ids for everyone or files of user and item, but not both. Give one kind.")
    return by_user or for_everyone


class ListFlags(RuleFlags):
    names = tuple(dict.fromkeys(("k", *Paged.model_fields)))


class QueryFlags(RuleFlags):
    names = tuple(dict.fromkeys(("k", *Query.model_fields)))


def with_query_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the flags that the command's parameter of the type `RuleFlags` stands for."""
    declared = list(inspect.signature(command).parameters.values())
    (group,) = (each for each in declared if each.annotation in (RuleFlags, ListFlags, QueryFlags))
    place = declared.index(group)
    context = inspect.Parameter("click_context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
    flat = [*declared[:place], *map(_parameter, group.annotation.names), *declared[place + 1 :], context]

    @functools.wraps(command)
    def gathered(click_context: Any, **given: Any) -> None:
        values = {name: given.pop(name) for name in group.annotation.names}
        # What was left out may be set by a placement.
        typed = [name for name in values if click_context.get_parameter_source(name).name != "DEFAULT"]
        flags = group.annotation({name: values[name] for name in typed})
        command(**given, **{group.name: flags})

    signature = inspect.Signature([each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat])
    gathered.__dict__["__signature__"] = signature
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered


def _parameter(name: str) -> inspect.Parameter:
    field, form = Query.model_fields[name], flag_form(name)
    kind: Any = field.annotation
    description = field.description
    if form is not None:  # `Query` converts the text
        kind = list[str] | None if form.repeatable or form.ids else str | None
        description = f"{description}{' Give a,b,c or @FILE.' if form.ids else ''}"
        description = f"{description}{' Repeat for more.' if form.repeatable or form.ids else ''}"
    option = Option(flag_of(name), metavar=None if form is None else form.metavar, help=description)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=Annotated[kind, option]
    )


class Command(TyperCommand):
    """Typer silently keeps the last of a repeated flag, and cannot repeat one that takes two words, such as --boost."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given, two_word_flags = Counter(word.partition("=")[0] for word in args), []
        for each in self.params:
            flag = each.opts[0]
            if (each.metavar or "").startswith("["):
                args = _without_bare(args, flag)
            if getattr(each, "multiple", False):
                if " " in (each.metavar or ""):
                    two_word_flags.append(flag)
            elif given[flag] > 1 and flag in _GIVEN_ONCE:
                raise EnsueError(f"{flag} is given more than once. Give it once, with all of its ids or conditions.")
            elif given[flag] > 1 and flag.startswith("-") and not getattr(each, "is_flag", False):
                say(f"{flag} is given more than once, and only the last is used.")
        return super().parse_args(ctx, _joined(args, two_word_flags))


def _without_bare(args: list[str], flag: str) -> list[str]:
    """A flag whose value stands in brackets may come without one, and then means its default."""
    following = [*args[1:], "--end"]
    return [word for word, after in zip(args, following, strict=False) if word != flag or not _FLAG.match(after)]


def _joined(args: list[str], two_word_flags: list[str]) -> list[str]:
    """The two words after each of these flags become one. A forgotten second word does not swallow the next flag."""
    joined: list[str] = []
    for place, word in enumerate(args):
        if place >= 1 and args[place - 1] in two_word_flags:
            joined.append(f"{word} ")
        elif place >= 2 and args[place - 2] in two_word_flags and not _FLAG.match(word):
            joined[-1] += word
        else:
            joined.append(word)
    return joined
