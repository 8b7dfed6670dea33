"""The commands that work on configuration files: config show and config upgrade."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from metabench._util import files
from metabench.cli.common import JsonFlag
from metabench.errors import ConfigError

config = typer.Typer(
    help="Show an experiment file, or upgrade an ML-Agents file.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=VALUE",
        help="Changes to an experiment file, such as sampler.workers=2.",
        show_default=False,
    ),
]


@config.command()
def show(
    file: Annotated[Path, typer.Argument(help="An experiment file.")],
    overrides: Overrides = None,
    as_json: JsonFlag = False,
) -> None:
    """Check an experiment, and print it with every default and override filled in."""
    from metabench._util.yaml_files import dump
    from metabench.config.experiment import parse_config

    settings = parse_config(file, overrides).to_dict()
    print(json.dumps(settings, indent=2) if as_json else dump(settings).rstrip("\n"))


@config.command()
def upgrade(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON file in any ML-Agents form.")],
    out: Annotated[
        Path | None, typer.Option(help="The YAML file to write; by default it is printed.")
    ] = None,
) -> None:
    """Rewrite a file's parameters and curricula in ML-Agents' current form. The input is kept."""
    from metabench.config import parameters

    text = parameters.upgrade(file)
    if out is None:
        print(text, end="")
        return
    if (target := files.check_writable(out)).exists() and target.samefile(files.location(file)):
        raise ConfigError(
            f"--out {out} is the input, whose comments would be lost: name a new file"
        )
    files.write_text(out, text)
    print(f"Wrote {out}")
