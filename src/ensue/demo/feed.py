"""A feed for the made-up shop. Its true click rates are known, so that estimates can be held against them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ensue.data.log import Log

FEED_HABITS = (
    "Each product draws clicks at a rate of its own, which its sales do not tell.",
    "Customers click more in the departments that they buy from.",
    "Lower places get fewer clicks.",
    "Customers tire of a product that they are shown again and again.",
)
_BASE_RATE = 0.04
_STRANGE_DEPARTMENT = 0.25  # the affinity for one that a customer has never bought from
_FATIGUE = 0.85  # what is left of the interest after each impression


class Feed:
    def __init__(self, log: Log, random: np.random.Generator) -> None:
        """`log` has the shop's purchases."""
        self._random = random
        self.purchases: dict[str, set[str]] = defaultdict(set)  # by customer
        for user, item in zip(log.users.decode(log.user), log.items.decode(log.item), strict=True):
            self.purchases[user].add(item)
        self._shown: Counter[tuple[str, str]] = Counter()
        self.customers = list(self.purchases)

    def click_rates(self, user: str, items: Sequence[str]) -> np.ndarray:
        """The true probability of a click on each entry of a list, if it were shown now."""
        purchases = Counter(map(_department, self.purchases[user]))
        shares = np.array([purchases[_department(item)] for item in items]) / purchases.total()
        interest = _BASE_RATE * np.array(list(map(_appeal, items))) * (_STRANGE_DEPARTMENT + 4 * shares)
        fatigue = _FATIGUE ** np.array([self._shown[user, item] for item in items])
        return interest.clip(max=0.9) * fatigue / np.sqrt(np.arange(len(items)) + 1)

    def show(self, user: str, items: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Whether the customer clicks each entry, and the true rates."""
        rates = self.click_rates(user, items)
        self._shown.update((user, item) for item in items)
        return self._random.random(len(items)) < rates, rates

    def visitors(self, count: int) -> list[str]:
        return self._random.choice(self.customers, count).tolist()

    def launch(self, products: Sequence[dict[str, Any]], number: int) -> dict[str, Any]:
        """The catalogue row of a new product: another edition of one of these, with an appeal of its own."""
        row = products[int(self._random.integers(len(products)))]
        new = {"item": f"{_department(row['item'])}-{number}", "title": f"{row['title']}, new edition"}
        return row | new | {"available_from": None, "available_until": None}


def _department(item: str) -> str:
    return item.partition("-")[0]


@cache
def _appeal(item: str) -> float:
    return float(np.random.default_rng(zlib.crc32(item.encode())).lognormal(0, 0.8))
