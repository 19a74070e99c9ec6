"""Reading with catalogues, until `read_noted` takes them."""

from typing import Any

from ensue.core.log import Log
from ensue.io.reading import ReadOptions
from ensue.jobs import reading as plain
from ensue.jobs.catalogues import with_catalogues
from ensue.watcher import Watcher


def read_noted(source: Any, reading: ReadOptions, watcher: Watcher, **catalogues: Any) -> Log:
    return with_catalogues(plain.read_noted(source, reading, watcher), source, reading, watcher, **catalogues)
