"""Fitting `auto`: its parts on training events, and its mixer on validation events."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ensue.core.arrays import scramble
from ensue.core.candidates import Candidates
from ensue.core.targets import Targets
from ensue.models import find_model
from ensue.models.auto.blend import BLEND, MEMBERS, Auto, AutoSettings
from ensue.models.base import seeded
from ensue.models.trainer import Trainer
from ensue.ranking.ranker import Ranker
from ensue.training import processes
from ensue.training.loop import one_cycle

_MOST_REQUESTS = 16_000
_MOST_CELLS = 300_000_000  # requests times items
_FEWEST_TARGETS = 30
_MIXING = ("mixer.", "signal_scaler.", "context_scaler.", "choice")
_BATCH = 96
_PASSES, _MOST_STEPS = 8, 700
# These weigh against the summed loss, so with few examples all but the plain weighted sum stays close to nothing.
_PENALTIES = {"by_context": 60.0, "from_hidden": 6.0, "into_hidden": 3.0}


@dataclass(frozen=True)
class _Examples:
    """Validation requests with their short lists, padded to one width."""

    signals: Tensor
    context: Tensor
    real: Tensor
    hits: Tensor  # [requests, candidates] the targets on the short list
    sizes: Tensor  # [requests] all targets
    part_gains: Tensor  # [requests, parts] the DCG@10 of each part alone
    ahead: Tensor
    fold: Tensor


def fit_blend(settings: AutoSettings, run: Trainer) -> Auto:
    names = settings.part_names(run.task.two_sided)
    parts = {name: run.share(0.6).fit(find_model(name), settings.of_part(name)) for name in names}
    used = {name: part.settings.model_dump(mode="json") for name, part in parts.items()}
    with seeded(run.seed):
        model = Auto(settings.model_copy(update=used["tempo"] | {"part_settings": used}), run.task, parts)
    model.refresh(run.events)
    model.eval()
    targets = run.held_out()
    if targets is not None and len(targets) >= _FEWEST_TARGETS:
        examples = _gather(model, targets.sample(_MOST_REQUESTS), run)
        _choose(model, examples, _train_mixer(model, examples, run), run)
    return model.eval()


@torch.no_grad()
def _gather(model: Auto, targets: Targets, run: Trainer) -> _Examples:
    ranker, rows, budget = Ranker(model), [], run.share(0.6)
    blocks = list(ranker.blocks(targets.past))
    for done, number in enumerate(np.random.default_rng(0).permutation(len(blocks)), start=1):
        block = targets.take(blocks[number])
        allowed = torch.from_numpy(ranker.candidates(block.past))
        wanted = torch.zeros(allowed.shape)
        np.add.at(wanted.numpy(), (block.rows, block.items), 1)
        scores = model.part_scores(block.past, allowed)
        fold = torch.from_numpy((scramble(block.past.user) % MEMBERS).astype(np.int64))
        for variant in (block, block.made_ahead())[: 1 + model.uses_request_time]:
            past = variant.past
            if past.ahead:
                timed = {name: part for name, part in model.parts.items() if part.uses_request_time}
                scores |= {name: part.score_all(past, allowed).cpu() for name, part in timed.items()}
            found = model.evidence(past, allowed, scores)
            gains = torch.stack([_gains(each.masked_fill(~allowed, -torch.inf), block) for each in scores.values()], 1)
            hits, ahead = wanted.gather(1, found.items) * found.real, torch.full((len(past),), past.ahead)
            rows.append((found.signals.half(), found.context, found.real, hits, wanted.sum(1), gains, ahead, fold))
        run.watcher.progress("blending", 0.7 * done / len(blocks))
        if budget.seconds_left() <= 0:
            break
    return _Examples(*map(_joined, zip(*rows, strict=True)))


def _gains(scores: Tensor, targets: Targets) -> Tensor:
    ranks = Candidates(scores.numpy()).ranks(targets.rows, targets.items, scores.isfinite().numpy())
    return torch.from_numpy(np.bincount(targets.rows, (ranks <= 10) / np.log2(ranks + 1), len(scores)))


def _joined(blocks: tuple[Tensor, ...]) -> Tensor:
    if blocks[0].dim() == 1:
        return torch.cat(blocks)
    width = max(block.shape[1] for block in blocks)
    return torch.cat(
        [nn.functional.pad(each, (0, 0) * (each.dim() - 2) + (0, width - each.shape[1])) for each in blocks]
    )


def _train_mixer(model: Auto, examples: _Examples, run: Trainer) -> Tensor:
    """Each member learns from the users outside its fold. Returns every request's scores by the member blind to it."""
    stride = 1 + len(examples.real) // 2000
    model.signal_scaler.fit(examples.signals[::stride][examples.real[::stride]].float())
    model.context_scaler.fit(examples.context)
    context, mixer = model.context_scaler(examples.context), model.mixer

    def logits(rows: Tensor) -> Tensor:
        scores = mixer(model.signal_scaler(examples.signals[rows].float()), context[rows])
        return scores.masked_fill(~examples.real[rows], -1e4)

    useful = examples.hits.any(1)
    pools = [torch.nonzero(useful & (examples.fold != member))[:, 0] for member in range(MEMBERS)]
    fewest = min(map(len, pools))
    # Every step consults the clock with the other processes, so all must take the same number.
    steps = min(processes.gather(min(_MOST_STEPS, 60 + _PASSES * fewest // _BATCH) if fewest else 0))
    generator = torch.Generator().manual_seed(run.seed)
    optimizer = torch.optim.Adam(mixer.parameters(), fused=True)
    for step in range(steps):
        rows = torch.stack(
            [pool[torch.randint(len(pool), (min(_BATCH, fewest),), generator=generator)] for pool in pools]
        )
        hits = examples.hits[rows]
        loss = -(logits(rows).log_softmax(2) * hits).sum() / hits.sum() * MEMBERS
        loss = (
            loss + sum(strength * getattr(mixer, name).square().sum() for name, strength in _PENALTIES.items()) / fewest
        )
        optimizer.param_groups[0]["lr"] = 0.03 * one_cycle((step + 0.5) / steps)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.watcher.progress("blending", 0.7 + 0.3 * (step + 1) / steps)
        if run.seconds_left() <= 0:
            break
    with torch.no_grad():
        chunks = torch.arange(len(context)).split(256)
        return torch.cat(
            [logits(rows.expand(MEMBERS, -1))[examples.fold[rows], torch.arange(len(rows))] for rows in chunks]
        )


def _choose(model: Auto, examples: _Examples, blind_scores: Tensor, run: Trainer) -> None:
    """Keep the blend only where it beats every part on validation users that it did not learn from."""
    best = blind_scores.topk(min(10, blind_scores.shape[1])).indices
    gains = examples.hits.gather(1, best) @ torch.tensor([1 / math.log2(rank + 2) for rank in range(best.shape[1])])
    for ahead in (False, True):
        rows = examples.ahead == (ahead and model.uses_request_time)
        parts = examples.part_gains[rows].sum(0)
        model.choice[int(ahead)] = BLEND if gains[rows].sum() > parts.max() else parts.argmax()
        if not ahead:
            total, name = float(examples.sizes[rows].sum()), list(model.parts)[int(parts.argmax())]
            figures = f"{gains[rows].sum() / total:.4f} against {parts.max() / total:.4f}"
            verdict = "beats" if model.choice[0] == BLEND else "falls back on"
            run.watcher.note(f"The blend {verdict} its best part, {name} (validation NDCG@10 {figures}).")
