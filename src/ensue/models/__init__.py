"""Models, found by name. Any module in this package that defines a named `Model` adds one."""

import pkgutil
from importlib import import_module

from ensue.errors import unknown_name
from ensue.models.base import REGISTRY, Model


def _modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def all_models() -> dict[str, type[Model]]:
    for module in _modules():
        import_module(f"{__name__}.{module}")
    return dict(sorted(REGISTRY.items()))


def find_model(name: str) -> type[Model]:
    key = name.strip().lower()
    if key in _modules():
        import_module(f"{__name__}.{key}")
    if key not in REGISTRY and key not in all_models():
        raise unknown_name("model", name, all_models())
    return REGISTRY[key]
