"""The flag --plugin, which every command has."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

_HELP = "Run a Python file that defines a model of your own; repeat for more."
_Plugins = Annotated[list[Path] | None, Option("--plugin", metavar="FILE.py", help=_HELP)]


def with_plugin_flag(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def loading(plugin: list[Path] | None, **given: Any) -> None:
        for path in plugin or ():
            from ensue.models.registry import load_plugin

            load_plugin(path)
        command(**given)

    flag = inspect.Parameter("plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Plugins)
    parameters = [*inspect.signature(command).parameters.values(), flag]
    loading.__dict__["__signature__"] = inspect.Signature(parameters)
    loading.__annotations__ = {each.name: each.annotation for each in parameters}
    return loading
