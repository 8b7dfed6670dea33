"""The `metabench` command."""

from __future__ import annotations

import importlib
import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer

from metabench._util import __version__
from metabench.cli import (
    bench,
    catalog,
    collect,
    evaluating,
    experiments,
    play,
    render,
    training,
    verify,
)
from metabench.errors import ActionError, ConfigError, DependencyError, MetabenchError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(catalog.list_)
app.command()(catalog.show)
app.command()(catalog.export)
app.command()(collect.collect)
app.command()(verify.verify)
app.command()(catalog.check)
app.command()(render.render)
app.command()(play.play)
app.command()(bench.bench)
app.command()(training.train)
app.command()(evaluating.evaluate)
app.command()(experiments.report)
app.add_typer(experiments.config, name="config")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"metabench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    modules: Annotated[
        list[str] | None,
        typer.Option(
            "--import",
            metavar="MODULE",
            help="First import a module or .py file that registers your own families.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Fixed task sets, fast simulators and a verifier for meta-RL.

    Exit status: 0 done, 1 a rule was broken or the run failed, 2 bad input, 130 interrupted.
    """
    for module in modules or ():
        folder, name = os.path.split(module.removesuffix(".py"))
        sys.path.insert(0, os.path.abspath(folder))  # noqa: PTH100
        try:
            importlib.import_module(name)
        except (ModuleNotFoundError, ValueError) as error:
            raise ConfigError(f"cannot import {module}: {error}") from None


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    """Run the command, turning expected errors into a message and an exit status."""
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack "²" or "×".
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="metabench")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (MetabenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        bad_input = isinstance(error, ConfigError | ActionError | DependencyError | OSError)
        sys.exit(BAD_INPUT if bad_input else FAILED)
