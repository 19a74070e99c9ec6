"""Formats 1 and 2 kept titles beside the catalogues."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensue.content import with_titles
from ensue.data.ids import Ids
from ensue.io.catalogues import packed, unpacked


def move_titles(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    texts = json.loads(tensors["texts"].numpy().tobytes())
    catalogues = {}
    for side, description in header["catalogues"].items():
        prefix = f"catalogue.{side}."
        arrays = {name.removeprefix(prefix): tensors[name].numpy() for name in tensors if name.startswith(prefix)}
        catalogues[side] = unpacked(arrays, description)
    held = catalogues["item"].titles() if "item" in catalogues else {}
    titles = {text: title for text, title in texts["titles"].items() if held.get(text) != title}
    for side, catalogue in with_titles(catalogues, titles, Ids(texts["users"]), Ids(texts["items"])).items():
        if catalogue is not catalogues.get(side):
            arrays, header["catalogues"][side] = packed(catalogue)
            tensors |= {f"catalogue.{side}.{name}": torch.from_numpy(np.array(each)) for name, each in arrays.items()}
