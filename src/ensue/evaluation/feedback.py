"""Which of a log's events are targets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensue.data.log import Log
from ensue.data.task import TYPE, VALUE, Feedback
from ensue.errors import EnsueError


def feedback_of(log: Log, target: Sequence[str] | None, min_value: float | None) -> Feedback:
    """Refuses choices that leave no target, and says what the log holds."""
    if target and not log.types:
        raise EnsueError("--target names event types. Say which column holds them, with --type-col.")
    if min_value is not None and VALUE not in log.fields:
        raise EnsueError("--min-value is a bound on events' values. Say which column holds them, with --value-col.")
    feedback = Feedback(log.types, log.types, VALUE in log.fields, min_value)
    if target:
        try:
            codes = dict.fromkeys(map(feedback.type_code, _names(target, log.types)))
        except EnsueError as error:
            raise EnsueError(f"Cannot use --target. {error} {_contents(log)}") from None
        feedback = replace(feedback, target=tuple(log.types[code] for code in codes))
    if not feedback.is_target(log.fields, len(log)).any():
        raise EnsueError(f"No event is a target. {_contents(log)} Lower --min-value, or change --target.")
    return feedback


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
