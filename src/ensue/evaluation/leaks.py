"""Ways in which the user's own inputs can show a model what the test holds."""

import numpy as np

from ensue.data.arrays import counts_of
from ensue.data.catalogue import AVAILABLE_FROM
from ensue.data.events import Events, Side, other
from ensue.data.identity import first_occurrences
from ensue.evaluation.splits import TEST, Split


def possible_leaks(split: Split) -> list[str]:
    """A message for each way that applies."""
    if not split.target_counts[TEST]:
        return []
    messages = []
    if split.protocol.split == "given":
        if count := _copied_events(split):
            messages.append(f"Test events that stand in an earlier part too: {count:,}. Give each event once.")
        if count := _users_out_of_order(split.events, split.phase):
            messages.append(f"Users with an event in an earlier part that comes after one in a later part: {count:,}.")
    for side in split.sides:
        if count := _early_candidates(split, side):
            messages.append(
                f"{other(side).capitalize()}s that had no event before the test, but are candidates from its start: "
                f"{count:,}. If they came later, give their dates in the catalogue's column {AVAILABLE_FROM}."
            )
    return messages


def _copied_events(split: Split) -> int:
    later, first = first_occurrences(split.events)
    return int(((split.phase[later] == TEST) != (split.phase[first] == TEST)).sum())


def _users_out_of_order(events: Events, phase: np.ndarray) -> int:
    """How many users' futures a model would learn from."""
    positions = events.by_user.positions
    user = events.user[positions]
    falls = (np.diff(phase[positions]) < 0) & (np.diff(user) == 0)
    return len(np.unique(user[1:][falls]))


def _early_candidates(split: Split, side: Side) -> int:
    """How many of the test's answers for `side` are candidates only because today's catalogue has them, undated."""
    events = split.events.seen_from(side)
    attributes = events.item_attributes
    if not split.is_by_time or attributes.listed is None or attributes.available_from is not None:
        return 0
    earlier = counts_of(split.before(TEST).seen_from(side).item, events.n_items)
    tested = np.unique(events.item[split.phase == TEST])
    return int((attributes.listed[tested] & (earlier[tested] == 0)).sum())
