"""The search and the stopping rule by which two libraries race to one validation figure. It imports neither."""

import itertools
import math
from collections.abc import Callable, Iterator

GOAL = 0.10  # validation NDCG@10 on ML-100K
LEARNING_RATES = (0.01, 0.003)
BATCH_USERS = (16, 128)
EPOCHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30, 45, 60)

Fits = Callable[[float, int], Iterator[tuple[float, float]]]


def fastest(fits: Fits) -> dict[str, float]:
    """The quickest fit that reaches the goal; empty if none does.

    `fits` takes a learning rate and a batch size, and gives the seconds and the NDCG@10 after each of `EPOCHS`.
    """
    best: dict[str, float] = {}
    for learning_rate, batch_users in itertools.product(LEARNING_RATES, BATCH_USERS):
        for epochs, (seconds, ndcg) in zip(EPOCHS, fits(learning_rate, batch_users), strict=True):
            if seconds > best.get("seconds", math.inf):
                break
            if ndcg >= GOAL:
                best = {"seconds": seconds, "ndcg": ndcg, "epochs": epochs}
                best |= {"learning_rate": learning_rate, "batch_users": batch_users}
                break
    return best
