"""The API reference: a page for each topic, with every name of tests/public_interface.txt."""

import ast
import inspect
import itertools
import json
import re
import runpy
from pathlib import Path

import typer

from metabench import cli

INTERFACE = runpy.run_path(str(Path(__file__).parents[1] / "public_interface.py"))
TOPICS = {
    "Benchmarks and tasks": "benchmarks tasks.task tasks.task_set",
    "The lockbox": "lockbox families.lockbox benchmarks.lockbox",
    "Environments": "envs families.adapters sb3 tasks.cameras",
    "Sampling": "samplers runtime",
    "Data sets": "datasets",
    "Wrappers": "wrappers runtime.wrapping",
    "Verifying": "verification",
    "Evaluation and runs": "evaluation runs",
    "Experiments and distributions": "config tasks.curricula tasks.distributions",
    "Learners": "learners",
    "Plots and videos": "viz",
    "Writing a family": "tasks",
    "The scene kit": "tabletop sim",
    "Testing": "testing",
    "Errors": "errors",
}
"""The modules whose public names each page has. The longest match counts."""
CONSTANTS = {
    "mb.tabletop.CLOSE": "The fourth number of an action that closes the fingers.",
    "mb.tabletop.OPEN": "The fourth number of an action that opens the fingers.",
}
INTRODUCTION = (
    "`mb` stands for `import metabench as mb`. A *slot* is one sub-environment, and "
    "[Concepts](../concepts.md) explains the other terms. Brackets such as `(n, 3)` give the "
    "shape of an array."
)


def pages():
    """Each page's title and Markdown."""
    entries = {title: [] for title in TOPICS}
    for name, value in INTERFACE["exported"]().items():
        # A constant does not know its module.
        module = getattr(value, "__module__", None) or _imported_as(name)
        entries[_topic(module)].append(_entry(name, value))
    entries["Environments"].append(_block("metabench.sb3.VecEnv", "metabench.sb3.VecEnv", []))
    found = {title: "\n".join([f"{INTRODUCTION}\n", *blocks]) for title, blocks in entries.items()}
    found["Commands"] = "\n".join(_commands(typer.main.get_command(cli.app), "metabench"))
    return {title: f"# {title}\n\n{text}" for title, text in found.items()}


def _imported_as(name):
    return re.sub(r"^mb\.", "metabench.", name)


def _topic(module):
    places = {f"metabench.{part}.": title for title in TOPICS for part in TOPICS[title].split()}
    return places[max((place for place in places if f"{module}.".startswith(place)), key=len)]


def _entry(name, value):
    if not callable(value):
        return f"## {name}\n\n{CONSTANTS[name]} Its value is `{value!r}`.\n"
    path = f"{value.__module__}.{value.__qualname__}"
    if not inspect.isclass(value):
        return _block(path, name, [])
    constructed = value not in (*INTERFACE["HANDED_OUT"], *INTERFACE["FOR_ANNOTATIONS"])
    bases = [base for base in value.__mro__[1:] if base in INTERFACE["exported"]().values()]
    inherited = {member for base in bases for member in INTERFACE["members"](base)}
    own = {
        member: code
        for member, code in INTERFACE["members"](value).items()
        if member not in inherited and not member.startswith("_")
    }
    arguments = _listed(value, "Args") - _listed(value, "Attributes")
    repeated = [member for member, code in own.items() if member in arguments and not code]
    members = [member for member in own if member not in repeated]
    text = _block(path, name.strip("<>"), members, merge_init_into_class=constructed)
    notes = []
    if not constructed:
        notes.append(f"metabench makes the instances of `{value.__name__}`, and you do not.")
    if repeated:
        names = ", ".join(f"`{member}`" for member in repeated)
        notes.append(f"These arguments of `{value.__name__}` are also attributes: {names}.")
    if bases:
        link = f"[`{bases[0].__name__}`][{bases[0].__module__}.{bases[0].__name__}]"
        notes.append(f"`{value.__name__}` is a subclass of {link}, and has its members too.")
    return f"{text}\n{' '.join(notes)}\n{_learner_options(value)}"


def _listed(kind, section):
    """The names that a section of the class's docstring describes."""
    found = re.search(rf"^{section}:\n((?:    .*\n?)+)", inspect.getdoc(kind), re.M)
    entries = re.findall(r"^    (\w[\w, ]*):", found[1], re.M) if found else []
    return {name for entry in entries for name in entry.split(", ")}


def _block(path, heading, members, **options):
    options |= {"heading": heading, "toc_label": heading, "members": members}
    return f"::: {path}\n    options: {json.dumps(options)}\n"


def _learner_options(learner):
    if not (options := getattr(learner, "options_class", None)):
        return ""
    meanings = {}
    for base in reversed(options.__mro__):
        if base.__module__.startswith("metabench."):
            meanings |= _attribute_docstrings(base)
    rows = "".join(
        f"| `{name}` | `{field.default!r}` | {' '.join(meanings.get(name, '').split())} |\n"
        for name, field in options.model_fields.items()
    )
    return (
        f"\n### Options\n\nPass these to `{learner.__name__}` as keyword arguments, or list them in an "
        "experiment file's section `learner`.\n\n"
        f"| option | default | meaning |\n|---|---|---|\n{rows}"
    )


def _attribute_docstrings(kind):
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        field.target.id: text.value.value
        for field, text in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _commands(command, path):
    yield f"## {path}\n\n{inspect.cleandoc(command.help or '')}\n"
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        names = (
            [*parameter.opts, *parameter.secondary_opts] if is_option else [parameter.name.upper()]
        )
        default = getattr(parameter.default, "value", parameter.default)
        usual = "" if default in (None, False) else f" The default is `{default}`."
        yield f"- `{' | '.join(names)}`: {getattr(parameter, 'help', None) or ''}{usual}"
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield ""
        yield from _commands(subcommand, f"{path} {name}")
