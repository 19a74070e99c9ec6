"""Model files of earlier formats. Each step changes a file's header or arrays in place."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ensue.storage.migrations.auto import name_auto_weights
from ensue.storage.migrations.padding import trim_ids
from ensue.storage.migrations.titles import move_titles

Header = dict[str, Any]
Tensors = dict[str, Tensor]

_TGCL4SR_BLOCK = {
    "projection": "project",
    "output": "mix",
    "feed_forward.0": "widen",
    "feed_forward.2": "narrow",
    "first_norm": "attention_norm",
    "second_norm": "output_norm",
}
# As format 1 was fitted.
_LATER_SETTINGS: dict[str, Header] = {"stam": {"recent_targets": 0}, "tgcl4sr": {"edge_gaps": False}}


def migrate_header(header: Header, version: int) -> None:
    for last_version, step in _HEADER_STEPS:
        if version <= last_version:
            step(header)


def migrate_arrays(header: Header, tensors: Tensors, version: int) -> None:
    """The header has been migrated already. A step may still add to it what only the arrays can tell."""
    for last_version, step in _ARRAY_STEPS:
        if version <= last_version:
            step(header, tensors)


def _name_the_task(header: Header) -> None:
    for entry in header["models"].values():
        entry["task"] = entry.pop("problem")


def _add_catalogues_and_columns(header: Header) -> None:
    header["catalogues"] = {}
    named = {role: header["reading"][role] for role in ("user", "item")}  # a name, a position or None
    header["log_columns"] = {
        role: name for role, name in named.items() if isinstance(name, str) and not name.isdecimal()
    }


def _add_later_settings(header: Header) -> None:
    for _, name, settings in _models(header):
        settings |= _LATER_SETTINGS.get(name, {}) | settings


def _nest_erasures(header: Header) -> None:
    header["erasures"] = {"times": header.get("erasures", {})}


def _rename_tgcl4sr_blocks(header: Header, tensors: Tensors) -> None:
    prefixes = tuple(prefix for prefix, name, _ in _models(header) if name == "tgcl4sr")
    for path in [path for path in tensors if path.startswith(prefixes)]:
        block, found, rest = path.partition("encoder.layers.")
        if found:
            number, _, rest = rest.partition(".")
            layer, _, kind = rest.rpartition(".")
            tensors[f"{block}{found}{number}.{_TGCL4SR_BLOCK.get(layer, layer)}.{kind}"] = tensors.pop(path)


def _make_keys_a_column(_header: Header, tensors: Tensors) -> None:
    keys = tensors.pop("keys.values")
    sequences = tensors.pop("keys.sequences")
    if len(keys):
        ordered, positions = tensors["events.sequence"].sort()
        column = keys.new_zeros(len(positions))
        column[positions[torch.searchsorted(ordered, sequences)]] = keys
        tensors["fields.key"] = column
        tensors["index.key.positions"] = column.argsort(stable=True)


def _models(header: Header) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """(prefix of its arrays, name, settings) for each model, and for each part of `auto`."""
    for side, entry in header["models"].items():
        yield f"{side}.", entry["name"], entry["settings"]
        for name, settings in entry["settings"].get("part_settings", {}).items():
            yield f"{side}.networks.{name}.", name, settings


# (the last format that needs the step, the step), in the order in which they run.
_HEADER_STEPS: list[tuple[int, Callable[[Header], None]]] = [
    (1, _name_the_task),
    (1, _add_catalogues_and_columns),
    (1, _add_later_settings),
    (2, _nest_erasures),
]
_ARRAY_STEPS: list[tuple[int, Callable[[Header, Tensors], None]]] = [
    (1, _rename_tgcl4sr_blocks),
    (2, _make_keys_a_column),
    (2, move_titles),
    (2, trim_ids),
    (2, name_auto_weights),
]
