"""Several models on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensue.data.log import Log
from ensue.errors import EnsueError, mention
from ensue.evaluation.external import external_result
from ensue.evaluation.market import market_report
from ensue.evaluation.outcome import Outcome
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.results import Result, over_seeds
from ensue.evaluation.splits import TEST
from ensue.io.reading.ranked import read_ranked
from ensue.training.run import Run
from ensue.workflows.lineup import BASELINES, Variant, in_turn, with_repeat
from ensue.workflows.trials import note_overrun, note_unread, prepared, run_trial


def compare(
    log: Log,
    lineup: Sequence[Variant],
    protocol: Protocol,
    run: Run,
    market: bool = False,
    seeds: Sequence[int] = (),
    lists: Mapping[str, Any] | None = None,
) -> Outcome:
    """`lists` are files or tables that other programs made, by name."""
    split = prepared(log, protocol, run.callback, market)
    if not split.target_counts[TEST]:
        remedy = (
            f"Give {mention('--test')} events with a target."
            if protocol.given_rows
            else f"Use a longer log, or another {mention('--split')}."
        )
        raise EnsueError(f"There are no test events to compare models on. {remedy}")
    outcome = Outcome(split, where=log.settled.get("where"), seeds=list(seeds) or [run.seed])
    lineup = with_repeat(lineup, split)
    if len(outcome.seeds) > 1 and all(variant.name in BASELINES for variant in lineup):
        run.callback.note(f"{mention('--seeds')} has no effect, since baselines draw nothing at random.")
    external = _external_results(lists or {}, lineup, outcome, run)  # first, so that a bad file costs no training
    for name in dict.fromkeys(variant.name for variant in lineup):
        note_unread(name, split, run.callback)
    results = {variant.label: _results(variant, outcome, share, market) for variant, share in in_turn(lineup, run)}
    outcome.results = [result for variant in lineup for result in results[variant.label]] + external
    note_overrun(run)
    return outcome


def _external_results(lists: Mapping[str, Any], lineup: Sequence[Variant], outcome: Outcome, run: Run) -> list[Result]:
    if taken := [variant.label for variant in lineup if variant.label in lists]:
        raise EnsueError(f"'{taken[0]}' is a model of this comparison. Give its {mention('--lists')} another name.")
    results = [external_result(str(name), read_ranked(source), outcome.split) for name, source in lists.items()]
    for result in results:
        for caveat in result.caveats:
            run.callback.note(f"{result.model}: {caveat.message}")
    return results


def _results(variant: Variant, outcome: Outcome, run: Run, market: bool) -> list[Result]:
    """A result for each side, over all seeds. The market's figures are those of the first seed."""
    split = outcome.split
    seeds = outcome.seeds[:1] if variant.name in BASELINES else outcome.seeds  # a baseline draws nothing at random
    by_seed = []
    for number, seed in enumerate(seeds):
        own_run = replace(run.share(1 / (len(seeds) - number)), seed=seed)
        trial = run_trial(variant.name, variant.settings, split, own_run, variant.label)
        by_seed.append(trial.results)
        if market and number == 0:
            outcome.market[variant.label] = market_report(trial.models, split, max(split.protocol.k))
    return [over_seeds(results, seeds) for results in zip(*by_seed, strict=True)]
