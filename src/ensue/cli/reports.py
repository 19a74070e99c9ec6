"""Results as readable tables."""

from typing import Any

from ensue.cli.terminal import print_json, print_table
from ensue.progress import leading

_MISSED = "could not be offered and count as misses"


def show_report(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(report)
    elif report["results"] and leading():
        _show_results(report["protocol"], [*report["results"], *report.get("baselines", ())])
        if market := report.get("market"):
            rows = [(model, lists, figures) for model, by_kind in market.items() for lists, figures in by_kind.items()]
            names = list(rows[0][2])
            print()
            print_table(
                ["model", "lists", *names],
                [(*row[:2], *(f"{row[2][name]:.4f}" for name in names)) for row in rows],
                names,
            )


def _show_results(protocol: dict[str, Any], results: list[dict[str, Any]]) -> None:
    cutoffs, sided = protocol["k"], ["side"] * protocol["two_sided"]
    metrics = [f"{name}@{k}" for k in cutoffs for name in ("ndcg", "hr")] + ["mrr", f"coverage@{cutoffs[-1]}"]
    if protocol["split"] == "ratio":
        metrics.insert(-1, "map")
    rows = []
    for result in sorted(results, key=lambda each: (each["side"] != "user", -each["metrics"][metrics[0]])):
        low, high = result["intervals"][metrics[0]]
        first, *others = (f"{result['metrics'][name]:.4f}" for name in metrics)
        seconds = "" if result["fit_seconds"] is None else f"{result['fit_seconds']:.1f} s"
        name = result["model"] + "*" * result["uses_request_time"]
        rows.append([name, *(result[key] for key in sided), first, f"{low:.3f}-{high:.3f}", *others, seconds])
    header = [metrics[0], "95%", *metrics[1:], "fit"]
    print_table(["model", *sided, *header], rows, header)

    counts = ", ".join(f"{count:,} {phase}" for phase, count in protocol["counts"].items())
    rules = f"ties {protocol['ties']}, repeats {protocol['repeats']}"
    print(f"\nSplit {protocol['split']} ({counts}; hash {protocol['hash']}), {rules}.")
    ranked = f"{protocol['negatives']} sampled negatives" if protocol["negatives"] else "all candidates"
    history = f" with at least {protocol['min_history']} earlier events" if protocol["min_history"] else ""
    for side, targets, whole, missed in dict.fromkeys(
        (each["side"], each["targets"], each["sampled_from"], each["unreachable"]) for each in results
    ):
        who = f" for {side}s" * bool(sided) + (f" (a sample of {whole:,})" if whole else "")
        print(f"{targets:,} targets{who}{history}, ranked among {ranked}; {missed:,} {_MISSED}.")
    for result in results:
        if result["ahead"]:
            who = result["model"] + f" ({result['side']})" * bool(sided)
            figure = f"{metrics[0]} {result['ahead'][metrics[0]]:.4f}"
            print(f"* {who} is told when each request comes. Lists made ahead of time: {figure}.")
