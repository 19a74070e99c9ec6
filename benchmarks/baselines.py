"""The classic baselines against RecBole's, on ML-100K: test NDCG@10, and the processor time of a fit.

    python -m benchmarks.baselines --peer PYTHON [MODEL...]

PYTHON is that of an environment with recbole 1.2.1. Both sides run at their defaults, but for `itemknn` and `ease`,
where ours takes RecBole's settings and searches none. RecBole's runs are kept in the results folder.
Models that read order hold out each user's last event; the others take a 70/10/20 split and see
only training events. One function judges both sides.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.logs import load
from benchmarks.results import FOLDER, Results
from benchmarks.speed import TUNED_ALLOCATOR
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.metrics import metric_values
from ensue.evaluation.splits import TEST, VALIDATION, Split
from ensue.models import Timeline, find_model
from ensue.training.run import Run
from ensue.workflows.fitting import fit_model

PEERS = {name.lower(): name for name in ("ItemKNN", "EASE", "BPR", "LightGCN", "FPMC", "GRU4Rec", "BERT4Rec")}
SEQUENTIAL = ("fpmc", "gru4rec", "bert4rec")
SETTINGS = {"itemknn": {"neighbours": 100, "shrink": 0}, "ease": {"regularisation": 250}}


def ndcg_by_user(scores: np.ndarray, split: Split) -> np.ndarray:
    """Earlier items and those that training never saw are not offered. Ties count against a target."""
    events, tested = split.events, split.phase == TEST
    scores = scores.copy()
    scores[events.user[~tested], events.item[~tested]] = -np.inf
    scores[:, split.before(VALIDATION).n_items :] = -np.inf
    order = np.argsort(events.user[tested], kind="stable")
    users = events.user[tested][order]
    items = events.item[tested][order]
    ranks = np.array([(scores[user] >= scores[user, item]).sum() for user, item in zip(users, items, strict=True)])
    return metric_values(ranks, np.bincount(users), [10])["ndcg@10"]


def ours(name: str, split: Split) -> dict[str, Any]:
    kind = find_model(name)
    started = time.process_time()
    model, _ = fit_model(kind, kind.settings_type.parse(SETTINGS.get(name, {}), name), split, "user", Run())
    seconds = time.process_time() - started
    known = split.before(TEST if name in SEQUENTIAL else VALIDATION)
    timeline = Timeline((known,), len(split.users), len(split.items))
    users = np.arange(timeline.n_users)
    with torch.no_grad():
        scores = model.score_all(timeline.live(users, np.full(len(users), timeline.latest))).numpy()
    return {"ndcg": ndcg_by_user(scores, split), "seconds": seconds}


def theirs(name: str, split: Split, python: Path, limit: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "split.npz"), user=split.events.user, item=split.events.item, phase=split.phase)
        command = [python.absolute(), Path(__file__).with_name("peer_recbole.py"), PEERS[name], str(limit)]
        subprocess.run(command, cwd=folder, env=os.environ | TUNED_ALLOCATOR, check=True)
        with np.load(Path(folder, "peer.npz")) as found:
            facts = {key: found[key].item() for key in ("seconds", "whole", "epochs", "converged")}
            return facts | {"ndcg": ndcg_by_user(found["scores"], split).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(PEERS), metavar="MODEL", help=", ".join(PEERS))
    parser.add_argument("--peer", type=Path, required=True, metavar="PYTHON")
    parser.add_argument(
        "--peer-seconds", type=float, default=3600, help="stop RecBole after the epoch that passes this"
    )
    parser.add_argument("--results", type=Path, default=FOLDER)
    given = parser.parse_args()
    keep_freed_memory()
    kept = Results(given.results / "recbole.jsonl")
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports for a second or two, which is no part of a fit
    for name in given.models:
        split = load("ml-100k", split="last" if name in SEQUENTIAL else "ratio")
        peer = kept.runs.get(name)
        if peer is None or not (peer["converged"] or peer["limit"] >= given.peer_seconds):
            peer = theirs(name, split, given.peer, given.peer_seconds) | {"limit": given.peer_seconds}
            kept.add(name, peer)
        own = ours(name, split)
        gaps = own["ndcg"] - peer["ndcg"]
        print(
            f"{name}: Ensue {own['ndcg'].mean():.4f} in {own['seconds']:.2f} s;",
            f"RecBole {np.mean(peer['ndcg']):.4f} in {peer['whole']:.2f} s",
            f"(its best after {peer['epochs']} epochs, {peer['seconds']:.2f} s)"
            + ("" if peer["converged"] else ", stopped by --peer-seconds"),
            f"; difference {gaps.mean():+.4f} ± {1.96 * gaps.std() / len(gaps) ** 0.5:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
