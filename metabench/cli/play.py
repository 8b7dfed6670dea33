"""The command with which a person plays the lockbox."""

from __future__ import annotations

import secrets
import shutil
import sys
import textwrap
from typing import Annotated

import typer

from metabench._util import arguments
from metabench._util.text import printable
from metabench.cli import common
from metabench.envs.single import make


def play(
    game: Annotated[str, typer.Argument(help="The game to play: lockbox.")],
    size: Annotated[str, typer.Option(help="small, medium or large.")] = "small",
    task: Annotated[
        int | None,
        typer.Option(help="The box's position among the training tasks.  [default: any]"),
    ] = None,
    seed: common.Seed = None,
    trial: Annotated[
        int | None,
        common.checked(arguments.integer, help="Episodes to play.  [default: 5, 8 or 16, by size]"),
    ] = None,
) -> None:
    """Play a trial of the lockbox in the terminal, by typing one try on each line.

    The locks are shown after the last episode. Ctrl-D or "quit" leaves earlier.
    """
    from metabench import lockbox
    from metabench.lockbox.dialogue import describe

    arguments.one_of("the game", game.lower(), ("lockbox",))
    tasks = common.load_tasks(f"Lockbox:{size}", "train", seed)
    task = secrets.randbelow(len(tasks)) if task is None else task
    box = common.only_task(tasks, task)
    with lockbox.Text(make(box), trial, max_invalid=None) as env:
        _say(f"This is the box of --size {size} --task {task} --seed {seed or 0}.")
        (text, _), over = env.reset(), False
        while not over:
            _say(f"\n{text}")
            if (reply := _ask()) is None:
                return
            text, _, over, _, _ = env.step(reply)
    _say(f"\n{text}\n\n{describe(lockbox.wiring(box[0]))}")


def _say(text: str) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    print("\n".join(textwrap.fill(line, width) for line in text.split("\n")))


def _ask() -> str | None:
    """The next line, or None if the player leaves."""
    try:
        reply = input("> ")
    except EOFError:
        print()
        return None
    except KeyboardInterrupt:
        print()
        raise
    if not sys.stdin.isatty():  # A terminal has shown it already.
        print(printable(reply))
    return None if reply.strip().lower() in ("quit", "exit", "q") else reply
