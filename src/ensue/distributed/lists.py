"""A list for everyone on Ray. Each task maps the model file, and answers one run of its users."""

import math
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from ensue.callback import Kept
from ensue.data.events import Side
from ensue.distributed.cluster import Cluster
from ensue.distributed.columns import columns_of
from ensue.distributed.connection import connected
from ensue.distributed.shipping import packed, unpacked
from ensue.engine.engine import Request
from ensue.engine.everyone import separate_lists
from ensue.engine.listing import Listing
from ensue.errors import EnsueError, mention
from ensue.io import buckets
from ensue.io.atomic import copy_permissions, real_path
from ensue.io.frames import Columns
from ensue.io.locations import Location, joined
from ensue.io.writing import write_lists
from ensue.storage.model_file import Artifact, load, save

T = TypeVar("T")
_DONE = "_SUCCESS"  # as Spark marks a folder that is whole
_OWN_FILE = re.compile(rf"part-\d+\.(csv|json|parquet)|{_DONE}")
_USERS_PER_PART = 250_000


@dataclass(frozen=True)
class _Share(Listing):
    """One of `count` runs of the requests."""

    number: int
    count: int
    counted: Counter[str] = field(default_factory=Counter)  # notes, to be added to those of the other runs

    def lists(self, side: Side, requests: Sequence[Request], first_query: int = 0) -> Iterator[Columns]:
        """Whole chunks, so that even the rounding is that of one process."""
        size = self.chunk_size
        chunks = max(1, math.ceil(len(requests) / size))
        start, end = (chunks * number // self.count * size for number in (self.number, self.number + 1))
        if start < end:
            yield from super().lists(side, requests[start:end], first_query + start)

    def tell_counted(self, notes: Counter[str]) -> None:
        self.counted.update(notes)


def chunks_on(address: str, listing: Listing, time: int | None, user_filter: str | None) -> list[Columns]:
    """As `separate_lists`."""
    with connected(address) as cluster:
        parts = _parts(cluster, listing, time, user_filter, lambda _, chunks: list(chunks))
    return sorted(chain.from_iterable(parts), key=lambda chunk: list(chunk["query"][:1]))


def write_on(
    address: str, listing: Listing, time: int | None, user_filter: str | None, format: str, out: Location
) -> None:
    """A file for each part. The folder `out` is replaced once all are written."""
    _own_files(out)
    with connected(address, out if isinstance(out, Path) else Path("lists")) as cluster:
        folder = cluster.new_folder()
        paths = _parts(cluster, listing, time, user_filter, partial(_write_part, folder, format))
        (folder / _DONE).touch()
        files = [*filter(None, paths), folder / _DONE]
        if isinstance(out, Path):
            _replace_folder(files, real_path(out))
        else:
            _replace_objects(files, out)


def _parts(
    cluster: Cluster,
    listing: Listing,
    time: int | None,
    user_filter: str | None,
    take: Callable[[int, Iterator[Columns]], T],
) -> list[T]:
    """Workers read a copy of the model, so all parts have the same one, wherever it lies and whoever replaces it."""
    artifact = listing.engine.artifact
    path = cluster.new_folder() / "model.ensue"
    save(artifact, path)
    count = max(cluster.cpus, math.ceil(len(artifact.dataset.users) / _USERS_PER_PART))
    shipped = packed((listing.engine, listing.query), _objects_of(artifact))

    def answer(number: int) -> tuple[T, list[str], Counter[str]]:
        engine, query = unpacked(shipped, _objects_of(load(path, mapped=True)))
        notes = Kept()
        share = _Share(engine, notes, query, number, count)
        return take(number, separate_lists(share, time, user_filter)), notes.notes, share.counted

    results = []
    notes: list[str] = []
    counted = Counter[str]()
    for result, own_notes, own_counts in cluster.map(answer, range(count)):
        results.append(result)
        notes += own_notes
        counted.update(own_counts)
        listing.callback.progress("lists", len(results) / count)
    for note in dict.fromkeys(notes):
        listing.callback.note(note)
    listing.tell_counted(counted)
    return results


def _objects_of(artifact: Artifact) -> dict[str, Any]:
    """What an engine shares with its model file, and need not be sent."""
    dataset = artifact.dataset
    objects = {"artifact": artifact, "dataset": dataset, "users": dataset.users, "items": dataset.items}
    objects |= {f"{side} model": model for side, model in artifact.models.items()}
    for number, table in enumerate(dataset.events.tables):
        own = columns_of(table) | {"table": table, "derived": table._derived}
        objects |= {f"{number} {name}": each for name, each in own.items()}
    return objects


def _write_part(folder: Path, format: str, number: int, chunks: Iterator[Columns]) -> Path | None:
    if (first := next(chunks, None)) is None:
        return None
    path = folder / f"part-{number:05}.{format}"
    write_lists(chain([first], chunks), format, path)
    return path


def _own_files(out: Location) -> list[str]:
    """The names of the earlier lists in `out`. It may hold nothing else, since it is replaced."""
    if isinstance(out, str):
        prefix = str(joined(out, ""))
        names = [entry.url.removeprefix(prefix) for entry in buckets.listed(prefix) if entry.url != prefix]
    elif out.exists() != out.is_dir() or not real_path(out).parent.is_dir():
        raise EnsueError(
            f"With {mention('--ray')}, --out names a folder within one that exists, and {out} is none. Give another."
        )
    else:
        names = [path.name for path in out.iterdir()] if out.exists() else []
    if others := [name for name in names if not _OWN_FILE.fullmatch(name)]:
        raise EnsueError(f"--out would replace {out}, which holds more than lists: {others[0]}. Give another folder.")
    return names


def _replace_folder(files: list[Path], out: Path) -> None:
    with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        for file in files:
            shutil.move(file, new / file.name)
        _own_files(out)
        if out.exists():
            copy_permissions(out, new)
            out.rename(Path(scratch, "old"))
        new.rename(out)


def _replace_objects(files: list[Path], out: str) -> None:
    """A bucket cannot swap a folder, so the mark is absent until the parts are whole."""
    stale = set(_own_files(out)) - {file.name for file in files}
    for name in (_DONE, *stale):
        buckets.remove(str(joined(out, name)))
    for file in files:
        buckets.upload(file, str(joined(out, file.name)))
