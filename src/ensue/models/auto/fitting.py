"""Fitting the rankers of `auto` on events that its parts have not learned from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ensue.data.past import Past
from ensue.data.shown_lists import ShownLists
from ensue.data.targets import Targets
from ensue.errors import mention
from ensue.models.auto.examples import AHEAD, LAUNCH, WITH_TIME, HeldOut, cart_targets, with_new_items
from ensue.models.auto.pipeline import Pipeline
from ensue.models.auto.replies import temper
from ensue.models.auto.shown import (
    FEWEST_LISTS,
    learn_from_lists,
    learn_without_harm,
    list_examples,
    read_impressions,
    with_some_context,
)
from ensue.models.auto.trials import drop_unhelpful, drop_untestable
from ensue.models.base import Model
from ensue.models.ranker import Ranker, learn
from ensue.models.trainer import Trainer
from ensue.retrieval.base import CART, NEXT, Batch

_MOST_REQUESTS = 16_000
_MOST_CARTS = 1500
_MOST_CELLS = 300_000_000  # requests times items
_BLOCK_CELLS = 1 << 21
_BLOCK_ROWS = 256
_FEWEST_REQUESTS = 1000  # that are gathered whatever the time limit
_FEWEST_TARGETS = 30
_FEWEST_NEW_TARGETS = 300  # for a refit
_NEW_SHARE = 0.2  # for a refit: of the requests that the ranker was fitted on
_LONG_LOG = 5_000_000  # events: such a log has launches of its own, and a copy with items hidden takes gigabytes
_STANDARD_ERRORS = 2  # of the paired difference, beyond which a lead counts as real
_GATHERING = "gathering the ranker's examples"


def most_requests(targets: Targets) -> int:
    return min(_MOST_REQUESTS, max(500, _MOST_CELLS // targets.past.n_items))


@dataclass(frozen=True)
class RankerFit:
    pipeline: Pipeline
    parts: Mapping[str, Model]
    batch_of: Callable[[Past], Batch]
    trainer: Trainer
    shown_share: float | None

    def fit(self) -> None:
        targets = self.trainer.held_out()
        drop_untestable(self.pipeline, 0 if targets is None else len(targets), self.trainer)
        if targets is None or len(targets) < _FEWEST_TARGETS or not self._fit(targets, self._shown_lists()):
            self.trainer.caveat(
                "fallen back",
                "There are too few validation events to fit the ranker, so auto adds its parts with fixed weights.",
            )

    def refit(self) -> None:
        targets = self.trainer.held_out()
        if targets is None or not len(targets):
            return
        note = self.trainer.callback.note
        fitted_on = int(self.pipeline.rankers[NEXT].requests)
        lists = self._shown_lists()
        is_few = len(targets) < _FEWEST_NEW_TARGETS or len(targets.past) < _NEW_SHARE * fitted_on
        if lists is None and self.pipeline.uses_impressions and self.shown_share is not None:
            note("The ranker keeps its weights: it has learned from impressions, and too few came with these events.")
            return
        has_first_lists = lists is not None and not self.pipeline.uses_impressions
        if is_few and not (has_first_lists and len(targets) >= _FEWEST_TARGETS):
            note(f"The ranker keeps its weights: {len(targets):,} new targets are too few to refit it.")
            return
        note(f"The ranker is refitted on {len(targets):,} further targets.")
        if not self._fit(targets, lists):
            note("No retriever finds any of them, so the ranker keeps its weights.")

    @property
    def _uses_request_time(self) -> bool:
        return any(part.uses_request_time for part in self.parts.values())

    def _shown_lists(self) -> ShownLists | None:
        lists = self.trainer.shown_lists()
        if lists is not None and len(lists) < FEWEST_LISTS:
            self.trainer.callback.note(
                f"{len(lists)} shown lists with a click are too few for the ranker to learn from."
            )
            return None
        return lists

    def _fit(self, targets: Targets, lists: ShownLists | None) -> bool:
        """Whether there was anything to learn from."""
        pipeline = self.pipeline
        had_lists = pipeline.uses_impressions
        if lists is not None and not had_lists:
            read_impressions(pipeline, lists)
        targets = replace(targets, past=with_some_context(targets.past))
        most = most_requests(targets)
        held_out = self._held_out(targets.sample(most), most)
        if not self.trainer.agreed(bool(held_out.useful.any())):
            return False
        requests = min(most, len(targets.past))
        if lists is not None and self.shown_share is not None:
            if not had_lists:  # events alone would undo what earlier lists have taught
                held_out, _ = self._learn_next(held_out, requests)
            self._learn_with_share(lists, held_out, self.shown_share, is_first=not had_lists)
        else:
            held_out, gains = self._learn_next(held_out, requests)
            if lists is not None:
                shown = list_examples(pipeline.rankers[NEXT], lists, self.batch_of)
                taught = learn_without_harm(pipeline.rankers[NEXT], shown, held_out, self.trainer, not had_lists)
                gains = gains if taught is None else taught
            if not self.trainer.task.feedback.reciprocal:  # a part alone knows nothing of replies
                self._choose(held_out, gains)
        del held_out
        if CART in pipeline.rankers:
            self._fit_carts(targets.sample(_MOST_REQUESTS), min(most, _MOST_CARTS))

        # Rounding may differ between machines, so every process takes the first one's choices.
        pipeline.alone = self.trainer.agreed(pipeline.alone)
        pipeline.ranker.load_state_dict(self.trainer.agreed(pipeline.ranker.state_dict()))
        pipeline.eval()
        return True

    def _learn_next(self, held_out: HeldOut, requests: int) -> tuple[HeldOut, Tensor]:
        """Returns what is held out without the trials that were dropped, and its examples' DCG@10."""
        pipeline = self.pipeline
        is_first_fit = not pipeline.rankers[NEXT].requests  # over many refits, chance would drop every trial
        gains = self._learn(pipeline.rankers[NEXT], held_out, requests)
        if is_first_fit and (dropped := drop_unhelpful(pipeline, held_out.examples, self.trainer)):
            held_out = held_out.without(dropped)
            gains = self._learn(pipeline.rankers[NEXT], held_out, requests)
        if self.trainer.task.feedback.reciprocal:
            temper(pipeline.rankers[NEXT], held_out.examples, self.trainer)
        return held_out, gains

    def _learn_with_share(self, lists: ShownLists, held_out: HeldOut, share: float, is_first: bool) -> None:
        ranker = self.pipeline.rankers[NEXT]
        shown = list_examples(ranker, lists, self.batch_of)
        learn_from_lists(ranker, shown, held_out.examples, self.trainer, share, is_first)
        self.pipeline.alone = [None, None]
        setting = mention("--set", {"shown_share": str(share)})
        self.trainer.caveat(
            "impressions",
            f"The ranker learns from {len(shown.examples):,} shown lists. With {setting}, its lists among all items "
            "can be far worse for it, and its probabilities are rough.",
        )

    def _held_out(self, targets: Targets, most: int) -> HeldOut:
        """Requests with their time and without it; with a catalogue, some also with items hidden."""
        trainer = self.trainer.share(0.6)
        count = len(targets.past)
        variants = {WITH_TIME: targets}
        if self._uses_request_time and 2 * count <= most:
            variants[AHEAD] = targets.made_ahead()
        elif self._uses_request_time:  # there are enough for each request to serve once
            is_ahead = np.arange(count) % 3 == 0
            variants[WITH_TIME] = targets.take(np.flatnonzero(~is_ahead))
            variants[AHEAD] = targets.take(np.flatnonzero(is_ahead)).made_ahead()
        blocks = []
        for variant, each in variants.items():
            blocks += self._gather(each, trainer.share(0.5), variant)
        if trainer.task.item_features and len(trainer.seen) < _LONG_LOG:
            parts = self.parts["tempo"], self.parts["transitions"], self.pipeline
            with with_new_items(parts, targets.take(np.arange(0, count, 4)), trainer.seen) as launches:
                blocks += self._gather(launches, trainer, LAUNCH)
        return HeldOut.join(blocks)

    @torch.no_grad()
    def _gather(self, targets: Targets, trainer: Trainer, variant: int = WITH_TIME) -> list[HeldOut]:
        count = len(targets.past)
        size = min(_BLOCK_ROWS, max(16, _BLOCK_CELLS // targets.past.n_items))
        starts = np.random.default_rng(0).permutation(np.arange(0, count, size))
        blocks = []
        for done, start in enumerate(starts, start=1):
            block = targets.take(np.arange(start, min(start + size, count)))
            blocks.append(HeldOut.of(self.pipeline.retrieve(self.batch_of(block.past)), block, variant))
            trainer.callback.progress(_GATHERING, done / len(starts))
            if done * size >= _FEWEST_REQUESTS and done < len(starts) and trainer.seconds_left() <= 0:
                trainer.caveat("cut short", "The time limit left the ranker fewer examples than there were.")
                trainer.callback.progress(_GATHERING, 1)
                break
        return blocks

    def _fit_carts(self, targets: Targets, most: int) -> None:
        trainer = self.trainer
        carts = [
            cart_targets(targets, trainer.task, trainer.seen, anonymous).sample(most) for anonymous in (False, True)
        ]
        if len(carts[0]) < _FEWEST_TARGETS:
            return
        held_out = HeldOut.join([block for each in carts for block in self._gather(each, trainer.share(0.3))])
        if trainer.agreed(bool(held_out.useful.any())):
            self._learn(self.pipeline.rankers[CART], held_out, len(carts[0].past))

    def _learn(self, ranker: Ranker, held_out: HeldOut, requests: int) -> Tensor:
        """Returns the DCG@10 of each example."""
        gains = learn(ranker, held_out.examples, self.trainer)
        ranker.log_recall.fill_(math.log(max(1, float(held_out.examples.labels.sum())) / held_out.sizes.sum()))
        ranker.requests.fill_(requests)
        return gains

    def _choose(self, held_out: HeldOut, of_examples: Tensor) -> None:
        """Keep the ranker unless a part clearly beats it on users that it did not learn from.

        The benefit of the doubt is the ranker's: it is scored by lone members, which are weaker than their mean, and
        against the luckiest of the parts.
        """
        gains = np.zeros(len(held_out.useful))
        gains[held_out.useful] = of_examples.numpy()
        for ahead in (False, True):
            rows = held_out.variant == (AHEAD if ahead and self._uses_request_time else WITH_TIME)
            totals = {name: each[rows].sum() for name, each in held_out.part_gains.items()}
            best = max(totals, key=totals.__getitem__)
            leads = gains[rows] - held_out.part_gains[best][rows]
            doubt = _STANDARD_ERRORS * leads.std() * len(leads) ** 0.5
            self.pipeline.alone[ahead] = best if leads.sum() < -doubt else None
            if ahead:
                continue
            total = held_out.sizes[rows].sum()
            figures = f"held-out NDCG@10 {gains[rows].sum() / total:.4f} against {totals[best] / total:.4f}"
            part = f"its best part, {best} ({figures})"
            if leads.sum() < -doubt:
                self.trainer.caveat("fallen back", f"auto falls back on {part}, so its probabilities are rough.")
            else:
                verdict = "beats" if leads.sum() > doubt else "is level with"
                self.trainer.callback.note(f"The ranker {verdict} {part}.")
