"""Saving a model so that no update is undone and nobody erased stays behind, and going back to a kept model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ensue.callback import Callback
from ensue.data.erasures import Erasures
from ensue.errors import EnsueError
from ensue.io.atomic import real_path
from ensue.storage import copies
from ensue.storage.live import Location, default_store, is_url
from ensue.storage.locks import locked
from ensue.storage.model_file import Artifact, Stamp, load, save, stamp_of
from ensue.storage.outputs import check_output
from ensue.workflows.update.erasing import caught_up, erase_from_store


def check_keep(keep: int | None) -> None:
    if keep is not None and (not isinstance(keep, int) or keep < 0):
        raise EnsueError("--keep is a number of earlier models, from 0 up.")


def save_model(
    artifact: Artifact, path: Path, callback: Callback, keep: int | None = None, erased_store: Location | None = None
) -> Artifact:
    """Gives the model with its new version. With `keep`, the file that it replaces joins the kept models.

    Copies lose the erased before the file does, so after a failure the same command finishes the work.
    `erased_store` has lost them already.
    """
    check_keep(keep)
    check_output(path, kind="model")
    with locked(path, callback), _explained(path):
        present = stamp_of(path)
        _refuse_to_undo(artifact, path, present)
        copies.clear_unfinished(path)
        with _keeping(path, present if keep else None):
            if artifact.dataset.erasures.beyond(present.erasures if present else Erasures()):
                _erase_from_own_store(artifact, path, erased_store)
                _erase_from_copies(artifact.dataset.erasures, path, callback)
            artifact = save(artifact, path)
        if keep is not None:
            copies.prune(path, keep)
    return artifact


def _refuse_to_undo(artifact: Artifact, path: Path, present: Stamp | None) -> None:
    """An unchanged model may be put back over a later one, unless that would bring someone back."""
    origin = artifact.origins.get(real_path(path))
    if present is None or origin in (None, present.version):
        return
    if artifact.version != origin or present.erasures.beyond(artifact.dataset.erasures):
        raise EnsueError(
            f"{path} was replaced after this model was loaded, and is left as it is: saving would undo that work. "
            "Load it again and repeat the update, or save under another name."
        )


@contextmanager
def _keeping(path: Path, present: Stamp | None) -> Iterator[None]:
    """A copy of the present file, which is dropped again if the block leaves that file as it was."""
    if present is None:
        yield
        return
    copy = copies.keep_copy(path)
    try:
        yield
    finally:
        if stamp_of(path) == present:
            copy.unlink(missing_ok=True)


def _erase_from_own_store(artifact: Artifact, path: Path, erased_store: Location | None) -> None:
    store = default_store(path)
    done = erased_store is not None and not is_url(erased_store) and real_path(erased_store) == real_path(store)
    if artifact.erased_ids and store.exists() and not done:
        erase_from_store(store, artifact.erased_ids)


def _erase_from_copies(erasures: Erasures, path: Path, callback: Callback) -> None:
    if copies.checkpoint_folder(path).exists():
        copies.clear_checkpoints(path)
        callback.note(f"Removed the checkpoints in {copies.checkpoint_folder(path)}, which hold earlier weights.")
    copies.clear_unnamed(path)
    for copy in [*copies.kept_models(path), copies.undone_model(path)]:
        if not copy.exists():
            continue
        try:
            earlier = caught_up(load(copy), erasures)
        except EnsueError as error:
            copy.unlink()
            callback.note(f"Removed the kept model {copy}, since nobody can be erased from it. {error}")
        else:
            save(earlier, copy)


def roll_back(path: Path, callback: Callback) -> None:
    """Put the newest kept model in the file's place. Nobody who was erased since comes back."""
    check_output(path, kind="model")
    with locked(path, callback), _explained(path):
        present = stamp_of(path)
        copies.clear_unfinished(path)
        # A killed update can leave a copy of the present model.
        kept = [copy for copy in copies.kept_models(path) if present is None or stamp_of(copy) != present]
        if not kept:
            raise EnsueError(f"No earlier model of {path} is kept. To keep some, give --keep N to each update.")
        earlier = load(kept[-1])
        if path.exists():
            copies.copy_model(path, copies.undone_model(path))
        if present and present.erasures.beyond(earlier.dataset.erasures):
            earlier = save(caught_up(earlier, present.erasures), kept[-1])
        copies.copy_model(kept[-1], path)
        for copy in copies.kept_models(path):
            if copy not in kept[:-1]:
                copy.unlink()
    callback.note(
        f"{path} is now version {earlier.version}, with {len(earlier.dataset.events):,} events. "
        f"Earlier models still kept: {len(kept) - 1}."
    )
    if present:
        callback.note(f"The model that it replaced, version {present.version}, is in {copies.undone_model(path)}.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnsueError(
            f"Cannot change {error.filename or 'a file'}, which belongs to {path}: {error.strerror or error}. "
            "Allow that or remove it, and try again."
        ) from None
