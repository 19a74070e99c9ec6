"""Small generated logs, and shortcuts for fitting and scoring them."""

from ensue.testing.logs import QUICK, START, chain_rows, fit, make_log, quick_settings, scores, signalled_rows

__all__ = ["QUICK", "START", "chain_rows", "fit", "make_log", "ndcg", "quick_settings", "scores", "signalled_rows"]


def ndcg(name, rows, settings, **protocol):
    return fit(name, rows, settings, **protocol)[0].results[0].metrics["ndcg@10"]
