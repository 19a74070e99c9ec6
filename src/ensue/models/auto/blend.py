"""The parts nominate a short list, and the mixer orders it. `recommender.blending` fits both."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ensue.core.events import Events
from ensue.core.past import Past
from ensue.core.task import Task
from ensue.errors import EnsueError
from ensue.models import find_model
from ensue.models.auto import signals
from ensue.models.auto.mixer import CONTEXT, Mixer, Scaler
from ensue.models.base import Model
from ensue.models.settings import Settings
from ensue.models.tempo import TempoSettings
from ensue.models.transitions import Transitions
from ensue.nn.largest import largest

MEMBERS = 3
BLEND = -1
_COUNTED = ("trending", "recency", "popular")  # parts whose scores the item signals already hold
_SEQUENCE = ("tempo", "transitions")


class AutoSettings(TempoSettings):
    """The settings of `tempo`, which go to that part, and these."""

    parts: str = ""  # further models to blend, joined by +
    shortlist: int = Field(100, ge=1, le=2000)  # the nominations of `tempo`; every other part has half as many
    part_settings: dict[str, dict[str, Any]] = {}  # given as PART.KEY=VALUE; after fitting, all that were used

    @classmethod
    def parse(cls, given: Mapping[str, Any], model: str) -> Self:
        own = {key: value for key, value in given.items() if "." not in key}
        super().parse(own, model)  # so that `part_settings`, as a report shows it, is sound before it is added to
        for key in given.keys() - own.keys():
            part, _, name = key.partition(".")
            by_part = own.get("part_settings", {})
            own["part_settings"] = by_part | {part.lower(): by_part.get(part.lower(), {}) | {name: given[key]}}
        settings = super().parse(own, model)
        names = settings.part_names(two_sided=True)
        if "auto" in names or not settings.part_settings.keys() <= set(names):
            raise EnsueError(
                "auto takes settings only for its parts, and other models as parts: --set parts=caser+stam."
            )
        for name in names:
            settings.of_part(name)
        return settings

    def part_names(self, two_sided: bool) -> list[str]:
        further = [find_model(name).name for name in self.parts.replace(",", "+").split("+") if name.strip()]
        return list(dict.fromkeys([*_SEQUENCE, "trending", *["recency"] * two_sided, *further]))

    def of_part(self, name: str) -> Settings:
        given = self.model_dump(include=self.model_fields_set & TempoSettings.model_fields.keys())
        values = (given if name == "tempo" else {}) | self.part_settings.get(name, {})
        return find_model(name).settings_type.parse(values, name)


@dataclass(frozen=True)
class Evidence:
    """All that the mixer reads about a batch of requests."""

    items: Tensor  # [requests, candidates]; 0 where not `real`
    real: Tensor
    signals: Tensor  # [requests, candidates, width]
    context: Tensor


class Auto(Model):
    name = "auto"
    settings_type = AutoSettings
    reads_context = True
    settings: AutoSettings
    choice: Tensor  # BLEND or the number of the part to use alone: with the request time, and ahead of it

    def __init__(self, settings: AutoSettings, task: Task, parts: Mapping[str, Model] | None = None) -> None:
        super().__init__(settings, task)
        names = settings.part_names(task.two_sided)
        self.parts = dict(parts or {name: find_model(name)(settings.of_part(name), task) for name in names})
        self.networks = nn.ModuleDict(self.parts)
        self.mirror = Transitions(self.parts["transitions"].settings, task) if task.two_sided else None
        self.uses_request_time = any(part.uses_request_time for part in self.parts.values())
        sizes = {name: 3 if name in _SEQUENCE else 1 for name in names if name not in _COUNTED} | signals.SIZES
        absent = ["repeat"] * (not task.repeats) + ["reply", "other side"] * (not task.two_sided)
        self.groups = [group for group, size in sizes.items() if group not in absent for _ in range(size)]
        self.signal_scaler, self.context_scaler = Scaler(len(self.groups)), Scaler(CONTEXT)
        self.mixer = Mixer(len(self.groups), MEMBERS)
        self.register_buffer("choice", torch.full((2,), BLEND))
        # Until it is fitted, the blend is a plain sum, which suits a log too small to validate on.
        for group in ("tempo", "transitions", "popularity"):
            self.mixer.weights.data[:, self.groups.index(group)] = 1.0 if group == "tempo" else 0.3

    @classmethod
    def fit(cls, settings: Any, trainer: Any) -> Any:
        from ensue.models.auto.fitting import fit_blend

        return fit_blend(settings, trainer)

    def update(self, trainer: Any, news: float, epochs: int | None = None) -> None:
        for part in self.parts.values():
            part.update(trainer, news, epochs)
        super().update(trainer, news, epochs)

    def refresh(self, events: Events) -> None:
        if self.mirror:
            self.mirror.refresh(events.swapped())

    def submodels(self) -> list[Model]:
        return list(self.parts.values())

    def part_scores(self, past: Past, eligible: Tensor) -> dict[str, Tensor]:
        return {name: part.score_all(past, eligible).cpu() for name, part in self.parts.items()}

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        if alone := self._alone(past):
            return alone.score_all(past, eligible)
        scores = self.part_scores(past, eligible)
        evidence = self.evidence(past, eligible, scores)
        return merged(scores["tempo"], evidence, self.mix(evidence.signals, evidence.context))

    def mix(self, raw: Tensor, context: Tensor) -> Tensor:
        """The members' mean score, a few requests at a time so that the hidden layer stays in the cache."""
        chunks = zip(self.signal_scaler(raw).split(8), self.context_scaler(context).split(8), strict=True)
        return torch.cat([self.mixer(each[None], request.expand(MEMBERS, -1, -1)).mean(0) for each, request in chunks])

    def evidence(self, past: Past, eligible: Tensor, scores: dict[str, Tensor]) -> Evidence:
        told = self.uses_request_time and not past.ahead
        own = past.history(signals.OWN_EVENTS)
        open_scores = {name: torch.where(eligible, each, -1e30) for name, each in scores.items()}
        items, real = self._shortlist(past, eligible, open_scores)
        codes, now = items.numpy(), past.time if told else signals.last_times(past)
        found = signals.item_signals(past, codes)
        for name in scores.keys() - _COUNTED:
            found[name] = [(scores[name].gather(1, items) - open_scores[name].amax(1, keepdim=True)).numpy()]
        chance = open_scores["tempo"].log_softmax(1).gather(1, items)
        found["tempo"] += [chance.numpy(), codes >= self.parts["tempo"].task.n_items]
        found["transitions"] += self._associations(past, items)
        if self.task.repeats:
            found["repeat"] = signals.pair_signals(own, codes, now)
        if self.mirror:
            found["reply"] = signals.pair_signals(signals.approaches(past), codes, now)
            found["other side"] = [signals.other_side_signal(self.mirror, past, codes)]
        columns = [column for group in dict.fromkeys(self.groups) for column in found[group]]
        stacked = torch.from_numpy(np.stack(columns, axis=2, dtype=np.float32))
        return Evidence(items, real, stacked, torch.from_numpy(signals.context(past, told)))

    def _shortlist(self, past: Past, eligible: Tensor, scores: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        size, none = self.settings.shortlist, past.n_items
        counts = {name: min(none, size if name == "tempo" else -(-size // 2)) for name in scores}
        nominated = [largest(each, counts[name])[1].numpy() for name, each in scores.items()]
        recent = [past.history(size)] * self.task.repeats + [signals.approaches(past).latest(size)] * bool(self.mirror)
        nominated += [history.padded(history.items, size, "left") for history in recent]
        items = np.sort(np.concatenate(nominated, axis=1))
        dropped = (items < 0) | ~eligible.numpy()[np.arange(len(past))[:, None], items]
        dropped[:, 1:] |= items[:, 1:] == items[:, :-1]
        items = np.sort(np.where(dropped, none, items))[:, : max(1, (~dropped).sum(1).max())]
        return torch.from_numpy(items % none), torch.from_numpy(items < none)

    def _associations(self, past: Past, items: Tensor) -> list[np.ndarray]:
        """Transition evidence from the newest step alone, and from the whole history evenly."""
        counts = self.parts["transitions"]
        assert isinstance(counts, Transitions)
        history = past.history(counts.settings.max_length)
        history = history.where((history.items >= 0) & (history.items < len(counts.prior)))
        at_last = history.times == history.times[history.offsets[history.rows + 1] - 1]
        newest = history.where(at_last if self.task.ties_together else history.steps_back == 0)
        means = [
            counts.spread(each, 1 / each.lengths[each.rows].astype(np.float32), past.n_items)
            for each in (newest, history)
        ]
        return [np.log(each.gather(1, items).numpy() + 0.01) for each in means]

    def _alone(self, past: Past) -> Model | None:
        choice = int(self.choice[int(past.ahead)])
        return None if choice == BLEND else self.submodels()[choice]

    def baseline(self, scores: Tensor, eligible: Tensor) -> Tensor:
        return scores.masked_fill(~eligible, -1e30).logsumexp(1, keepdim=True)

    def shares(self, past: Past, eligible: Tensor) -> dict[str, Tensor]:
        """How much each score would fall if a group of signals were only average for the short list."""
        if alone := self._alone(past):
            return alone.shares(past, eligible)
        evidence = self.evidence(past, eligible, self.part_scores(past, eligible))
        real = evidence.real[..., None]
        average = (evidence.signals * real).sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1)
        whole, shares = self.mix(evidence.signals, evidence.context), {}
        for name in dict.fromkeys(self.groups):
            member = torch.tensor([group == name for group in self.groups])
            fall = whole - self.mix(torch.where(member, average, evidence.signals), evidence.context)
            shares[name] = torch.zeros(eligible.shape).scatter_add_(1, evidence.items, fall * evidence.real)
        return shares


def merged(rest: Tensor, evidence: Evidence, mixed: Tensor) -> Tensor:
    """Log-probabilities within the short list; below them all, every other item in the order of `rest`."""
    chances = mixed.masked_fill(~evidence.real, -1e30).log_softmax(1)
    floor = chances.masked_fill(~evidence.real, 0).amin(1, keepdim=True)
    scores = rest + (floor - 1 - rest.gather(1, evidence.items).masked_fill(~evidence.real, -1e4).amax(1, keepdim=True))
    return scores.scatter_reduce_(1, evidence.items, chances, "amax")
