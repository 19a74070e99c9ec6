"""The parts nominate a short list, and the blend orders it. A score is the log of an item's chance to come next."""

from collections.abc import Mapping
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.arrays import places_in
from ensue.data.candidates import Candidates, union
from ensue.data.clock import DAY
from ensue.data.events import Events, Side
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.models import find_model
from ensue.models.auto import content, crowd, fitting, own
from ensue.models.auto.blend import Blend
from ensue.models.auto.carts import CART_SIGNALS
from ensue.models.auto.evidence import Evidence, evidence_of, groups_of
from ensue.models.auto.settings import AutoSettings
from ensue.models.auto.shortlist import Shortlist
from ensue.models.base import Learner, Model, seeded
from ensue.models.baselines.cooccurrence import Cooccurrence
from ensue.models.baselines.item_pairs import WHOLE_ROW_ITEMS
from ensue.models.baselines.transitions import Transitions
from ensue.models.trainer import Trainer
from ensue.models.transformer.tempo import Tempo

_FIRST_WEIGHTS = {"tempo": 1.0, "transitions": 0.3, "popularity": 0.3}
_FIRST_CART_WEIGHTS = {"tempo": 0.3, "cooccurrence": 2.0}
_CART_HALF_LIVES = 5  # in the span of the log
_FLAT_NAMES = ("mixer.", "signal_scaler.", "context_scaler.")  # where version 1 of the model file has the blend


class Auto(Model):
    name = "auto"
    settings_type = AutoSettings
    reads_context = True
    calibrated = True
    settings: AutoSettings
    choice: Tensor  # BLEND or the number of the part to use alone: with the request time, and ahead of it
    comeback_rates: Tensor
    trend_leaders: Tensor

    def __init__(self, settings: AutoSettings, task: Task, parts: Mapping[str, Model] | None = None) -> None:
        super().__init__(settings, task)
        names = settings.part_names(task.two_sided)
        self.parts = {name: parts[name] if parts else find_model(name)(settings.of_part(name), task) for name in names}
        self.networks = nn.ModuleDict(self.parts)
        self.uses_request_time = any(part.uses_request_time for part in self.parts.values())
        self.mirror = Transitions(self.transitions.settings, task) if task.two_sided else None
        self.groups = groups_of(settings, task)
        self.blend = Blend(self.groups, _FIRST_WEIGHTS)
        self.register_buffer("choice", torch.full((2,), fitting.BLEND))
        self.cooccurrence: Cooccurrence | None = None
        if settings.carts:
            self.cooccurrence = Cooccurrence(settings.of_part("cooccurrence"), task)
            self.cart_blend = Blend(self.groups + ["cooccurrence"] * CART_SIGNALS, _FIRST_CART_WEIGHTS)
        if settings.habits and task.repeats:
            self.register_buffer("comeback_rates", torch.zeros(1))
        if not settings.whole_rows:
            self.register_buffer("trend_leaders", torch.zeros(0, dtype=torch.int64))
        for column in range(task.item_groups):
            self.register_buffer(f"leaders_{column}", torch.zeros(1, content.LEADERS, dtype=torch.int32))

    @property
    def tempo(self) -> Tempo:
        return cast(Tempo, self.parts["tempo"])

    @property
    def transitions(self) -> Transitions:
        return cast(Transitions, self.parts["transitions"])

    @property
    def trend_half_life(self) -> float:
        return self.parts["trending"].settings.half_life_days * DAY

    def submodels(self) -> list[Model]:
        return list(self.parts.values())

    def vectors(self, events: Events, side: Side) -> Tensor | None:
        return self.tempo.vectors(events, side)

    def basket_cosines(self, past: Past, eligible: Tensor) -> Tensor | None:
        return None if self.cooccurrence is None else self.cooccurrence.score_all(past, eligible)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if "blend.requests" not in weights:
            weights = {
                f"blend.{name}" if name.startswith(_FLAT_NAMES) else name: each for name, each in weights.items()
            }
            weights = self.blend.state_dict(prefix="blend.") | weights
        super().load_weights(weights)

    # Fitting

    @classmethod
    def fit(cls, settings: AutoSettings, trainer: Trainer) -> Self:
        events, task, parts = trainer.events, trainer.task, {}
        kinds = [find_model(name) for name in settings.part_names(task.two_sided)]
        kinds.sort(key=lambda kind: issubclass(kind, Learner))  # counting is quick; learners share the time it leaves
        for number, kind in enumerate(kinds):
            share = 0.75 / (len(kinds) - number) if issubclass(kind, Learner) else 0.15
            parts[kind.name] = trainer.share(share).fit(kind, settings.of_part(kind.name))

        used = {name: part.settings.model_dump(mode="json") for name, part in parts.items()}
        half_life = round(max(1, int(events.time[-1] - events.time[0]) / DAY / _CART_HALF_LIVES), 1)
        pairs = Cooccurrence.sized(settings.of_part("cooccurrence"), events, task)
        used.setdefault("cooccurrence", pairs.with_defaults(half_life_days=half_life).model_dump(mode="json"))
        settings = settings.with_defaults(habits=True, carts=True, whole_rows=events.n_items <= WHOLE_ROW_ITEMS)
        with seeded(trainer.seed):
            model = cls(settings.model_copy(update=used["tempo"] | {"part_settings": used}), task, parts)
        model.count(events)
        fitting.fit_blends(model.eval(), trainer)
        return model.eval()

    def update(self, trainer: Trainer, new_share: float, epochs: int | None = None) -> None:
        """The blend goes first: it must learn how the parts do on events that they have not seen."""
        fitting.refit_blends(self, trainer.share(0.3))
        for part in self.parts.values():
            part.update(trainer, new_share, epochs)
        self.task = self.tempo.task  # loading sizes every part by it, and a network grows only when it trains
        self.count(trainer.events)

    def refresh(self, events: Events) -> None:
        for part in self.parts.values():
            part.refresh(events)
        self.count(events)

    def count(self, events: Events) -> None:
        """Rebuild the counts that belong to no part."""
        if self.mirror is not None:
            self.mirror.refresh(events.swapped())
        if self.cooccurrence is not None:
            self.cooccurrence.refresh(events)
        if self.settings.habits and self.task.repeats:
            self.comeback_rates = torch.from_numpy(own.comeback_rates(events))
        if not self.settings.whole_rows:
            self.trend_leaders = torch.from_numpy(crowd.trend_leaders(events, self.trend_half_life))
        for column in range(self.task.item_groups):
            assert events.item_attributes.groups is not None
            leaders = content.group_leaders(events, events.item_attributes.groups[:, column])
            setattr(self, f"leaders_{column}", torch.from_numpy(leaders))

    # Scoring

    def reads_basket(self, past: Past) -> bool:
        return past.basket is not None and self.cooccurrence is not None

    def retrieve(self, past: Past, n: int, eligible: np.ndarray, allowed: np.ndarray) -> Candidates:
        if self._alone(past) is not None:
            return super().retrieve(past, n, eligible, allowed)
        shortlist = self._shortlist(past, eligible)
        items, scores = self._chances(shortlist, shortlist.further(n, allowed))
        return Candidates(scores, np.minimum(items, past.n_items - 1))

    def score(self, past: Past, items: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        if self._alone(past) is not None:
            return super().score(past, items, eligible)
        scored, scores = self._chances(self._shortlist(past, eligible), items)
        return np.take_along_axis(scores, places_in(scored, items), 1)

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        """For callers that need whole rows: below the short list, every other item stands in `tempo`'s order."""
        if (part := self._alone(past)) is not None:
            scores = part.score_all(past, eligible).cpu()
            scores = scores if part.log_scores else scores.clamp(min=1e-35).log()
            return scores - scores.masked_fill(~eligible, -1e4).logsumexp(1, keepdim=True)
        shortlist = self._shortlist(past, eligible.numpy())
        items, chances = map(torch.from_numpy, self._chances(shortlist, None))
        real, rest = items < past.n_items, torch.from_numpy(shortlist.scores["tempo"].scores)
        floor = chances.masked_fill(~real, 0).amin(1, keepdim=True)
        best = rest.gather(1, torch.from_numpy(shortlist.best["tempo"][:, :1]).clamp(min=0))
        return (rest + (floor - 1 - best)).scatter_reduce_(1, items * real, chances, "amax")

    def shares(self, past: Past, items: np.ndarray, eligible: np.ndarray) -> dict[str, np.ndarray]:
        """How much each score would fall if a group of signals were only average for the short list."""
        if (part := self._alone(past)) is not None:
            return part.shares(past, items, eligible)
        shortlist, blend = self._shortlist(past, eligible), self._blend(past)
        scored = union([shortlist.items, items], past.n_items)
        evidence = evidence_of(self, shortlist, scored)
        listed = torch.from_numpy(_is_listed(shortlist, scored))[:, None]
        average = (evidence.signals * listed).sum(2, keepdim=True) / listed.sum(2, keepdim=True).clamp(min=1)
        signals = evidence.signals.take_along_dim(torch.from_numpy(places_in(scored, items))[:, None], 2)
        whole, shares = self._logits(blend, Evidence(signals, evidence.context)), {}
        for name in dict.fromkeys(blend.groups):
            member = torch.tensor([group == name for group in blend.groups])[:, None]
            without = Evidence(torch.where(member, average, signals), evidence.context)
            shares[_in_users_words(name, past)] = (whole - self._logits(blend, without)).numpy()
        return shares

    def _alone(self, past: Past) -> Model | None:
        choice = self.choice.tolist()[past.ahead]
        return None if choice == fitting.BLEND or self.reads_basket(past) else self.submodels()[choice]

    def _blend(self, past: Past) -> Blend:
        return self.cart_blend if self.reads_basket(past) else self.blend

    def _shortlist(self, past: Past, eligible: np.ndarray) -> Shortlist:
        """The latest is kept, since rules may ask for more of the same requests."""
        latest: list[Shortlist] = self.memo("shortlist", list, source=past)
        if not latest or latest[0].eligible is not eligible:
            latest[:] = [Shortlist.of(self, past, eligible)]
        return latest[0]

    @torch.inference_mode()
    def _logits(self, blend: Blend, evidence: Evidence) -> Tensor:
        return blend.logits(evidence.signals, evidence.context, self.memo(blend, blend.mixer.averaged))

    def _chances(self, shortlist: Shortlist, further: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The short list with any further items, and their log chances.

        A further item gets the chance that it would have as the only one to join the list, so it moves no other score.
        """
        n_items, blend = shortlist.past.n_items, self._blend(shortlist.past)
        items = shortlist.items if further is None else union([shortlist.items, further], n_items)
        logits = self._logits(blend, evidence_of(self, shortlist, items)).numpy()
        listed = items < n_items if further is None else _is_listed(shortlist, items)
        top = logits.max(1, keepdims=True, where=listed, initial=-1e4)
        log_sum = top + np.log(
            np.exp(logits - top, where=listed, out=np.zeros_like(logits)).sum(1, keepdims=True) + 1e-9
        )
        if further is not None:
            log_sum = np.where(listed, log_sum, np.logaddexp(log_sum, logits))
        scores = logits - log_sum + blend.log_recall.item()
        scores[items == n_items] = -np.inf
        return items, scores


def _is_listed(shortlist: Shortlist, items: np.ndarray) -> np.ndarray:
    found = np.take_along_axis(shortlist.items, places_in(shortlist.items, items), 1)
    return (found == items) & (items < shortlist.past.n_items)


def _in_users_words(group: str, past: Past) -> str:
    kind, _, column = group.partition(" #")
    return f"{kind} {past.item_attributes.group_names[int(column)]}" if kind in ("taste", "trend in") else group
