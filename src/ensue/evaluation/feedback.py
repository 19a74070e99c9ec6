"""Which of a log's events are targets, and which are negative."""

from collections.abc import Sequence

import numpy as np

from ensue.data.context import PREFIX, ContextColumn
from ensue.data.log import Log
from ensue.data.task import HIDE, TYPE, VALUE, Feedback
from ensue.errors import EnsueError, mention
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.reciprocal import with_replies


def with_feedback(log: Log, protocol: Protocol) -> tuple[Log, Feedback]:
    """The log in the feedback's type codes. Refuses choices that leave no target, and says what the log holds."""
    for flag, names in ((mention("--target"), protocol.target), (mention("--negative-types"), protocol.negative_types)):
        if names and not log.types:
            raise EnsueError(f"{flag} names event types. Say which column holds them, with {mention('--type-col')}.")
    if protocol.min_value is not None and VALUE not in log.fields:
        raise EnsueError(
            f"{mention('--min-value')} is a bound on events' values. "
            f"Say which column holds them, with {mention('--value-col')}."
        )
    negative = _types_named(mention("--negative-types"), protocol.negative_types, log)
    target = _types_named(mention("--target"), protocol.target, log)
    types = tuple(name for name in log.types if name not in negative and name.casefold() != HIDE)
    for name in set(target) - set(types):
        raise EnsueError(
            f"The type '{name}' is negative, so it cannot be a {mention('--target')}. Leave it out of one of them."
        )
    if log.types and not types:
        raise EnsueError(f"Every event is negative. {_contents(log)} Name fewer {mention('--negative-types')}.")
    negative = tuple(name for name in negative if name.casefold() != HIDE)
    feedback = Feedback(
        types, target or types, VALUE in log.fields, protocol.min_value, negative, context=_context_of(log)
    )
    feedback = with_replies(feedback, log, protocol)
    coded = feedback.coded(log)
    if not feedback.is_target(coded.fields, len(log)).any():
        raise EnsueError(
            f"No event is a target. {_contents(log)} Lower {mention('--min-value')}, or change {mention('--target')}."
        )
    return coded, feedback


def _context_of(log: Log) -> tuple[ContextColumn, ...]:
    """The latest events, which may be tested on, have no say in which values are the commonest."""
    fields = [name for name in log.labels if name.startswith(PREFIX)]
    early = log.time <= np.quantile(log.time, 0.8, method="lower") if fields else None
    return tuple(
        ContextColumn.of(name.removeprefix(PREFIX), log.fields[name][early], log.labels[name]) for name in fields
    )


def _types_named(flag: str, given: Sequence[str] | None, log: Log) -> tuple[str, ...]:
    """In the log's own spelling."""
    known = Feedback(log.types, log.types)
    try:
        codes = dict.fromkeys(map(known.type_code, _names(given or (), log.types)))
    except EnsueError as error:
        raise EnsueError(f"Cannot use {flag}. {error} {_contents(log)}") from None
    return tuple(known.type_names[code] for code in codes)


def _names(target: Sequence[str], types: Sequence[str]) -> list[str]:
    """Commas separate names, except in a type that has one."""
    names = []
    for text in target:
        names += [text] if text in types else text.split(",")
    return names


def _contents(log: Log) -> str:
    facts = []
    if log.types:
        counts = np.bincount(log.fields[TYPE], minlength=len(log.types))
        facts.append(", ".join(f"{count:,} {name}" for name, count in zip(log.types, counts, strict=True)))
    if VALUE in log.fields:
        values = log.fields[VALUE][~np.isnan(log.fields[VALUE])]
        facts.append(f"values from {values.min():g} to {values.max():g}" if len(values) else "only blank values")
    return f"The log holds {', and '.join(facts)}."
