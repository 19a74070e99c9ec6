"""The files that the demo leaves behind."""

import io
from pathlib import Path

from ensue.data.events import Side
from ensue.data.log import Log
from ensue.demo.synthetic import Rows, log_columns
from ensue.io.atomic import replacing
from ensue.io.frames import Columns
from ensue.io.writing import write_csv

LOG, MODEL = "log.csv", "model.ensue"


def _csv(columns: Columns) -> bytes:
    text = io.StringIO(newline="")
    write_csv([columns], text)
    return text.getvalue().encode()


def csv_files(log: Log, catalogues: dict[Side, Rows]) -> dict[str, bytes]:
    """The content of log.csv, items.csv and any users.csv."""
    files = {LOG: _csv(log_columns(log))}
    for side, rows in catalogues.items():
        files[f"{side}s.csv"] = _csv({name: [row[name] for row in rows] for name in rows[0]})
    return files


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def changed_paths(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """The paths that the demo would write, less those that an earlier run of the same demo left."""
    names = [name for name, content in files.items() if not _holds(folder / name, content)]
    if LOG in names:  # a model is taken for the demo's only beside the demo's log
        names.append(MODEL)
    return [folder / name for name in names]


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
