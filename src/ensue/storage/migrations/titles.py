"""Formats 1 and 2 kept titles beside the catalogues."""

import json
from typing import Any

from torch import Tensor

from ensue.content import with_titles
from ensue.data.ids import Ids
from ensue.storage.migrations.catalogues import catalogues_of, put_catalogue


def move_titles(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    texts = json.loads(tensors["texts"].numpy().tobytes())
    catalogues = catalogues_of(header, tensors)
    held = catalogues["item"].titles() if "item" in catalogues else {}
    titles = {text: title for text, title in texts["titles"].items() if held.get(text) != title}
    for side, catalogue in with_titles(catalogues, titles, Ids(texts["users"]), Ids(texts["items"])).items():
        if catalogue is not catalogues.get(side):
            put_catalogue(header, tensors, side, catalogue)
