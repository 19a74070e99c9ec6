"""RecTools' SASRec on a prepared split. `benchmarks.speed` runs this in RecTools' own environment.

python peer_rectools.py SPLIT.npz EPOCHS
"""

import json
import logging
import resource
import statistics
import sys
import time
import warnings

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel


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


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    arrays, epochs = np.load(sys.argv[1]), int(sys.argv[2])
    order = pd.to_datetime(np.arange(len(arrays["user"])), unit="s")  # SASRec reads only the order
    dataset = Dataset.construct(
        pd.DataFrame({"user_id": arrays["user"], "item_id": arrays["item"], "weight": 1.0, "datetime": order})
    )
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    model = SASRecModel(
        n_factors=64,
        n_blocks=2,
        n_heads=2,
        session_max_len=200,
        loss="softmax",
        lr=float(arrays["learning_rate"]),
        get_trainer_func=lambda: Trainer(max_epochs=epochs, accelerator="cpu", callbacks=[Meter()], **quiet),
    )
    started = time.perf_counter()
    model.fit(dataset)
    meter = next(each for each in model.fit_trainer.callbacks if isinstance(each, Meter))  # it trains with a copy
    figures = {"fit_seconds": time.perf_counter() - started, "targets_per_second": meter.targets / meter.seconds}
    figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    users = np.unique(arrays["user"])
    for call in ("first", "second"):
        started = time.perf_counter()
        lists = model.recommend(users, dataset, k=10, filter_viewed=True)
        figures[f"{call}_call_seconds"] = time.perf_counter() - started
    hits = lists.merge(pd.DataFrame({"user_id": arrays["asker"], "item_id": arrays["target"]}))
    figures["validation_ndcg"] = float((1 / np.log2(hits["rank"] + 1)).sum() / len(arrays["target"]))

    times = []
    for user in users[:: len(users) // 100]:
        started = time.perf_counter()
        model.recommend([user], dataset, k=10, filter_viewed=True)
        times.append(time.perf_counter() - started)
    print(json.dumps(figures | {"one_user_seconds": statistics.median(times)}))


if __name__ == "__main__":
    main()
