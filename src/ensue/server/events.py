"""Posted events, given their times and checked before anything is stored."""

import time
import uuid

from ensue.core.clock import in_words, to_iso
from ensue.engine.engine import Engine
from ensue.errors import EnsueError
from ensue.server.limits import MAX_TIME_AHEAD
from ensue.server.messages import Event
from ensue.storage.live import LiveEvent


def live_events(engine: Engine, events: list[Event]) -> list[LiveEvent]:
    now, corpus = time.time_ns(), engine.saved.corpus
    if not corpus.clock:  # arrival gives the order, and only an id can tell two events apart
        return [LiveEvent(event.user, event.item, now, event.id or uuid.uuid4().hex) for event in events]
    # Live events do not move this bound, or each could push it further.
    bound, result = max(now, int(corpus.events.time[-1])) + MAX_TIME_AHEAD, []
    for row, event in enumerate(events):
        try:
            when = now if event.time is None else engine.parse_time(event.time)
        except EnsueError as error:
            raise EnsueError(f"events.{row}.time: {error} Nothing was stored.") from None
        if when > bound:
            raise EnsueError(
                f"events.{row}.time: {to_iso(when)} is over {in_words(MAX_TIME_AHEAD)} in the future. Check the "
                "sender's clock, unit and zone, or leave the time out. Nothing was stored."
            )
        result.append(LiveEvent(event.user, event.item, when, event.id))
    return result
