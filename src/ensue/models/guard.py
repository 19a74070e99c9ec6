"""Checks around a model from outside, so that its faults are reported as its own and never reach a list."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ensue.data.candidates import Candidates
from ensue.data.past import Past
from ensue.errors import EnsueError

_CALLED: tuple[str, ...] = ("__init__", "sized", "fit", "update", "refresh", "forget")
_CALLED += ("score_all", "score", "retrieve", "vectors", "attributions", "reason")


@contextmanager
def blamed_on(plugin: str, module: str) -> Iterator[None]:
    """Turn any failure into an error that names the plug-in, and the last line of its package that ran."""
    try:
        yield
    except (EnsueError, MemoryError):
        raise
    except Exception as error:
        package = module.partition(".")[0]
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").partition(".")[0] == package:
                place = f" at line {line} of {Path(frame.f_code.co_filename).name}"
        cause = " ".join(str(error).split()).rstrip(".") or "no message"
        raise EnsueError(f"{plugin} failed{place} with {type(error).__name__} (`{cause}`). Mend it.") from error


def guard(kind: Any, origin: str) -> None:
    """Wrap the methods that Ensue calls. Those of training run inside `fit` and `update`."""
    plugin = f"The plug-in model '{kind.name}' ({origin})"
    for name in _CALLED:
        method = inspect.getattr_static(kind, name)
        of_class = isinstance(method, classmethod | staticmethod)
        guarded = _guarded(method.__func__ if of_class else method, name, plugin, kind.__module__, _CHECKS.get(name))
        setattr(kind, name, type(method)(guarded) if of_class else guarded)


def guard_component(kind: Any, origin: str) -> None:
    """The same for a retriever or a feature."""
    plugin = f"The plug-in {kind.__name__} ({origin})"
    for name in ("__init__", "refresh", "compute", "reason", "retrieve", "retrieve_more"):
        if inspect.isfunction(method := inspect.getattr_static(kind, name, None)):
            method = _checked_columns(method) if name == "compute" else method
            check = _codes if name.startswith("retrieve") else None
            setattr(kind, name, _guarded(method, name, plugin, kind.__module__, check))


def _checked_columns(compute: Callable[..., None]) -> Callable[..., None]:
    @wraps(compute)
    def checked(feature: Any, batch: Any, out: np.ndarray) -> None:
        out.fill(np.nan)
        compute(feature, batch, out)
        if not np.isfinite(out).all():
            raise ValueError("some of out is unwritten, NaN or infinite")

    return checked


def _guarded(
    method: Callable[..., Any], name: str, plugin: str, module: str, check: Callable[..., Any] | None
) -> Callable[..., Any]:
    @wraps(method)
    def guarded(*arguments: Any, **named: Any) -> Any:
        with blamed_on(plugin, module):
            result = method(*arguments, **named)
        if check is None:
            return result
        try:
            return check(result, *arguments[1:], **named)
        except _Unusable as fault:
            raise EnsueError(f"{plugin} returned {fault} from {name}. Mend it.") from None

    return guarded


class _Unusable(Exception):
    pass


def _whole_rows(scores: Any, past: Past, *_: Any, **__: Any) -> torch.Tensor:
    _require(scores, torch.Tensor, (len(past), past.n_items))
    # Ranking overwrites the scores, which may be a view of the model's own weights.
    scores = scores.detach().to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    if not scores.isfinite().all():
        raise _Unusable("scores that are NaN or infinite")
    return scores


def _given_items(scores: Any, past: Past, items: np.ndarray, *_: Any, **__: Any) -> np.ndarray:
    _require(scores, np.ndarray, items.shape)
    if not np.isfinite(scores).all():
        raise _Unusable("scores that are NaN or infinite")
    return scores.astype(np.float32)


def _pool(pool: Any, past: Past, *_: Any, **__: Any) -> Candidates:
    _require(pool, Candidates)
    width = past.n_items if pool.items is None else np.shape(pool.items)[-1]
    _require(pool.scores, np.ndarray, (len(past), width))
    if not (pool.scores < np.inf).all():  # minus infinity marks an empty place
        raise _Unusable("scores that are NaN or infinite")
    if pool.items is not None and not ((pool.items >= 0) & (pool.items < past.n_items)).all():
        raise _Unusable(f"item codes outside 0 to {past.n_items - 1}")
    return pool


def _codes(items: Any, batch: Any, *_: Any, **__: Any) -> np.ndarray:
    _require(items, np.ndarray)
    _require(items, np.ndarray, (len(batch.past), *items.shape[-1:]))
    if items.dtype.kind != "i" or not ((items >= -1) & (items < batch.past.n_items)).all():
        raise _Unusable(f"other values than item codes from -1 to {batch.past.n_items - 1}")
    return items


def _require(value: Any, kind: type, shape: tuple[int, ...] | None = None) -> None:
    found: Any = value
    if not isinstance(value, kind):
        raise _Unusable(f"the type {type(value).__name__}, and not {kind.__name__},")
    if shape is not None and tuple(found.shape) != shape:
        raise _Unusable(f"the shape {list(found.shape)}, and not {list(shape)},")


_CHECKS: dict[str, Callable[..., Any]] = {"score_all": _whole_rows, "score": _given_items, "retrieve": _pool}
