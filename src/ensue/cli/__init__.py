"""The command line. Commands import torch only when they run."""

import os
import sys
from typing import Annotated

import typer

from ensue import __version__
from ensue.cli import compare, demo, evaluate, fit, inspect, recommend, update
from ensue.cli.allocator import keep_freed_memory
from ensue.cli.terminal import say
from ensue.errors import EnsueError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    inspect.inspect,
    fit.fit,
    compare.compare,
    evaluate.evaluate,
    recommend.recommend,
    update.update,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ensue {__version__}")
        raise typer.Exit


@app.callback()
def _ensue(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """From a log of who did what and when to what comes next for each person. Start with: ensue demo"""


def main() -> None:
    keep_freed_memory()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="ensue")
    except EnsueError as error:
        say(f"Error: {error}", "red")
        sys.exit(1)
    except MemoryError:
        say("Error: out of memory. Keep fewer events with --where, or lower dim or batch_size with --set.", "red")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error}", "red")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting would try the same write again
        sys.exit(1)
