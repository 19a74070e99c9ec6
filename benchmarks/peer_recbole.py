"""One of RecBole's models at its defaults, on a prepared split. `benchmarks.baselines` runs this in its environment.

python peer_recbole.py MODEL SECONDS

It reads split.npz in the working folder, and writes peer.npz: every user's scores at the epoch that validates best.
"""

import sys
import time
import warnings
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import ModelType, get_model, get_trainer, init_seed

PHASES = ("train", "valid", "test")


class OutOfTime(Exception):
    pass


def write_events(path: Path, rows: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, rows, "%d", "\t", header="user_id:token\titem_id:token\ttimestamp:float", comments="")


def configured(name: str, split: dict[str, np.ndarray]) -> Config:
    rows = np.column_stack([split["user"], split["item"], np.arange(len(split["user"]))])
    settings = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "metrics": ["NDCG"],
        "valid_metric": "NDCG@10",
        "eval_batch_size": 1 << 22,  # its default ranks two users at a time
        "use_gpu": False,
    }
    if get_model(name).type == ModelType.SEQUENTIAL:  # it holds out each user's last two events by itself
        write_events(Path("log/log.inter"), rows)
        if name != "FPMC":
            settings["train_neg_sample_args"] = None
    else:
        for number, phase in enumerate(PHASES):
            write_events(Path(f"log/log.{phase}.inter"), rows[split["phase"] == number])
        settings["benchmark_filename"] = list(PHASES)
    return Config(name, "log", config_dict=settings)


def main() -> None:
    warnings.simplefilter("ignore")
    name = sys.argv.pop(1)  # RecBole reads what is left as settings
    limit = float(sys.argv.pop(1))
    split = dict(np.load("split.npz"))
    config = configured(name, split)
    init_seed(0, True)
    dataset = create_dataset(config)
    train, validation, test = data_preparation(config, dataset)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports for a second or two, which is no part of a fit

    started = time.process_time()
    model = get_model(name)(config, train.dataset)
    best = {"score": -1.0, "seconds": time.process_time() - started, "epochs": 0}
    weights = deepcopy(model.state_dict())
    converged = model.type == ModelType.TRADITIONAL

    def validated(epoch: int, score: float) -> None:
        seconds = time.process_time() - started
        if score > best["score"]:
            best.update(score=score, seconds=seconds, epochs=epoch + 1)
            weights.update(deepcopy(model.state_dict()))
        if seconds > limit:
            raise OutOfTime

    if not converged:
        with suppress(OutOfTime):
            trainer = get_trainer(config["MODEL_TYPE"], name)(config, model)
            trainer.fit(train, validation, verbose=False, saved=False, callback_fn=validated)
            converged = True

    whole = time.process_time() - started
    model.load_state_dict(weights)
    model.eval()
    scores = np.full((split["user"].max() + 1, split["item"].max() + 1), -np.inf, dtype=np.float32)
    items = dataset.field2id_token["item_id"][1:].astype(int)
    with torch.no_grad():
        for requests, *_ in test:
            users = dataset.id2token("user_id", requests["user_id"].numpy()).astype(int)
            scores[users[:, None], items] = model.full_sort_predict(requests).view(len(users), -1)[:, 1:].numpy()
    np.savez(
        "peer.npz", scores=scores, seconds=best["seconds"], whole=whole, epochs=best["epochs"], converged=converged
    )


if __name__ == "__main__":
    main()
