"""Fitting one model on a split, with every choice made on validation events."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ensue.core.events import Events, Side
from ensue.core.task import Task
from ensue.evaluation.judging import judge
from ensue.evaluation.splits import VALIDATION, Split
from ensue.evaluation.targets import targets_of
from ensue.models.base import Learner, Model
from ensue.models.settings import Settings
from ensue.ranking.ranker import Ranker
from ensue.training.loop import train
from ensue.training.memory import check_memory
from ensue.training.run import Run

_VALIDATION_CELLS = 60_000_000  # requests times items in one validation
_CATCH_UP_EPOCHS = 0.2  # as a share of the epochs of a fit
_CATCH_UP_PACE = 0.5
_MUCH_NEWS = 0.2  # the share of new events that gets the whole of that training


@dataclass
class Fitted:
    model: Model
    targets: int = 0  # training targets seen
    seconds: float = 0.0  # spent on them


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a while, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        torch.manual_seed(seed)
        yield


def build(kind: type[Model], settings: Settings, task: Task, seed: int) -> Model:
    with seeded(seed):
        return kind(settings, task).eval()


def validator(split: Split, sides: Sequence[Side]) -> Callable[[Model], float] | None:
    """Mean NDCG@10 on a fixed sample of validation targets, if there are any."""
    samples = [targets_of(split, VALIDATION, side) for side in sides]
    samples = [each.sample(min(5000, max(300, _VALIDATION_CELLS // each.past.n_items))) for each in samples]
    if not all(len(each) for each in samples):
        return None
    return lambda model: sum(judge(Ranker(model), each).ndcg() for each in samples) / len(samples)


def fit_model(
    kind: type[Model], settings: Settings, split: Split, side: Side, run: Run, as_part: bool = False
) -> Fitted:
    """A model of the training events, for requests from `side`."""
    events = split.before(VALIDATION).seen_from(side)
    task = split.task(events)
    settings = kind.sized(settings, events, task) if issubclass(kind, Learner) else settings
    check_memory(kind.name, settings, events)
    validate = validator(split, split.sides if kind.serves_both_sides and not as_part else [side])
    if not issubclass(kind, Learner):
        return Fitted(_best_counter(kind, settings, events, task, validate, run))
    model = build(kind, settings, task, run.seed)
    assert isinstance(model, Learner)
    record = train(model, events, run, validate and (lambda: validate(model)))
    if record.out_of_time:
        run.watcher.note(f"The time limit ended the training of {kind.name} in epoch {record.epochs}.")
    elif record.best_epoch and record.epochs < model.settings.epochs:
        # Catching up goes by the epochs, which must then be those that were of use.
        model.settings = settings.model_copy(update={"epochs": record.best_epoch})
    return Fitted(model, record.targets, record.seconds)


def _best_counter(
    kind: type[Model],
    settings: Settings,
    events: Events,
    task: Task,
    validate: Callable[[Model], float] | None,
    run: Run,
) -> Model:
    """Search the settings that the user left open, one at a time."""
    space = {key: values for key, values in settings.space.items() if key not in settings.model_fields_set}

    def counted(choice: Settings) -> Model:
        model = build(kind, choice, task, run.seed)
        model.refresh(events)
        return model.eval()

    best = counted(kind.sized(settings, events, task))
    if not validate or not space:
        return best
    best_score = validate(best)
    for number, (key, values) in enumerate(space.items()):
        assert isinstance(values, tuple)
        for value in values:
            if value != getattr(best.settings, key) and run.seconds_left() > 0:
                model = counted(best.settings.model_copy(update={key: value}))
                if (score := validate(model)) > best_score:
                    best, best_score = model, score
        run.watcher.progress(kind.name, (number + 1) / len(space))
    return best


def catch_up(
    model: Model, events: Events, run: Run, weights: bool = True, epochs: int | None = None, news: float = 1.0
) -> None:
    """Bring a model, and any parts of it, up to a longer log: count again, and if `weights`, go on training.

    `news` is the share of the log that is new. Less news gets less training, so that frequent updates do not overfit.
    """
    for part in model.submodels():
        catch_up(part, events, run, weights, epochs, news)
    if not isinstance(model, Learner):
        model.grow(events)
        model.refresh(events)
    elif weights:
        with seeded(run.seed):
            model.grow(events)
        effort = max(1, _CATCH_UP_EPOCHS * model.settings.epochs) * min(1, news / _MUCH_NEWS)
        rounds, pace = epochs or max(1, round(effort)), _CATCH_UP_PACE * (1 if epochs else min(1, effort) ** 0.5)
        if train(model, events, run, epochs=rounds, pace=pace, catching_up=True).out_of_time:
            run.watcher.note(f"The time limit ended the training of {model.name} on the newest events.")
    model.eval()
