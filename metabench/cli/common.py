"""Options and output that the commands share."""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from metabench._util import arguments, files, yaml_files
from metabench._util.text import printable
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.described import read_distributions
from metabench.benchmarks.loading import load
from metabench.benchmarks.suites import STANDARD
from metabench.errors import ConfigError
from metabench.runtime.explorers import TOLD_NO_TASK
from metabench.tasks.registry import family_names, versioned
from metabench.tasks.task_set import SPLITS, TaskSet


def checked(check: Callable[..., Any], *limits: Any, help: str) -> Any:
    """An option whose value, if it has one, must pass `check(flag, value, *limits)`."""

    def callback(option: typer.CallbackParam, value: Any) -> Any:
        return None if value is None else check(option.opts[0], value, *limits)

    return typer.Option(help=help, callback=callback)


def default_of(function: Callable[..., Any], name: str) -> Any:
    """The default that the library declares for a parameter, for the option that sets it."""
    return inspect.signature(function).parameters[name].default


Subject = Annotated[str, typer.Argument(help="A family, a benchmark or a manifest.")]
BenchmarkName = Annotated[
    str, typer.Argument(metavar="BENCHMARK", help="Such as ML1:pick-place or ML10, or a manifest.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace --out if it exists.")]
Seed = Annotated[int | None, typer.Option(help="The seed that picks the tasks.  [default: 0]")]
Split = Annotated[str, checked(arguments.one_of, SPLITS, help="train, test or validation.")]
Threads = Annotated[int | None, typer.Option(help="A cap on the threads of all workers together.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME=VALUE", help="Settings to override, such as sampler.threads=2."),
]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="NAME=VALUE",
        help="An option of the benchmark or its family, such as horizon=500, arms=10 or physics.mass=2.",
    ),
]
PolicyName = Annotated[
    str,
    checked(
        arguments.one_of,
        ("expert", *TOLD_NO_TASK),
        help="expert, a puzzle's explorer, random or zero.",
    ),
]
Batches = Annotated[int, checked(arguments.integer, help="How many meta-batches to collect.")]
HOLD = "Hold each action for this many steps, which then count as one."
ActionRepeat = Annotated[int, checked(arguments.integer, help=HOLD)]


def emit(data: Any, text: str, as_json: bool, failed: bool = False) -> None:
    """Print a result for a program or a person, never as markup. If `failed`, exit with status 1."""
    print(json.dumps(data, indent=2) if as_json else text)
    if failed:
        raise typer.Exit(1)


def check_out(out: Path | None, force: bool) -> None:
    """Refuse an `--out` that cannot be written, or that exists without `--force`. Call it first."""
    if out is None:
        if force:
            raise ConfigError("--force replaces the file that --out names, but there is no --out")
    elif files.check_writable(out).exists() and not force:
        raise ConfigError(f"{out} exists already. Choose another --out, or pass --force.")


def given_flags(context: typer.Context) -> set[str]:
    """The names of the parameters that the command line gave."""
    sources = {flag: context.get_parameter_source(flag) for flag in context.params}
    return {flag for flag, source in sources.items() if source and source.name != "DEFAULT"}


def check_flags_of_run(given: set[str]) -> None:
    """Refuse what a trained run has settled."""
    for flag in sorted(given & {"policy", "seed", "option", "action_repeat", "overrides"}):
        name = "NAME=VALUE" if flag == "overrides" else f"--{flag.replace('_', '-')}"
        raise ConfigError(f"a run has its own policy and tasks, so it takes no {name}")


def table(rows: Iterable[Sequence[object]]) -> str:
    """Rows as left-aligned columns. No cell is read as a number or as an escape code."""
    from tabulate import tabulate

    cells = [[printable(cell) for cell in row] for row in rows]
    return str(tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True))


def parse_options(options: Sequence[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` pairs, whose values are numbers, true, false or text. Physics is read as YAML."""
    parsed: dict[str, Any] = {}
    physics: dict[str, Any] = {}
    for option in options or ():
        name, equals, text = option.partition("=")
        if name in ("seed", "name", "family", "self"):
            raise ConfigError(f"--option cannot set {name!r}: see the command's own arguments")
        if not (name and equals):
            raise ConfigError(f"--option takes NAME=VALUE, such as horizon=500, got {option!r}")
        if name.startswith("physics.") or (name == "physics" and text.startswith("{")):
            node = yaml_files.parse(text, f"--option {option!r:.200}")
            if parameter := name.partition(".")[2]:
                node = dataclasses.replace(node, value={parameter: node})
            physics |= read_distributions(node)
            continue
        try:
            parsed[name] = json.loads(text.lower())
        except ValueError:
            parsed[name] = text
    if physics and parsed.setdefault("physics", physics) is not physics:
        raise ConfigError(f"--option physics={parsed['physics']} cannot go with physics.NAME=VALUE")
    return parsed


def load_benchmark(name: str, seed: int | None, options: Sequence[str] | None = None) -> Benchmark:
    return load(name, seed, **parse_options(options))


def load_tasks(
    name: str, split: str, seed: int | None, options: Sequence[str] | None = None
) -> TaskSet:
    """One split of a named benchmark or of a manifest."""
    tasks: TaskSet = getattr(load_benchmark(name, seed, options), f"{split}_tasks")
    return tasks


def only_task(tasks: TaskSet, position: int) -> TaskSet:
    """The set of the one task that `--task` names."""
    if not 0 <= position < len(tasks):
        raise ConfigError(
            f"--task {position} is not a position in {tasks.describe()}; 0 is the first"
        )
    return tasks[position : position + 1]


def is_benchmark(name: str) -> bool:
    """Whether `name` is meant as a benchmark or a manifest. It need not exist."""
    if versioned(name) in family_names():
        return False
    is_file = Path(name).suffix[1:].isalpha() or Path(name).is_file()
    is_suite = name.lower() in map(str.lower, STANDARD)
    return is_file or is_suite or ":" in name or name[:2].upper() in ("ML", "MT")
