"""`auto` of formats 1 and 2 matched its weights by position. This gives each column and array its name."""

import json
from typing import Any

import torch
from torch import Tensor

Columns = dict[str, list[str]]

_PAIR = ["any", "count", "age", "steps back", "faded count"]
_HABITS = ["7d", "60d", "share of visits", "user's repeat rate", "item's repeat rate"]
_CART = {
    "basket cosines": ["mean", "share of best", "largest", "least"],
    "similar baskets": ["own", "own share", "anyone's"],
}
_CONTEXT = {
    "next": {"request": ["history length", "no history", "wait", "with time"]},
    "cart": {"cart request": ["history length", "no history", "basket size", "with time"]},
}
_WITHOUT_SCORE = ("tempo", "transitions", "trending", "recency", "popular", "repeat", "cooccurrence")
_COLUMN_AXES = {"scaler.bounds": 1, "weights": 1, "by_context": 2, "into_hidden": 1}
_MOVED = {  # the starts of arrays' names
    "mixer.": "pipeline.ranker.next.",
    "signal_scaler.": "pipeline.ranker.next.scaler.",
    "context_scaler.": "pipeline.ranker.next.context_scaler.",
    "blend.mixer.": "pipeline.ranker.next.",
    "blend.signal_scaler.": "pipeline.ranker.next.scaler.",
    "blend.": "pipeline.ranker.next.",
    "cart_blend.mixer.": "pipeline.ranker.cart.",
    "cart_blend.signal_scaler.": "pipeline.ranker.cart.scaler.",
    "cart_blend.": "pipeline.ranker.cart.",
    "mirror.": "pipeline.feature.[other side].mirror.",
    "comeback_rates": "pipeline.feature.[repeats].repeat_rates",
    "trend_leaders": "pipeline.retriever.[trending].leaders",
}


def name_auto_weights(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    for side, entry in header["models"].items():
        if entry["name"] == "auto":
            entry["settings"] = {"habits": False, "carts": False, "whole_rows": True} | entry["settings"]
            paths = [path for path in tensors if path.startswith(f"{side}.")]
            old = {path.removeprefix(f"{side}."): tensors.pop(path) for path in paths}
            new = _converted(old, entry["settings"], entry["task"])
            tensors |= {f"{side}.{path}": each for path, each in new.items()}


def _converted(old: dict[str, Tensor], settings: dict[str, Any], task: dict[str, Any]) -> dict[str, Tensor]:
    parts = ["tempo", "transitions", "trending", *["recency"] * task["two_sided"]]
    parts += [name.strip().lower() for name in settings["parts"].replace(",", "+").split("+") if name.strip()]
    parts = list(dict.fromkeys(parts))
    groups = range(task.get("item_groups", 0))
    alone = [None if number < 0 else parts[number] for number in old.pop("choice").tolist()]

    weights = {f"pipeline.retriever.[leaders of column {n}].leaders": old.pop(f"leaders_{n}") for n in groups}
    for path, each in old.items():
        start = next((start for start in _MOVED if path.startswith(start)), "")
        weights[_MOVED.get(start, "") + path.removeprefix(start)] = each
    weights.setdefault("pipeline.ranker.next.log_recall", torch.zeros(()))
    weights.setdefault("pipeline.ranker.next.requests", torch.zeros((), dtype=torch.int64))

    shared = _columns(parts, settings, task)
    columns = {"next": _without_unused(shared, weights) | _CONTEXT["next"]}
    if settings["carts"]:
        columns["cart"] = shared | _CART | _CONTEXT["cart"]
    retrievers = [*parts, *_further_retrievers(settings, task), *(f"leaders of column {n}" for n in groups)]
    layout = json.dumps({"retrievers": retrievers, "columns": columns, "alone": alone})
    return weights | {"layout": torch.tensor(list(layout.encode()), dtype=torch.uint8)}


def _further_retrievers(settings: dict[str, Any], task: dict[str, Any]) -> list[str]:
    feedback = task.get("feedback", {})
    used = {
        "basket pairs": settings["carts"],
        "latest items": task["repeats"] or len(feedback.get("target", ())) < len(feedback.get("types", ())),
        "favourites": task["repeats"] and settings["habits"],
        "approaches": task["two_sided"],
        "similar items": task.get("item_features") and settings["whole_rows"],
    }
    return [name for name, is_used in used.items() if is_used]


def _columns(parts: list[str], settings: dict[str, Any], task: dict[str, Any]) -> Columns:
    """In the order of the stored weights."""
    feedback = task.get("feedback", {})
    columns = {
        "tempo": ["below best", "log probability", "new item"],
        "transitions": ["below best", "from newest step", "from history"],
        **{f"part {name}": ["below best"] for name in parts if name not in _WITHOUT_SCORE},
        "trend": ["30m", "6h", "2d", "14d", "120d"],
        "popularity": ["people", "age"],
        "latest activity": ["age"],
    }
    if task["repeats"]:
        columns["repeats"] = _PAIR + _HABITS if settings["habits"] else _PAIR
    if task["two_sided"]:
        columns |= {"approached": _PAIR, "other side": ["transitions"]}
    if len(feedback.get("types", ())) > 1:
        for name in list(dict.fromkeys([*feedback["target"], *feedback["types"]]))[:6]:
            columns |= {f"own events of type {name}": _PAIR, f"trend of type {name}": ["people", "2d"]}
    if feedback.get("min_value") is not None:
        columns["ratings"] = ["share of targets", "from liked", "from others"]
    if task.get("item_features"):
        columns["similarity"] = ["last item", "decayed history", "even history"]
    for column in range(task.get("item_groups", 0)):
        columns[f"affinity in column {column}"] = ["share of history", "last item"]
        columns[f"trend in column {column}"] = ["14d"]
    return columns


def _without_unused(columns: Columns, weights: dict[str, Tensor]) -> Columns:
    """A fit turned features off by scaling them to nothing. Their weights go."""
    used = weights["pipeline.ranker.next.scaler.bounds"][3] != 0
    for name, axis in _COLUMN_AXES.items():
        path = f"pipeline.ranker.next.{name}"
        weights[path] = weights[path].index_select(axis, used.nonzero()[:, 0])
    by_feature = used.split([len(own) for own in columns.values()])
    return {name: own for (name, own), is_used in zip(columns.items(), by_feature, strict=True) if is_used.all()}
