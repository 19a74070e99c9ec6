"""The files that Ensue keeps beside a model: earlier models, the checkpoints of a fit, and a server's mark."""

import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

from ensue.errors import EnsueError
from ensue.io.atomic import copy_owner, real_path, remove_leftovers, replacing
from ensue.io.locations import Location, is_bucket, local_name

_UNASKED = ".last"  # in the name of a copy that the next one replaces


def checkpoint_folder(model: Location) -> Path:
    return Path(f"{local_name(model)}.checkpoints")


def kept_folder(model: Path) -> Path:
    return Path(f"{real_path(model)}.kept")


def kept_models(model: Path) -> list[Path]:
    """The earlier models that `rollback` can return to, oldest first."""
    return sorted(filter(_number, kept_folder(model).glob("*.ensue")), key=_number)


def _number(copy: Path) -> int:
    name = copy.stem.removesuffix(_UNASKED)
    return int(name) if name.isdecimal() else 0


def undone_model(model: Path) -> Path:
    """Where `rollback` puts the model that it replaces."""
    return kept_folder(model) / "undone.ensue"


def keep_copy(model: Path, on_request: bool) -> Path:
    """Copy the model to the end of the kept ones."""
    last = max(map(_number, kept_models(model)), default=0)
    copy = kept_folder(model) / f"{last + 1:06}{'' if on_request else _UNASKED}.ensue"
    if not copy.parent.exists():
        copy.parent.mkdir()
        with suppress(PermissionError):  # after one update by root, the model's owner must still be able to update
            copy_owner(model, copy.parent)
    copy_model(model, copy)
    return copy


def copy_model(source: Path, target: Path) -> None:
    """A new target gets the source's permissions."""
    with replacing(target, like=source) as temporary:
        shutil.copyfile(source, temporary)


def prune(model: Path, keep: int | None) -> None:
    """Remove all but the newest `keep` kept models. With None, the newest stays, and so do those kept on request."""
    newest_first = kept_models(model)[::-1]
    unasked = [path for path in newest_first[1:] if path.stem.endswith(_UNASKED)]
    _remove(unasked if keep is None else newest_first[keep:])
    if keep == 0:
        undone_model(model).unlink(missing_ok=True)
    with suppress(OSError):
        kept_folder(model).rmdir()  # only if it is empty


def served_mark(model: Path) -> Path:
    target = real_path(model)
    return target.with_name(_mark_name(target.name))


def _mark_name(name: str) -> str:
    return f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}.served"


def mark_served(model: Location) -> None:
    """Tell later fits that this model is in use, wherever its store is. A server may well have no right to write."""
    with suppress(OSError, EnsueError):
        if is_bucket(model):
            folder, _, name = str(model).rpartition("/")
            with replacing(f"{folder}/{_mark_name(name)}"):
                pass
        else:
            served_mark(Path(model)).touch()


def clear_checkpoints(model: Location) -> None:
    folder = checkpoint_folder(model)
    _remove([*folder.glob("*.pt"), *folder.glob(".*.tmp")])
    with suppress(OSError):
        folder.rmdir()


def clear_unfinished(model: Path) -> None:
    """Remove the copies that killed saves left. The caller holds the model's lock."""
    remove_leftovers(model)
    _remove(list(kept_folder(model).glob(".*.tmp")))


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
