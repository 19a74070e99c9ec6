"""How many of the ids that callers send are missing from the model file. A sudden rise shows a broken export."""

from collections import deque
from collections.abc import Iterable

from ensue.data.events import Side
from ensue.engine.engine import Engine

_RECENT = 1000  # ids on each side


class UnknownIds:
    def __init__(self) -> None:
        self._recent: dict[Side, deque[bool]] = {"user": deque(maxlen=_RECENT), "item": deque(maxlen=_RECENT)}

    def observe(self, engine: Engine, side: Side, texts: Iterable[str]) -> None:
        in_file = len(engine.artifact.dataset.ids(side))
        self._recent[side].extend(not 0 <= code < in_file for code in engine.ids[side].encode(texts).tolist())

    def shares(self) -> dict[Side, float]:
        return {side: sum(recent) / max(1, len(recent)) for side, recent in self._recent.items()}
