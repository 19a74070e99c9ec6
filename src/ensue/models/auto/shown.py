"""Teaching the ranker from shown lists: what was shown and not clicked is a negative."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data import tally
from ensue.data.arrays import scramble
from ensue.data.past import Past
from ensue.data.shown_lists import CLICKED, POSITION, ShownLists
from ensue.features.base import CandidateBatch, Feature
from ensue.features.impressions import WITH_IMPRESSIONS, ClickRate
from ensue.models.auto.components import offered
from ensue.models.auto.pipeline import Pipeline
from ensue.models.ranker import Examples, Ranker
from ensue.models.ranker.examples import padded
from ensue.models.ranker.learning import RankerLearner, listwise
from ensue.models.trainer import Trainer
from ensue.retrieval.base import NEXT, Batch

FEWEST_LISTS = 50
_MOST_LISTS = 16_000
_BLOCK_ROWS = 256
_POSITIONS = 32  # that have an effect of their own, beside a slope in the log of the position
_POSITION_PENALTY = 10.0
_EVENT_SHARE = 0.03
_EVENT_ROWS = 16
_AHEAD_EVERY = 4  # blocks
_WITHOUT_CONTEXT = 0.25


def read_impressions(pipeline: Pipeline, lists: ShownLists) -> None:
    """Give the ranker the features of impressions."""
    features = offered(Feature, pipeline.features[0].setup, [WITH_IMPRESSIONS])
    last = lists.past.take(np.array([len(lists) - 1]))
    totals = last.shown_counts(np.arange(last.n_items)[None]).amounts[0].sum(0)
    features[ClickRate.name].get_buffer("usual").fill_((totals[tally.CLICKED][-1] + 1) / (totals[tally.SHOWN][-1] + 2))
    pipeline.use(
        pipeline.retrievers, pipeline.rankers | {NEXT: pipeline.rankers[NEXT].with_features([*features.values()])}
    )


@torch.no_grad()
def _examples_of(ranker: Ranker, batch: Batch, lists: ShownLists) -> tuple[Examples, Tensor]:
    """With each candidate's position."""
    shown = lists.items
    last = batch.past.n_items - 1
    items = lists.grid(shown.items, last)
    real = lists.grid(np.ones(len(shown.items), dtype=bool))
    labels = lists.grid(shown.fields[CLICKED].astype(np.float32))
    examples = Examples.of(ranker, CandidateBatch(batch, items), real, labels, np.ones(len(items), dtype=bool))
    return examples, torch.from_numpy(lists.grid(shown.fields[POSITION].astype(np.int64)))


def learn_from_lists(
    ranker: Ranker,
    lists: ShownLists,
    batch_of: Callable[[Past], Batch],
    events: Examples,
    trainer: Trainer,
    is_first: bool,
) -> None:
    lists = lists.sample(_MOST_LISTS)
    lists = replace(lists, past=with_some_context(lists.past))
    blocks = []
    for number, block in enumerate(lists.blocks(_BLOCK_ROWS), 1):
        past = replace(block.past, ahead=number % _AHEAD_EVERY == 0)
        blocks.append(_examples_of(ranker, batch_of(past), block))
    trainer.caveat(
        "impressions",
        f"The ranker learns from {len(lists):,} shown lists what is clicked once it is shown. Next events also follow "
        "what was shown, so its figures among all items can be lower for it, and its probabilities are rough.",
    )
    learner = ListLearner(ranker, blocks, events, trainer, is_first)
    if learner.steps:
        trainer.train_briefly(learner)
    ranker.eval()


class ListLearner(RankerLearner):
    """Position adds to a logit in training alone, so the ranker need not explain its effect.

    Shown lists say nothing about the items that are never shown, so a share of the loss stays with the next events.
    """

    def __init__(
        self, ranker: Ranker, blocks: list[tuple[Examples, Tensor]], events: Examples, trainer: Trainer, is_first: bool
    ) -> None:
        super().__init__(ranker, Examples.join([examples for examples, _ in blocks]), trainer, is_new_task=is_first)
        self.positions = padded([positions for _, positions in blocks])
        self.slope = nn.Parameter(torch.zeros(()))
        self.by_position = nn.Parameter(torch.zeros(_POSITIONS + 1))
        self.of_events = RankerLearner(ranker, events, trainer)
        self._rng = np.random.default_rng(trainer.seed)

    def loss(self, batch: Tensor) -> tuple[Tensor, int]:
        total, count = super().loss(batch)
        total = total + self.by_position.square().sum() * _POSITION_PENALTY / self.fewest
        events = self.of_events
        for member, pool in enumerate(events.pools if events.fewest else ()):
            rows = torch.from_numpy(self._rng.choice(pool, _EVENT_ROWS))
            total = total + _EVENT_SHARE * listwise(events.logits(member, rows), events.examples.labels[rows])
        return total, count

    def logits(self, member: int, rows: Tensor) -> Tensor:
        positions = self.positions[rows]
        effects = self.slope * positions.clamp(min=1).log() + self.by_position[positions.clamp(max=_POSITIONS)]
        return super().logits(member, rows) + effects


def with_some_context(past: Past) -> Past:
    """Some requests lose all their context and some a part, so that the ranker does well without it."""
    rows = np.arange(len(past))

    def is_kept(salt: int, share: float) -> np.ndarray:
        return scramble(rows + (salt << 32)) >= share * 2.0**64

    context = {
        name: codes * (is_kept(0, _WITHOUT_CONTEXT) & is_kept(number, _WITHOUT_CONTEXT / 4))
        for number, (name, codes) in enumerate(past.context.items(), 1)
    }
    return replace(past, context=context) if context else past
