"""The model file: one safetensors file of arrays, with JSON metadata. Loading it runs no code."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ensue.core.corpus import Corpus
from ensue.core.events import Events, Index, Side
from ensue.core.ids import Ids
from ensue.core.task import Task
from ensue.errors import EnsueError
from ensue.io.atomic import replacing
from ensue.io.frames import TableKind
from ensue.io.reading import ReadOptions
from ensue.models import find_model
from ensue.models.base import Learner, Model, unique_models

FORMAT_VERSION = 1
_COLUMNS = {"user": np.int32, "item": np.int32, "time": np.int64, "sequence": np.int32}


@dataclass(frozen=True)
class Saved:
    """All that a model file holds."""

    models: dict[Side, Model]  # by who asks
    corpus: Corpus
    reading: ReadOptions = field(default_factory=ReadOptions)  # how the log was read, for the logs that follow it
    report: dict[str, Any] = field(default_factory=dict)  # the protocol and results of the fit
    table_kind: TableKind | None = None


class _ModelEntry(BaseModel):
    name: str
    settings: dict[str, Any]
    problem: Task


class _Texts(BaseModel):
    users: list[str]
    items: list[str]
    titles: dict[str, str]


class _Header(BaseModel):
    models: dict[Side, _ModelEntry]
    integer_ids: tuple[bool, bool]
    clock: bool
    ties_together: bool
    same_population: bool
    reading: ReadOptions
    report: dict[str, Any]
    table_kind: TableKind | None


def save(saved: Saved, path: str | Path) -> None:
    corpus, events, models = saved.corpus, saved.corpus.events, unique_models(saved.models)
    arrays = {f"events.{name}": getattr(events, name) for name in _COLUMNS}
    arrays |= {"keys.values": corpus.event_keys.view(np.int64), "keys.sequences": corpus.key_sequences}
    for side, index in (("user", events.by_user), ("item", events.by_item)):
        arrays |= {f"index.{side}.offsets": index.offsets, f"index.{side}.positions": index.positions}
    texts = _Texts(users=corpus.users.texts, items=corpus.items.texts, titles=corpus.titles).model_dump_json()
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    tensors["texts"] = torch.frombuffer(bytearray(texts.encode()), dtype=torch.uint8)
    for side, model in models.items():
        tensors |= model.state_dict(prefix=f"{side}.")
    tensors = _unshared(tensors)

    entries = {
        side: {
            "name": model.name,
            "settings": model.settings.model_dump(mode="json"),
            "problem": asdict(model.task),
        }
        for side, model in models.items()
    }
    header = json.dumps(
        {
            "models": entries,
            "integer_ids": (corpus.users.integer, corpus.items.integer),
            **{name: getattr(corpus, name) for name in ("clock", "ties_together", "same_population")},
            **{"reading": asdict(saved.reading), "report": saved.report, "table_kind": saved.table_kind},
        }
    )
    metadata = {"format": "ensue", "version": str(FORMAT_VERSION), "header": header, "crc32": _crc(header, tensors)}
    with replacing(path) as temporary:
        mode = temporary.stat().st_mode  # safetensors puts a private file of its own in this one's place
        try:
            save_file(tensors, temporary, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from None
        temporary.chmod(mode)


def load(path: str | Path, device: torch.device | None = None, mapped: bool = True) -> Saved:
    """Histories stay memory-mapped unless `mapped` is false; a mapped file may be replaced, but not overwritten."""
    if not Path(path).is_file():
        raise EnsueError(f"There is no model file {path}. Make one with: ensue fit LOG --out {path}")
    try:
        saved = _restored(*_read(path, mapped))
    except EnsueError as error:
        raise EnsueError(f"Cannot use {path}. {error}") from None
    except OSError as error:
        raise EnsueError(f"Cannot read {path}: {error.strerror or error}.") from error
    except MemoryError:
        raise
    except Exception as error:  # a network that is built from wrong sizes can fail in any way
        raise EnsueError(
            f"{path} is damaged, cut short, or not an Ensue model. Copy it again, or make one with `ensue fit`."
        ) from error
    for model in saved.models.values():
        for part in (model, *model.submodels()):
            if device and isinstance(part, Learner):  # counting stays on the CPU
                part.to(device).eval()
    return saved


def _read(path: str | Path, mapped: bool) -> tuple[_Header, dict[str, Tensor]]:
    Path(path).open("rb").close()  # safetensors reports a file that may not be read as one that is missing
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != "ensue":
            raise EnsueError("It is another program's file, not an Ensue model. Give a file from `ensue fit`.")
        if (version := int(metadata["version"])) > FORMAT_VERSION:
            raise EnsueError(f"Its format version is {version}, and this Ensue reads {FORMAT_VERSION}. Upgrade Ensue.")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if not mapped:
            tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    _require(version >= 1 and _crc(metadata["header"], tensors) == metadata["crc32"])
    return _Header.model_validate_json(metadata["header"]), tensors


def _restored(header: _Header, tensors: dict[str, Tensor]) -> Saved:
    texts = _Texts.model_validate_json(tensors["texts"].numpy().tobytes())
    users, items = Ids(texts.users, header.integer_ids[0]), Ids(texts.items, header.integer_ids[1])
    keys, keyed = tensors["keys.values"].numpy().view(np.uint64), tensors["keys.sequences"].numpy()
    _require(keys.shape == keyed.shape == (len(keys),))
    flags = header.clock, header.ties_together, header.same_population
    corpus = Corpus(_events(tensors, len(users), len(items)), users, items, texts.titles, keys, *flags, keyed)
    models: dict[Side, Model] = {}
    for side, entry in header.models.items():
        kind, events = find_model(entry.name), corpus.events.seen_from(side)
        _require(0 < entry.problem.n_users <= events.n_users and 0 < entry.problem.n_items <= events.n_items)
        with torch.random.fork_rng(devices=[]):
            models[side] = model = kind(kind.settings_type.model_validate(entry.settings), entry.problem)
        model.load_weights(
            {name.partition(".")[2]: each for name, each in tensors.items() if name.startswith(f"{side}.")}
        )
    if models["user"].serves_both_sides and models["user"].task.two_sided:
        models["item"] = models["user"]
    _require(list(models) == ["user", "item"][: 1 + models["user"].task.two_sided])
    return Saved(models, corpus, header.reading, header.report, header.table_kind)


def _events(tensors: dict[str, Tensor], n_users: int, n_items: int) -> Events:
    user, item, time, sequence = columns = [tensors[f"events.{name}"].numpy() for name in _COLUMNS]
    _require(
        [(column.dtype, column.shape) for column in columns] == [(kind, (len(time),)) for kind in _COLUMNS.values()]
    )
    events = Events(user, item, time, sequence, n_users, n_items)
    for side, codes, size in (("user", user, n_users), ("item", item, n_items)):
        index = Index(*(tensors[f"index.{side}.{name}"].numpy() for name in ("offsets", "positions")))
        _require((index.offsets.dtype, index.positions.dtype) == (np.int64, np.int32))
        _require(0 <= codes.min() <= codes.max() < size and index.offsets.shape == (size + 1,))
        _require(
            index.degrees.min() >= 0 == index.offsets[0] and index.offsets[-1] == len(index.positions) == len(time)
        )
        _require(0 <= index.positions.min() <= index.positions.max() < len(time))
        events.derived(("index", side), lambda index=index: index)  # type: ignore[misc]
    return events


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("inconsistent content")


def _unshared(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as those of a mapped file or of tied weights do."""
    result, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        storage = tensor.untyped_storage()
        result[name] = tensor.clone() if storage.data_ptr() in storages or storage.nbytes() != tensor.nbytes else tensor
        storages.add(storage.data_ptr())
    return result


def _crc(header: str, tensors: dict[str, Tensor]) -> str:
    value = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), value)
        if tensor.numel():
            value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return str(value)
