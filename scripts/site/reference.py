"""The API reference: a page for each topic, with every name of tests/public_interface.txt."""

import inspect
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


def pages():
    """Each page's title and Markdown."""
    entries = {title: [] for title in TOPICS}
    for name, value in INTERFACE["exported"]().items():
        # A constant does not know its module.
        module = getattr(value, "__module__", None) or _imported_as(name)
        entries[_topic(module)].append(_entry(name, value))
    entries["Environments"].append(_block("metabench.sb3.VecEnv", "metabench.sb3.VecEnv", []))
    found = {title: "\n".join(blocks) for title, blocks in entries.items()}
    found["Commands"] = "\n".join(_commands(typer.main.get_command(cli.app), "metabench"))
    return {title: f"# {title}\n\n{text}" for title, text in found.items()}


def _imported_as(name):
    return re.sub(r"^mb\.", "metabench.", name)


def _topic(module):
    places = {f"metabench.{part}.": title for title in TOPICS for part in TOPICS[title].split()}
    return places[max((place for place in places if f"{module}.".startswith(place)), key=len)]


def _entry(name, value):
    if not callable(value):
        return f"## {name}\n\nThe constant `{value!r}`.\n"
    path = f"{value.__module__}.{value.__qualname__}"
    if not inspect.isclass(value):
        return _block(path, name, [])
    constructed = value not in (*INTERFACE["HANDED_OUT"], *INTERFACE["FOR_ANNOTATIONS"])
    bases = [base for base in value.__mro__[1:] if base in INTERFACE["exported"]().values()]
    inherited = {member for base in bases for member in INTERFACE["members"](base)}
    described = re.findall(r"\w+", " ".join(re.findall(r"^ +([\w, ]+):", value.__doc__, re.M)))
    members = [
        member
        for member, code in INTERFACE["members"](value).items()
        if member not in inherited and not member.startswith("_")
        if code or member not in described
    ]
    text = _block(path, name.strip("<>"), members, merge_init_into_class=constructed)
    if bases:
        link = f"[`{bases[0].__name__}`][{bases[0].__module__}.{bases[0].__name__}]"
        text += f"\n`{value.__name__}` is a subclass of {link}.\n"
    return text + _learner_options(value)


def _block(path, heading, members, **options):
    options |= {"heading": heading, "toc_label": heading, "members": members}
    return f"::: {path}\n    options: {json.dumps(options)}\n"


def _learner_options(learner):
    if not (options := getattr(learner, "options_class", None)):
        return ""
    defaults = (f"`{name}={field.default!r}`" for name, field in options.model_fields.items())
    notes = "".join(
        f"\n::: {each.__module__}.{each.__name__}\n"
        "    options: {members: false, inherited_members: false, show_root_heading: false,\n"
        "      show_root_toc_entry: false}\n"
        for each in options.__mro__
        if each.__module__.startswith("metabench.learners") and each.__doc__
    )
    return f"\n### Options\n\nThe defaults are {', '.join(defaults)}.\n{notes}"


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
