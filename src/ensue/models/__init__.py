"""Models, found by name. Any module of a family that defines a named `Model` adds one."""

import pkgutil
from importlib import import_module
from pathlib import Path

from ensue.errors import unknown_name
from ensue.models.base import REGISTRY, Model

_FAMILIES = ("baselines", "transformer", "papers")


def _modules() -> dict[str, str]:
    paths = {"auto": f"{__name__}.auto"}
    for family in _FAMILIES:
        for module in pkgutil.iter_modules([str(Path(__file__).parent / family)]):
            paths[module.name] = f"{__name__}.{family}.{module.name}"
    return paths


def all_models() -> dict[str, type[Model]]:
    for path in _modules().values():
        import_module(path)
    return dict(sorted(REGISTRY.items()))


def find_model(name: str) -> type[Model]:
    key = name.strip().lower()
    if path := _modules().get(key):
        import_module(path)
    if key not in REGISTRY and key not in all_models():
        raise unknown_name("model", name, all_models())
    return REGISTRY[key]
