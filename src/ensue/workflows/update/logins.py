"""An update moves visitors' events for good. It must not judge a model on requests that this shows the future."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ensue.data.aliases import joined_aliases, owners_of
from ensue.data.clock import EARLIEST
from ensue.data.dataset import Dataset
from ensue.data.log import Log


def would_foresee_login(dataset: Dataset, before: Dataset, logs: Sequence[Log]) -> np.ndarray:
    """Which events stand between an event that was moved to their user and the login that moved it.

    `dataset` is `before` with the logs.
    """
    aliases = reduce(joined_aliases, (log.aliases for log in logs), before.aliases)
    unmoved = [(table.user, table.time, before.users) for table in before.events.tables]
    unmoved += [(each.user, each.time, each.users) for each in (log.before_logins(EARLIEST) for log in logs)]
    # Rows of user, time and step: a wait opens at the moved event, and closes at its login.
    rows = []
    for visitor, time, visitors in unmoved:
        owners = owners_of(visitor, time, visitors, aliases)
        waits = owners.login > time
        user = dataset.users.encode(owners.users.decode(owners.user[waits]))
        rows += [(user, time[waits], np.ones_like(user)), (user, owners.login[waits], -np.ones_like(user))]
    events = dataset.events
    asked = np.flatnonzero(np.isin(events.user, np.concatenate([user for user, _, _ in rows])))
    rows.append((events.user[asked], events.time[asked], np.zeros_like(asked)))
    user, time, step = map(np.concatenate, zip(*rows, strict=True))
    order = np.lexsort((time, user))  # it is stable, so an event comes after the steps of its instant
    open_waits = np.empty(len(order), dtype=np.int64)
    open_waits[order] = np.cumsum(step[order])
    foresees = np.zeros(len(events), dtype=bool)
    foresees[asked] = open_waits[len(order) - len(asked) :] > 0
    return foresees
