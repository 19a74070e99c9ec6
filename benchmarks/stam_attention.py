"""Why STAM's attention does no better than a mean: what it learns, and what order would be worth. On ML-100K.

    python -m benchmarks.stam_attention

It fits once. Then it replaces the weights of the requests' own edges, and measures on validation events.
"""

from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.splits import VALIDATION
from ensue.evaluation.targets import targets_of
from ensue.models.papers.stam import Stam, StamSettings
from ensue.models.papers.stam.graph import Graph
from ensue.ranking.scorer import Scorer
from ensue.training.run import Run
from ensue.workflows.fitting import fit_model

LENGTH = 20
SETTINGS = {"preset": "small", "max_length": LENGTH, "batch_size": 4096, "epochs": 15, "hold": 2}


def fading(graph: Graph, factor: float) -> Tensor:
    """Weights that shrink by `factor` for each step back, and sum to 1 in each row."""
    steps_back = (graph.starts + graph.degrees - 1)[graph.rows] - torch.arange(len(graph.rows))
    weights = factor**steps_back
    return weights / torch.zeros(len(graph.degrees)).index_add(0, graph.rows, weights)[graph.rows]


def main() -> None:
    keep_freed_memory()
    split = load("ml-100k", split="ratio")
    model, _ = fit_model(Stam, StamSettings.parse(SETTINGS, "stam"), split, "user", Run())
    targets = targets_of(split, VALIDATION)
    full = np.flatnonzero(targets.past.lengths >= LENGTH)
    weights = np.stack([model.internals(targets.past.take(row[None]))["attention"]["weight"] for row in full])
    print("Mean weight, newest first:", *(f"{weight:.3f}" for weight in weights.mean(0)))
    print(f"Effective neighbours, of {LENGTH}: {np.mean(1 / np.square(weights).sum(1)):.1f}")
    print(f"NDCG@20 with the learnt weights: {rank_targets(Scorer(model), targets, 20).ndcg(20):.4f}")
    for factor in (1.0, 0.9, 0.8):
        with patch.object(model.attention, "over", lambda graph, *_, factor=factor: fading(graph, factor)):
            print(
                f"With weights of {factor} for each step back: {rank_targets(Scorer(model), targets, 20).ndcg(20):.4f}"
            )


if __name__ == "__main__":
    main()
