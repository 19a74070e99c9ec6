"""The files that Ensue keeps beside a model: earlier models, and the checkpoints of a fit."""

import shutil
from contextlib import suppress
from pathlib import Path

from ensue.io.atomic import real_path, remove_leftovers, replacing
from ensue.storage.outputs import is_model


def checkpoint_folder(model: Path) -> Path:
    return model.with_name(f"{model.name}.checkpoints")


def kept_folder(model: Path) -> Path:
    return Path(f"{real_path(model)}.kept")


def kept_models(model: Path) -> list[Path]:
    """The earlier models that `rollback` can return to, oldest first."""
    numbered = (path for path in kept_folder(model).glob("*.ensue") if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: int(path.stem))


def undone_model(model: Path) -> Path:
    """Where `rollback` puts the model that it replaces."""
    return kept_folder(model) / "undone.ensue"


def keep_copy(model: Path) -> Path:
    """Copy the model to the end of the kept ones."""
    last = max((int(path.stem) for path in kept_models(model)), default=0)
    copy = kept_folder(model) / f"{last + 1:06}.ensue"
    copy.parent.mkdir(exist_ok=True)
    copy_model(model, copy)
    return copy


def copy_model(source: Path, target: Path) -> None:
    """A new target gets the source's permissions."""
    with replacing(target, like=source) as temporary:
        shutil.copyfile(source, temporary)


def prune(model: Path, keep: int) -> None:
    """Remove all but the newest `keep` kept models."""
    for path in kept_models(model)[::-1][keep:]:
        path.unlink()
    if not keep:
        undone_model(model).unlink(missing_ok=True)
    with suppress(OSError):
        kept_folder(model).rmdir()  # only if it is empty


def clear_checkpoints(model: Path) -> None:
    folder = checkpoint_folder(model)
    _remove([*folder.glob("*.pt"), *folder.glob(".*.tmp")])
    with suppress(OSError):
        folder.rmdir()


def clear_unfinished(model: Path) -> None:
    """Remove the copies that killed saves left. The caller holds the model's lock."""
    remove_leftovers(model)
    _remove(list(kept_folder(model).glob(".*.tmp")))


def clear_unnamed(model: Path) -> None:
    """Remove what a killed Ensue 0.1 left under safetensors' own name, which does not tell whose copy it is."""
    _remove([path for path in real_path(model).parent.glob(".tmp??????") if is_model(path)])


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
