"""The jobs under their former names, until their callers have moved."""

from ensue.evaluation.outcome import Outcome
from ensue.jobs.compare import compare
from ensue.jobs.evaluate import evaluate
from ensue.jobs.fit import fit
from ensue.jobs.lineup import baselines_for, variants

__all__ = ["Outcome", "baselines_for", "compare", "evaluate", "fit", "variants"]
