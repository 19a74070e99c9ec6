"""The one error that users are meant to see, and its wording for each kind of caller.

Errors and notes are written with command-line flags. Python and the server reword them on the way out.
"""

import re
from collections.abc import Container, Iterable
from difflib import get_close_matches

_SWITCHES = (
    "two-sided",
    "same-population",
    "refit",
    "market",
    "explain",
    "facts",
    "ahead",
    "force",
    "keep-stray-times",
)
_CHOICES = "none|last|time|ratio|together|order|allow|exclude|auto|cpu|cuda|excel|s|ms|day-first|month-first"
_ARGUMENT_NAMES = {"set": "settings", "user": "users", "item": "items"}
# Users' own text stands in quotes and a whole command is still a command, so neither is reworded.
_VERBATIM = r"""(?<!\w)'[^']*'(?!\w)|"[^"]*"|`[^`]*`|\bensue [a-z-]+ [^,;]*?(?=[,;]|\.\s|$)"""
# After these flags stands a word from the user's own data, unless the sentence simply goes on.
_OWN_WORD = (
    r"(?:(?<=--null )|(?<=--target )|(?<=--model )|(?<=-col )|(?<=--encoding ))"
    r"(?!(?:and|or|if|is|to|for|with|names|takes|needs|has|a|an|the)\b)[\w\\/-]+"
)
_VALUE = (
    rf"(?P<literal>\d+(?:\.\d+)?|'[^']*')|(?P<text>{_CHOICES}|{_OWN_WORD}|%\S*\w)|(?P<key>[\w.]+)=(?P<setting>[\w+]+)"
)
_FLAG = re.compile(rf"{_VERBATIM}|(?<![^\s(])(?:--|-(?=k\b))(?P<flag>[a-z][a-z-]*)(?: (?:{_VALUE})(?![\w-]))?")


class EnsueError(ValueError):
    """Bad input or a request that cannot be met. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> EnsueError:
    """The error for a name that is not among `known`, offering the nearest one."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    offer = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return EnsueError(f"There is no {kind} '{name}'.{offer} Choose from: {', '.join(names) or '(none)'}.")


def flag_of(name: str) -> str:
    """The flag for an argument or a field."""
    return "-k" if name == "k" else "--" + name.replace("_", "-")


def as_arguments(message: str) -> str:
    """For Python: `--time-col none` becomes `time="none"`, and `--two-sided` becomes `two_sided=True`."""
    return _FLAG.sub(_argument, message)


def as_fields(message: str, fields: Container[str]) -> str:
    """For HTTP: `--max-per` becomes `max_per`. Flags that are no fields are the operator's, and stay."""

    def field(match: re.Match[str]) -> str:
        name = (match["flag"] or "").replace("-", "_")
        return name + message[match.end("flag") : match.end()] if name in fields else match[0]

    return _FLAG.sub(field, message)


def _argument(match: re.Match[str]) -> str:
    flag = match["flag"]
    if flag is None:
        return match[0]
    name = _ARGUMENT_NAMES.get(flag, flag.removesuffix("-col").replace("-", "_"))
    rest = match.string[match.end("flag") : match.end()]
    if flag in _SWITCHES:
        return f"{name}=True{rest}"
    if match["literal"]:
        return f"{name}={match['literal']}"
    if match["text"]:
        return f'{name}="{match["text"]}"'
    if match["key"]:
        return f'{name}={{"{match["key"]}": "{match["setting"]}"}}'
    return f"{name}="
