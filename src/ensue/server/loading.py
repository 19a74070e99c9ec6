"""Model files, loaded into model versions and watched for a replacement."""

from pathlib import Path

from ensue.callback import Callback
from ensue.server.model_version import ModelVersion
from ensue.server.settings import Settings
from ensue.storage.live import open_store
from ensue.storage.model_file import Artifact, load
from ensue.training.processes import choose_device


class ModelFile:
    """Loading is slow, and has a connection to the store of its own, so that it can run on another thread."""

    def __init__(self, path: Path, settings: Settings, callback: Callback) -> None:
        self.path, self._settings, self._callback = path, settings, callback
        self._seen = self._tried = self._signature()

    def is_replaced(self) -> bool:
        """True once for each new file. One that changed since the last look may still be being copied, and waits."""
        before, self._seen = self._seen, self._signature()
        if self._seen != before or self._seen == self._tried:
            return False
        self._tried = self._seen
        return True

    def try_again(self) -> None:
        self._tried = ()

    def load(self, old: Artifact | None = None) -> ModelVersion:
        """`old` is the file that this one replaces. Only the first load may make the store."""
        # Workers share a mapped file's memory. A lone process copies it, and so outlives a file that is overwritten.
        artifact = load(self.path, choose_device(self._settings.device), mapped=self._settings.workers > 1)
        with open_store(self._settings.store, create=old is None, like=self.path) as store:
            if old is None:
                store.check()
            store.erase(artifact.dataset.erasures)
            version = ModelVersion(artifact, self.path.stat().st_mtime, store, self._callback)
        version.warm_up()
        return version

    def replay(self, version: ModelVersion) -> ModelVersion:
        """The same model, with the store read again from its start."""
        with open_store(self._settings.store, create=False) as store:
            return ModelVersion(version.engine.artifact, version.written, store, self._callback)

    def _signature(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
