"""A temporary folder that holds copies of users' data, and so must not outlive the process."""

import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_FOLDERS: list[str] = []


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """SIGTERM removes it too, unless the program handles that signal itself."""
    is_main = threading.current_thread() is threading.main_thread()
    takes_signal = is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with TemporaryDirectory(prefix="ensue-") as folder:
        _FOLDERS.append(folder)
        if takes_signal:
            signal.signal(signal.SIGTERM, _remove_and_end)
        try:
            yield Path(folder)
        finally:
            _FOLDERS.remove(folder)
            if takes_signal:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _remove_and_end(number: int, _: object) -> None:
    for folder in _FOLDERS:
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
