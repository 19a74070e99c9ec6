"""Finished runs, kept in benchmarks/results so that a long benchmark can be run in parts."""

import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"


class Results:
    """One line of JSON for each run, under a key that names all that decides it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.runs: dict[str, dict[str, Any]] = dict(map(json.loads, lines))

    def add(self, key: str, run: dict[str, Any]) -> None:
        self.runs[key] = run
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps([key, run]), file=file)
