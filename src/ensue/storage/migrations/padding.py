"""Formats 1 and 2 could hold ids with padding, which no request, log or erasure can name any more."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensue.data.events import SIDES, Index, Side
from ensue.data.ids import Ids, trimmed
from ensue.storage.migrations.catalogues import catalogues_of, put_catalogue


def trim_ids(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Ids that differ only in padding become one, with the events of all."""
    texts = json.loads(tensors["texts"].numpy().tobytes())
    for side in SIDES:
        ids, owners = _trimmed(texts[f"{side}s"])
        if ids != texts[f"{side}s"]:
            texts[f"{side}s"] = ids
            tensors["texts"] = torch.frombuffer(bytearray(json.dumps(texts).encode()), dtype=torch.uint8)
            _move_events(tensors, side, owners)
    for side, catalogue in catalogues_of(header, tensors).items():
        ids, owners = _trimmed(catalogue.ids.texts)
        if ids != catalogue.ids.texts:
            put_catalogue(header, tensors, side, replace(catalogue, ids=Ids(ids)).take(np.unique(owners)))


def _trimmed(texts: list[str]) -> tuple[list[str], np.ndarray]:
    """The new ids, and the code that each old one now has. An id without padding keeps its code."""
    ids = list(texts)
    owners = np.arange(len(texts), dtype=np.int32)
    padded = {code: plain for code, text in enumerate(texts) if (plain := trimmed(text)) not in (text, "")}
    codes = {text: code for code, text in enumerate(texts)} if padded else {}
    for code, plain in padded.items():
        owners[code] = codes.setdefault(plain, code)
        ids[code] = plain if owners[code] == code else ""
    return ids, owners


def _move_events(tensors: dict[str, Tensor], side: Side, owners: np.ndarray) -> None:
    codes = owners[tensors[f"events.{side}"].numpy()]
    index = Index.of(codes, len(owners))
    tensors[f"events.{side}"] = torch.from_numpy(codes)
    tensors[f"index.{side}.offsets"] = torch.from_numpy(index.offsets)
    tensors[f"index.{side}.positions"] = torch.from_numpy(index.positions)
