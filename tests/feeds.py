"""A small feed, in which how often an item is clicked says little without how often it was shown."""

from typing import NamedTuple

import numpy as np
import pandas as pd

QUICK = {"epochs": 2, "dim": 16, "carts": False}
USERS, ITEMS, PLACES = 60, 60, 6


class Feed(NamedTuple):
    events: pd.DataFrame
    shown: pd.DataFrame

    def cut(self, share):
        time = self.shown.time.quantile(share)
        return [Feed(*(table[(table.time < time) == early] for table in self)) for early in (True, False)]


def feed(requests=2500, signal=1, seed=0):
    """With `signal`, a click depends on the item's appeal and place, and is rare if the user has just seen it."""
    rng = np.random.default_rng(seed)
    appeal = rng.normal(size=ITEMS)
    exposure = np.exp(rng.normal(size=ITEMS) - 0.5 * appeal)
    latest = [[] for _ in range(USERS)]
    rows = []
    for request in range(requests):
        user = rng.integers(USERS)
        items = rng.choice(ITEMS, PLACES, replace=False, p=exposure / exposure.sum())
        logits = appeal[items] - 2.5 * np.isin(items, latest[user]) - 0.7 * np.log1p(np.arange(PLACES))
        click = np.argmax(signal * logits + rng.gumbel(size=PLACES))
        latest[user] = [*latest[user], *items][-2 * PLACES :]
        time = pd.Timestamp("2024-03-01") + pd.Timedelta(minutes=4 * request)
        rows += [(request, f"u{user}", f"i{item}", time, n + 1, int(n == click)) for n, item in enumerate(items)]
    shown = pd.DataFrame(rows, columns=["request", "user", "item", "time", "position", "clicked"])
    return Feed(shown.loc[shown.clicked == 1, ["user", "item", "time"]].reset_index(drop=True), shown)
