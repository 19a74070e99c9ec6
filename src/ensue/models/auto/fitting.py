"""Fitting the blends of `auto` on events that its parts have not learned from."""

import copy
import math
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from ensue.data.targets import Targets
from ensue.models.auto.blend import Blend
from ensue.models.auto.evidence import content_groups
from ensue.models.auto.examples import (
    AHEAD,
    LAUNCH,
    TOLD,
    Examples,
    cart_targets,
    gather,
    with_new_items,
)
from ensue.models.auto.learning import learn
from ensue.models.trainer import Trainer

if TYPE_CHECKING:
    from ensue.models.auto.model import Auto

BLEND = -1
_MOST_REQUESTS, _MOST_CARTS = 16_000, 1500
_MOST_CELLS = 300_000_000  # requests times items
_FEWEST_TARGETS = 30
_LONG_LOG = 5_000_000  # events: such a log has launches of its own, and a copy with items hidden takes gigabytes
_STANDARD_ERRORS = 2  # of the paired difference, beyond which a lead counts as real
_FEWEST_NEW_TARGETS, _NEW_SHARE = 300, 0.2  # for a refit; the share is of the requests that the blend was fitted on


def fit_blends(model: "Auto", trainer: Trainer) -> None:
    targets = trainer.held_out()
    if targets is None or len(targets) < _FEWEST_TARGETS or not _fit(model, targets, trainer):
        message = "There are too few validation events to fit the blend, so auto adds its parts with fixed weights."
        trainer.caveat("fallen back", message)


def refit_blends(model: "Auto", trainer: Trainer) -> None:
    targets = trainer.held_out()
    if targets is None or not len(targets):
        return
    if len(targets) < _FEWEST_NEW_TARGETS or len(targets.past) < _NEW_SHARE * int(model.blend.requests):
        trainer.callback.note(f"The blend keeps its weights: {len(targets):,} new targets are too few to refit it.")
        return
    trainer.callback.note(f"The blend is refitted on {len(targets):,} further targets.")
    if not _fit(model, targets, trainer):
        trainer.callback.note("No short list holds any of them, so the blend keeps its weights.")


def _fit(model: "Auto", targets: Targets, trainer: Trainer) -> bool:
    """Whether there was anything to learn from."""
    most = min(_MOST_REQUESTS, max(500, _MOST_CELLS // targets.past.n_items))
    examples = _examples(model, targets.sample(most), most, trainer.share(0.6))
    if not trainer.agreed(bool(examples.useful.any())):
        return False
    gains = _learn(model.blend, examples, min(most, len(targets.past)), trainer)
    if model.task.item_features and model.blend.signal_scaler.bounds[3].all():
        gains = _try_without_content(model, examples, gains, trainer)
    _choose(model, examples, gains, trainer)
    del examples

    if model.cooccurrence is not None:
        _fit_carts(model, targets.sample(_MOST_REQUESTS), min(most, _MOST_CARTS), trainer)

    # Rounding may differ between machines, so every process takes the first one's choices.
    own = {
        name: each for name, each in model.state_dict().items() if name.startswith(("blend", "cart_blend", "choice"))
    }
    model.load_state_dict(trainer.agreed(own), strict=False)
    model.eval()
    return True


def _examples(model: "Auto", targets: Targets, most: int, trainer: Trainer) -> Examples:
    """Requests that are told their time and requests that are not; with features, some also with items hidden."""
    count = len(targets.past)
    variants = {TOLD: targets}
    if model.uses_request_time and 2 * count <= most:
        variants[AHEAD] = targets.made_ahead()
    elif model.uses_request_time:  # there are enough for each request to serve once
        is_ahead = np.arange(count) % 3 == 0
        variants[TOLD] = targets.take(np.flatnonzero(~is_ahead))
        variants[AHEAD] = targets.take(np.flatnonzero(is_ahead)).made_ahead()
    blocks = []
    for variant, each in variants.items():
        blocks += gather(model, each, trainer.share(0.5), variant)
    if model.task.item_features and len(trainer.seen) < _LONG_LOG:
        with with_new_items(model, targets.take(np.arange(0, count, 4)), trainer.seen) as launches:
            blocks += gather(model, launches, trainer, LAUNCH)
    return Examples.join(blocks)


def _fit_carts(model: "Auto", targets: Targets, most: int, trainer: Trainer) -> None:
    carts = [cart_targets(targets, model.task, trainer.seen, visitors).sample(most) for visitors in (False, True)]
    if len(carts[0]) < _FEWEST_TARGETS:
        return
    examples = Examples.join([block for each in carts for block in gather(model, each, trainer.share(0.3))])
    if trainer.agreed(bool(examples.useful.any())):
        _learn(model.cart_blend, examples, len(carts[0].past), trainer)


def _learn(blend: Blend, examples: Examples, requests: int, trainer: Trainer) -> Tensor:
    stride = 1 + len(examples.real) // 1000
    signals = examples.signals[::stride].mT[examples.real[::stride]].float()
    is_trained = blend.signal_scaler.is_fitted
    for scaler, rows in ((blend.signal_scaler, signals), (blend.context_scaler, examples.context)):
        if is_trained:
            scaler.widen(rows)
        else:
            scaler.fit(rows)
    gains = learn(blend, examples, trainer, is_trained)
    blend.log_recall.fill_(math.log(float(examples.hits.sum() / examples.sizes.sum())))
    blend.requests.fill_(requests)
    return gains


def _try_without_content(model: "Auto", examples: Examples, gains: Tensor, trainer: Trainer) -> Tensor:
    """Keep the catalogue's signals only where the blend does better with them."""
    plain = copy.deepcopy(model.blend)
    plain.signal_scaler.bounds[3, [group in content_groups(model.task) for group in model.groups]] = 0
    plain_gains, total = learn(plain, examples, trainer, is_trained=True), float(examples.sizes.sum())
    if gains.sum() > plain_gains.sum():
        return gains
    figures = f"held-out NDCG@10 {gains.sum() / total:.4f} with them, {plain_gains.sum() / total:.4f} without"
    trainer.callback.note(
        f"The features do not help the blend ({figures}), so it leaves them out. They still place new items."
    )
    model.blend = plain
    return plain_gains


def _choose(model: "Auto", examples: Examples, gains: Tensor, trainer: Trainer) -> None:
    """Keep the blend unless a part clearly beats it on users that it did not learn from.

    The benefit of the doubt is the blend's: it is judged by lone members, which are weaker than their mean, and against
    the luckiest of the parts.
    """
    for ahead in (False, True):
        rows = examples.variant == (AHEAD if ahead and model.uses_request_time else TOLD)
        best = int(examples.part_gains[rows].sum(0).argmax())
        ours, theirs = gains[rows], examples.part_gains[rows, best]
        lead = float((ours - theirs).sum())
        doubt = _STANDARD_ERRORS * float((ours - theirs).std(correction=0)) * len(ours) ** 0.5
        model.choice[int(ahead)] = best if lead < -doubt else BLEND
        if ahead:
            continue
        total = float(examples.sizes[rows].sum())
        figures = f"held-out NDCG@10 {ours.sum() / total:.4f} against {theirs.sum() / total:.4f}"
        part = f"its best part, {list(model.parts)[best]} ({figures})"
        if lead < -doubt:
            trainer.caveat("fallen back", f"The blend falls back on {part}, so its chances are rough.")
        else:
            trainer.callback.note(f"The blend {'beats' if lead > doubt else 'is level with'} {part}.")
