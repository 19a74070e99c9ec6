"""A model in a bucket, and what is kept beside it, as local files. So one set of rules guards both kinds of place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ensue.callback import Callback
from ensue.errors import EnsueError
from ensue.io import buckets
from ensue.io.scratch import scratch_folder
from ensue.storage import copies
from ensue.storage.live import default_store


class Mirror(Callback):
    """It passes notes on with the bucket's names in them."""

    def __init__(self, url: str, folder: Path, callback: Callback) -> None:
        self._url = url
        self._prefix, _, name = url.rpartition("/")
        self._folder = folder
        self._callback = callback
        self.path = folder / name
        self._links = {
            default_store(self.path): default_store(url),
            copies.checkpoint_folder(self.path): copies.checkpoint_folder(url),
        }
        self._tags: dict[Path, str] = {}
        self._fetched: dict[Path, tuple[int, int]] = {}

    def note(self, message: str) -> None:
        self._callback.note(self.named(message))

    def named(self, message: str) -> str:
        for link, target in self._links.items():
            message = message.replace(str(link), str(target))
        return message.replace(f"{self._folder}{os.sep}", f"{self._prefix}/")

    def fetch(self) -> None:
        """The tags are from before the downloads, so a change in between fails the conditional write."""
        kept = copies.kept_folder(self.path)
        found = {path: buckets.find(self._url_of(path)) for path in (self.path, copies.served_mark(self.path))}
        for copy in buckets.listed(f"{self._url_of(kept)}/"):
            folder, _, name = copy.url.rpartition("/")
            if folder == self._url_of(kept) and name.endswith(".ensue"):
                found[kept / name] = copy
        for path, entry in found.items():
            if entry:
                buckets.download(entry.url, path)
                self._tags[path] = entry.tag
                self._fetched[path] = _identity(path)
        for link, target in self._links.items():
            if target.exists():
                link.symlink_to(target.resolve())

    def publish(self) -> None:
        """The kept copies go first, as in a folder: they are the way back, and lose the erased before the model."""
        kept = sorted(copies.kept_folder(self.path).glob("*.ensue"))
        added = []
        try:
            for path in (*kept, self.path):
                if _identity(path) != self._fetched.get(path):
                    buckets.upload(path, self._url_of(path), self._tags.get(path, buckets.ABSENT))
                    added += [] if path in self._tags else [path]
        except buckets.Conflict:
            if not self._has_arrived():
                self._remove(added)
                raise
        self._remove([path for path in self._tags if not path.exists()])

    def _has_arrived(self) -> bool:
        """If the answer to a write is lost, its second attempt meets the first. The header holds the checksum."""
        with self.path.open("rb") as file:
            size = file.read(8)
            header = size + file.read(int.from_bytes(size, "little"))
        return bool(buckets.find(self._url)) and buckets.first_bytes(self._url, len(header)) == header

    def _remove(self, paths: list[Path]) -> None:
        for path in paths:
            buckets.remove(self._url_of(path))

    def _url_of(self, path: Path) -> str:
        return f"{self._prefix}/{path.relative_to(self._folder).as_posix()}"


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


@contextmanager
def mirrored(url: str, callback: Callback) -> Iterator[Mirror]:
    """Nothing reaches the bucket before `publish`."""
    with scratch_folder() as folder:
        mirror = Mirror(url, folder.resolve(), callback)
        try:
            mirror.fetch()
            yield mirror
        except EnsueError as error:
            raise EnsueError(mirror.named(error.message)) from None
