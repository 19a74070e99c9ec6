"""Work as bytes, for another process of the same job."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

from ray import cloudpickle

from ensue.callback import Callback
from ensue.models import registry
from ensue.models.base import Model


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Callback):  # it may draw on this process's terminal
            return Callback, ()
        if isinstance(value, Model):
            value.eval()  # which drops what it remembers
        return super().reducer_override(value)


class _SharingPickler(_Pickler):
    def __init__(self, file: io.BytesIO, shared: Mapping[str, Any]) -> None:
        super().__init__(file)
        self.names = {id(each): name for name, each in shared.items()}

    def persistent_id(self, value: Any) -> str | None:
        return self.names.get(id(value))


class _Unpickler(pickle.Unpickler):
    shared: Mapping[str, Any]

    def persistent_load(self, name: str) -> Any:
        return self.shared[name]


def packed(work: Any, shared: Mapping[str, Any] | None = None) -> bytes:
    """Of `shared` objects, only the names are sent. The plug-ins come first, since the work may name their classes."""
    file = io.BytesIO()
    pickle.dump(registry.PLUGIN_FILES, file)
    pickler = _SharingPickler(file, shared) if shared else _Pickler(file)
    pickler.dump(work)
    return file.getvalue()


def unpacked(content: bytes, shared: Mapping[str, Any] | None = None) -> Any:
    file = io.BytesIO(content)
    for path in pickle.load(file):
        registry.load_plugin(path)
    unpickler = _Unpickler(file)
    unpickler.shared = shared or {}
    return unpickler.load()
