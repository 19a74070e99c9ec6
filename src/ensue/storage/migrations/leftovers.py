"""Temporary files that killed saves of earlier releases left."""

from pathlib import Path

from ensue.io.atomic import real_path
from ensue.storage.outputs import is_model


def clear_unnamed(model: Path) -> None:
    """Remove what Ensue 0.1 left under safetensors' own name, which does not tell whose copy it is."""
    for path in real_path(model).parent.glob(".tmp??????"):
        if is_model(path):
            path.unlink()
