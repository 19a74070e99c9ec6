"""A file's catalogues, for the steps that change them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensue.data.catalogue import Catalogue
from ensue.data.events import Side
from ensue.io.catalogues import packed, unpacked


def catalogues_of(header: dict[str, Any], tensors: dict[str, Tensor]) -> dict[Side, Catalogue]:
    catalogues = {}
    for side, description in header["catalogues"].items():
        prefix = f"catalogue.{side}."
        arrays = {name.removeprefix(prefix): tensors[name].numpy() for name in tensors if name.startswith(prefix)}
        catalogues[side] = unpacked(arrays, description)
    return catalogues


def put_catalogue(header: dict[str, Any], tensors: dict[str, Tensor], side: Side, catalogue: Catalogue) -> None:
    arrays, header["catalogues"][side] = packed(catalogue)
    tensors |= {f"catalogue.{side}.{name}": torch.from_numpy(np.array(each)) for name, each in arrays.items()}
