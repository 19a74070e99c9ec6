"""What reusing item vectors for a period costs TGSRec, with one set of weights, on MovieTweetings' validation events.

python -m benchmarks.period_tgsrec
"""

import time

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.splits import VALIDATION
from ensue.evaluation.targets import targets_of
from ensue.models.papers.tgsrec import TGSRec
from ensue.models.papers.tgsrec.settings import TGSRecSettings
from ensue.ranking.scorer import Scorer
from ensue.training.run import Run
from ensue.workflows.fitting import fit_model

REQUESTS = 1000
CHOICES = [(0, 0), (1, 0), (12, 0), (12, 20), (168, 0), (168, 20)]


def main() -> None:
    keep_freed_memory()
    split = load("movietweetings")
    fitted, _ = fit_model(TGSRec, TGSRecSettings(epochs=2), split, "user", Run())
    targets = targets_of(split, VALIDATION).sample(REQUESTS)
    for hours, rescored in CHOICES:
        model = TGSRec(fitted.settings.model_copy(update={"period_hours": hours, "rescored": rescored}), fitted.task)
        model.load_weights(fitted.state_dict())
        started = time.perf_counter()
        ndcg = rank_targets(Scorer(model), targets).ndcg()
        each = (time.perf_counter() - started) / REQUESTS * 1000
        print(f"period_hours={hours} rescored={rescored}: NDCG@10 {ndcg:.4f}, {each:.2f} ms a request", flush=True)


if __name__ == "__main__":
    main()
