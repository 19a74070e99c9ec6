"""Splitting a log that no process holds. The ordinary rules choose on a sample of users, and the choice binds all."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ensue import limits
from ensue.callback import Callback
from ensue.data.events import SIDES, Events
from ensue.data.identity import KEY, keys_of
from ensue.data.ids import Ids
from ensue.data.ordering import ordered_events, renumbered, row_order
from ensue.data.task import is_negative
from ensue.distributed.cluster import Cluster
from ensue.distributed.partitioned import partitioned
from ensue.distributed.reading import Periods
from ensue.errors import EnsueError, mention
from ensue.evaluation.phases import phases_by_time
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.recent import RecentSplit
from ensue.evaluation.splits import Split, split_log

MOST_HELD_OUT = 2_000_000  # events, which the job's leader and every worker hold


def split_periods(cluster: Cluster, periods: Periods, protocol: Protocol, callback: Callback) -> RecentSplit:
    """It has no catalogues yet."""
    chosen = _chosen(periods, protocol, callback)
    ids = Ids(), Ids()
    whole = partitioned(cluster, _events(periods, chosen, ids, False), _events(periods, chosen, ids, True))
    shutil.rmtree(periods.files[0].parent)
    cuts = chosen.protocol.cuts
    held_out = whole.time[np.searchsorted(whole.time, cuts[0]) :] if cuts else whole.time[:0]
    phase = phases_by_time(held_out, cuts) if cuts else np.zeros(0, dtype=np.int8)
    return RecentSplit.of(replace(chosen, users=ids[0], items=ids[1]), whole, phase)


def _chosen(periods: Periods, protocol: Protocol, callback: Callback) -> Split:
    share = MOST_HELD_OUT / periods.count
    if protocol.split == "time" and not protocol.cuts and share < 0.2:
        cuts = np.quantile(periods.sample.time, [1 - share, 1 - share / 2], method="higher").tolist()
        protocol = replace(protocol, cuts=tuple(cuts))
        callback.note(
            f"About the latest {MOST_HELD_OUT:,} events are held out, and not a fifth. {mention('--cuts')} moves that."
        )
    split = split_log(periods.sample, protocol)
    for note in split.notes:
        callback.note(note if periods.one_in == 1 else f"Among one user in {periods.one_in:,}: {note}")
    return split


def _events(periods: Periods, chosen: Split, ids: tuple[Ids, Ids], negative: bool) -> Iterator[Events]:
    """The negative events or the others, in order. Ids that are new to `ids` are added, as they first appear."""
    sequence = 0
    for period in periods:
        log = chosen.feedback.coded(period)
        wanted = is_negative(log.fields, len(log)) == negative
        if wanted.any():
            order = row_order(log, chosen.protocol.ties == "together")
            keys = {} if log.event_keys is None else {KEY: keys_of(log).view(np.int64)}
            events = ordered_events(replace(log, fields=log.fields | keys), order, sequence).take(wanted[order])
            codes = {}
            for side, own, known in zip(SIDES, (log.users, log.items), ids, strict=True):
                places, used = renumbered(getattr(events, side), own, np.zeros(len(events), dtype=np.int8))
                codes[side] = known.add(used.texts).astype(np.int32)[places]
                if len(known) > limits.MAX_IDS:
                    raise EnsueError(
                        f"The log has more than {limits.MAX_IDS:,} {side}s. Keep fewer with {mention('--where')}."
                    )
            yield replace(events, **codes, n_users=len(ids[0]), n_items=len(ids[1]))
        sequence += len(log)
