import numpy as np

from ensue.callback import Callback
from ensue.errors import as_flags
from ensue.io.catalogues import read_catalogue


class Notes(Callback):
    def __init__(self):
        self.text = ""

    def note(self, message):
        self.text += as_flags(message) + "\n"


def from_text(folder, text, name="items.csv", side="item", callback=None, **options):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_catalogue(path, side, callback, **options)


def kinds(catalogue):
    return {name: column.kind for name, column in catalogue.columns.items()}


def cells(catalogue, name):
    """A column as a list, with None for each blank."""
    column = catalogue.columns[name]
    return [value if filled else None for value, filled in zip(column.values.tolist(), column.filled(), strict=True)]


def content(catalogue):
    return catalogue.ids.texts, kinds(catalogue), {name: cells(catalogue, name) for name in catalogue.columns}


def cosine(catalogue, one, other):
    first, second = catalogue.vectors[catalogue.ids.encode([one, other])].astype(np.float32)
    return float(first @ second)
