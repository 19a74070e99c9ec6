"""RecTools' SASRec on a prepared split. `benchmarks.speed` runs this in RecTools' own environment.

python peer_rectools.py throughput|convergence SPLIT.npz
"""

import json
import logging
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
import race
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Meter(Callback):
    """Real targets, and the time spent on them, without the first steps."""

    def __init__(self) -> None:
        self.targets, self.started, self.seconds = 0, 0.0, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: object, outputs: object, batch: dict, number: int) -> None:
        if trainer.global_step <= 3:
            self.started = time.perf_counter()
        else:
            self.targets += int((batch["y"] != 0).sum())
            self.seconds = time.perf_counter() - self.started


def sasrec(**settings: float) -> SASRecModel:
    return SASRecModel(
        n_factors=64,
        n_blocks=2,
        n_heads=2,
        session_max_len=200,
        loss="softmax",
        get_trainer_func=lambda: Trainer(max_epochs=1, accelerator="cpu", callbacks=[Meter()], **QUIET),
        **settings,
    )


def throughput(dataset: Dataset, arrays: Mapping[str, np.ndarray]) -> dict[str, float]:
    model = sasrec().fit(dataset)
    meter = next(each for each in model.fit_trainer.callbacks if isinstance(each, Meter))  # it trains with a copy
    figures = {"targets_per_second": meter.targets / meter.seconds}
    figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    users = np.unique(arrays["user"])
    for call in ("first", "second"):
        started = time.perf_counter()
        model.recommend(users, dataset, k=10, filter_viewed=True)
        figures[f"{call}_call_seconds"] = time.perf_counter() - started

    times = []
    for user in users[:: len(users) // 100]:
        started = time.perf_counter()
        model.recommend([user], dataset, k=10, filter_viewed=True)
        times.append(time.perf_counter() - started)
    return figures | {"one_user_seconds": statistics.median(times)}


def convergence(dataset: Dataset, arrays: Mapping[str, np.ndarray]) -> dict[str, float]:
    targets = pd.DataFrame({"user_id": arrays["query_user"], "item_id": arrays["target"]})

    def fits(learning_rate: float, batch_users: int) -> Iterator[tuple[float, float]]:
        # Its learning rate is constant, so one fit passes through all the shorter ones. Validation is not timed.
        model, seconds = sasrec(lr=learning_rate, batch_size=batch_users), 0.0
        for done, epochs in pairwise((0, *race.EPOCHS)):
            started = time.perf_counter()
            model.fit_partial(dataset, min_epochs=epochs - done, max_epochs=epochs - done)
            seconds += time.perf_counter() - started
            hits = model.recommend(np.unique(arrays["query_user"]), dataset, k=10, filter_viewed=True).merge(targets)
            ndcg = float((1 / np.log2(hits["rank"] + 1)).sum() / len(targets))
            print(
                f"RecTools {learning_rate}, {batch_users}: {epochs} epochs, {seconds:.0f} s, {ndcg:.4f}",
                file=sys.stderr,
            )
            yield seconds, ndcg

    return race.fastest(fits)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    part, arrays = {"throughput": throughput, "convergence": convergence}[sys.argv[1]], np.load(sys.argv[2])
    order = pd.to_datetime(np.arange(len(arrays["user"])), unit="s")  # SASRec reads only the order
    events = pd.DataFrame({"user_id": arrays["user"], "item_id": arrays["item"], "weight": 1.0, "datetime": order})
    print(json.dumps(part(Dataset.construct(events), arrays)))


if __name__ == "__main__":
    main()
