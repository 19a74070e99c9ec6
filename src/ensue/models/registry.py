"""Models by name: Ensue's own, those of installed packages, and those of the files that the user loads."""

import hashlib
import pkgutil
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TypeVar

from ensue.errors import EnsueError, unknown_name
from ensue.features.base import Feature
from ensue.models.base import ON_DEFINITION, Model
from ensue.models.guard import blamed_on, guard, guard_component
from ensue.retrieval.base import Component, Retriever

C = TypeVar("C", bound=Component)
REGISTRY: dict[str, type[Model]] = {}
ADDED_TO_AUTO: list[type[Component]] = []
PLUGIN_FILES: list[Path] = []  # those loaded so far, which a further process must load too
_PACKAGE = "ensue.models"  # also the group of entry points
_FAMILIES = ("baselines", "transformer", "papers")
_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_HOW_TO_ADD = "For a plug-in's model, install its package, give `--plugin FILE.py`, or in Python import its module."


def register(kind: type[Model]) -> None:
    name = kind.name
    if not is_own(kind):
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise EnsueError(f"A model cannot be named {name!r}. Use lower-case letters, digits, - and _.")
        if holder := _built_in(name):
            raise _taken(name, origin(kind), origin(holder))
        guard(kind, origin(kind))
    holder = REGISTRY.get(name)
    if holder and not _redefines(kind, holder):
        raise _taken(name, origin(kind), origin(holder))
    REGISTRY[name] = kind


ON_DEFINITION.append(register)


def add_to_auto(kind: type[C]) -> type[C]:
    """A class decorator: every later fit of `auto` starts with this retriever or feature too."""
    if not isinstance(kind, type) or not issubclass(kind, Retriever | Feature):
        raise EnsueError(f"auto cannot take {kind!r}. Give a subclass of Retriever or Feature.")
    guard_component(kind, origin(kind))
    ADDED_TO_AUTO[:] = [*(each for each in ADDED_TO_AUTO if not _redefines(kind, each)), kind]
    return kind


def find_model(model: str | type[Model]) -> type[Model]:
    """The model of a name. A class stands for itself, if it is the one that holds its name."""
    if not isinstance(model, str):
        if not any(model is kind for kind in REGISTRY.values()):
            raise EnsueError(f"{model!r} is no model. Give a name, or a subclass of Model with a `name` of its own.")
        return model
    name = model.strip().lower()
    _built_in(name)
    for point in _entry_points():
        if point.name == name:
            _load_entry_point(point)
    if name not in REGISTRY:
        names = _with_built_ins().keys() | {point.name for point in _entry_points()}
        raise EnsueError(f"{unknown_name('model', model, sorted(names))} {_HOW_TO_ADD}")
    return REGISTRY[name]


def all_models() -> dict[str, type[Model]]:
    for point in _entry_points():
        _load_entry_point(point)
    return dict(sorted(_with_built_ins().items()))


def load_plugin(path: Path) -> None:
    """Run a Python file, once, so that the models that it defines can be named."""
    if not path.is_file() or path.suffix != ".py":
        raise EnsueError(f"There is no Python file {path}. Give --plugin a file whose name ends in .py.")
    path = path.resolve()
    if path in PLUGIN_FILES:
        return
    # Its own name could hide a library, or another plug-in.
    module_name = "ensue_plugin_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    spec = spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[module_name] = module_from_spec(spec)
    before = dict(REGISTRY)
    added = len(ADDED_TO_AUTO)
    with blamed_on(f"The plug-in {path.name}", module_name):
        spec.loader.exec_module(module)
    if len(ADDED_TO_AUTO) == added and all(is_own(kind) for name, kind in REGISTRY.items() if name not in before):
        raise EnsueError(f"The plug-in {path.name} adds no model. Define a subclass of Model with a `name` in it.")
    PLUGIN_FILES.append(path)


def plugins_of(model: Model) -> dict[str, str]:
    """The origin of each model from outside that this one is or holds, by name."""
    kinds = {type(part) for part in model.modules()}
    return {name: origin(kind) for name, kind in REGISTRY.items() if kind in kinds and not is_own(kind)}


def require_plugins(plugins: Mapping[str, str]) -> None:
    """What a model file says of their origins is only shown, and never imported."""
    installed = {point.name for point in _entry_points()}
    for name, source in plugins.items():
        if name not in REGISTRY and name not in installed:
            raise EnsueError(f"It needs the model '{name}' of the plug-in '{source}'. {_HOW_TO_ADD}")


def origin(kind: type) -> str:
    """Where a class comes from, as its user knows it: a plug-in's file, or a module."""
    if kind.__module__.startswith("ensue_plugin_"):
        return Path(sys.modules[kind.__module__].__file__ or "").name
    return kind.__module__


@cache
def _modules() -> dict[str, str]:
    """A built-in model lives in the module of its own name."""
    paths = {"auto": f"{_PACKAGE}.auto"}
    for family in _FAMILIES:
        for module in pkgutil.iter_modules([str(Path(__file__).parent / family)]):
            paths[module.name] = f"{_PACKAGE}.{family}.{module.name}"
    return paths


def _built_in(name: str) -> type[Model] | None:
    if name not in _modules():
        return None
    import_module(_modules()[name])
    kind = REGISTRY.get(name)
    return kind if kind and is_own(kind) else None


def _with_built_ins() -> dict[str, type[Model]]:
    for name in _modules():
        _built_in(name)
    return REGISTRY


@cache
def _entry_points() -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=_PACKAGE))


def _load_entry_point(point: EntryPoint) -> None:
    with blamed_on(f"The plug-in {point.module}", point.module):
        kind = point.load()
    holder = REGISTRY.get(point.name)
    if holder is not kind:
        problem = f"that name belongs to {origin(holder)}" if holder else "it is no model with that `name`"
        raise EnsueError(f"A package registers {point.value} as '{point.name}', but {problem}. Mend or uninstall it.")


def is_own(kind: type) -> bool:
    return kind.__module__.startswith(f"{_PACKAGE}.")


def _redefines(kind: type, holder: type) -> bool:
    """Whether the same class statement ran again, as in a notebook."""
    same_place = kind.__module__ == holder.__module__ and kind.__qualname__ == holder.__qualname__
    return same_place and "<locals>" not in kind.__qualname__


def _taken(name: str, newcomer: str, holder: str) -> EnsueError:
    return EnsueError(f"{newcomer} names a model '{name}', and so does {holder}. Give it another name.")
