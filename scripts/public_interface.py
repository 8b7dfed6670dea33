"""Writes tests/public_interface.txt: every public name with its signature, and every command.

Run it after adding to the interface. What a release has offered is kept working for good, so a line
that the rerun removes, or changes by more than a new optional argument, breaks someone's code.
"""

import ast
import functools
import inspect
import textwrap
from pathlib import Path

import typer

import metabench as mb
from metabench import cli, learners, viz
from metabench.config.experiment import Experiment
from metabench.envs.single import Env
from metabench.envs.vector import VectorEnv
from metabench.evaluation.aggregation import Aggregate
from metabench.evaluation.result import Scores
from metabench.runtime.transitions import Transitions
from metabench.tasks.family import View
from metabench.tasks.keyed import Draws
from metabench.verification.report import Violation
from metabench.viz.filming import Video

PINNED = Path(__file__).parents[1] / "tests" / "public_interface.txt"
PACKAGE = Path(mb.__file__).parent
HANDED_OUT = [
    Aggregate,
    Draws,
    Env,
    Experiment,
    Scores,
    Transitions,
    VectorEnv,
    Video,
    View,
    Violation,
]
"""Users get instances of these, but neither import nor construct them."""
FOR_ANNOTATIONS = [mb.tabletop.Geom, mb.tabletop.Seen, mb.tabletop.State, mb.wrappers.Transition]
"""Users import these, but do not construct them."""
INTERNAL = {
    "BaseFamily": "can_repeat_actions check clips_actions decimals drawn_as draws_own_tasks "
    "has_fixed_start has_own_info identity physics_in_task_space reads_task simulator "
    "simulator_key task_physics validation_size",
    "Curriculum": "measures",
    "Distillation": "dataset trained_on",
    "Draws": "branch keys noise",
    "Family": "simulator",
    "Geom": "at axis half material shape slant solid",
    "Scene": "fixtures loose observed pit_depth",
    "Seen": "substeps",
    "State": "approach may_let_go may_tilt slack tip_length",
    "Tabletop": "fit has_own_success has_update layout",
    "Learner": "options_class",
    "Scores": "cells",
    "Task": "definition from_row kind",
    "TaskSet": "definitions describe family_indices other_ids params_at same_as_train "
    "family_ranks given_notes kinds members positions shared_families table whole_families",
    "VectorEnv": "close_extras",
    "Transition": "beside learning online pictures",
    "Wrapper": "added_parts",
}
"""Members that metabench's packages use on each other. They are no part of the promise."""
PROTOCOLS = {"__add__", "__bool__", "__enter__", "__getitem__", "__iter__", "__len__"}


def exported():
    """Each object that a module's `__all__` offers, by its dotted name."""
    found, modules = {}, {"mb": mb, "metabench.learners": learners, "metabench.viz": viz}
    while modules:
        prefix, module = modules.popitem()
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            (modules if inspect.ismodule(value) else found)[f"{prefix}.{name}"] = value
    return dict(sorted(found.items())) | {f"<{kind.__name__}>": kind for kind in HANDED_OUT}


def members(kind):
    """The public members that metabench gave a class. Plain attributes have the value None."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("metabench.")]
    hidden = {name for base in ours for name in INTERNAL.get(base.__name__, "").split()}
    found = {}
    for base in reversed(ours):
        found |= dict.fromkeys([*inspect.get_annotations(base), *_assigned_by_init(base)])
        found |= {name: value if _is_code(value) else None for name, value in vars(base).items()}
    public = (name for name in found if not name.startswith("_") or name in PROTOCOLS)
    return {name: found[name] for name in sorted(public) if name not in hidden}


def _is_code(member):
    kinds = property | functools.cached_property | classmethod | staticmethod
    return inspect.isfunction(member) or isinstance(member, kinds)


def _assigned_by_init(kind):
    source = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    inits = [node for node in source.body[0].body if getattr(node, "name", "") == "__init__"]
    return [
        node.attr
        for init in inits
        for node in ast.walk(init)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if getattr(node.value, "id", "") == "self"
    ]


def signature(function):
    """Names, kinds and defaults. Annotations are left out, since their spelling is free to change."""
    full = inspect.signature(function)
    kept = [p for name, p in full.parameters.items() if name != "self" and not name.startswith("_")]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in kept]))


def python_lines():
    everything = exported()
    for name, value in everything.items():
        if not inspect.isclass(value):
            yield f"{name}{signature(value)}" if callable(value) else f"{name} = {value}"
            continue
        is_error = issubclass(value, Exception)
        shown = value.__mro__[1:-3] if is_error else everything.values()
        bases = [base for base in value.__mro__[1:] if base in shown]
        arguments = "" if is_error or value in (*HANDED_OUT, *FOR_ANNOTATIONS) else signature(value)
        yield f"{name}{arguments}{''.join(f' < {base.__name__}' for base in bases)}"
        inherited = {line for base in bases for line in member_lines(base)}
        yield from (f"{name}.{line}" for line in member_lines(value) if line not in inherited)


def member_lines(kind):
    for member, code in members(kind).items():
        is_method = code is not None and callable(method := getattr(kind, member))
        yield f"{member}{signature(method) if is_method else ''}"


def option_lines():
    for name in learners.__all__:
        options = getattr(getattr(learners, name), "options_class", None)
        for option, field in options.model_fields.items() if options else ():
            yield f"metabench.learners.{name} option {option} = {field.default}"


def sb3_class():
    """Read from its source, since importing it needs Stable-Baselines3."""
    module = ast.parse((PACKAGE / "sb3.py").read_text("utf-8"))
    return next(node for node in module.body if getattr(node, "name", "") == "VecEnv")


def sb3_lines():
    init = next(node for node in sb3_class().body if getattr(node, "name", "") == "__init__")
    for argument in init.args.args:
        argument.annotation = None
    yield f"metabench.sb3.VecEnv({ast.unparse(init.args).removeprefix('self, ')})"


def command_lines(command, path="metabench"):
    yield path
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        names = [*parameter.opts, *parameter.secondary_opts]
        name = " | ".join(names) if is_option else parameter.name.upper()
        many = "..." if parameter.multiple or parameter.nargs == -1 else ""
        default = getattr(parameter.default, "value", parameter.default)
        usual = " (required)" if parameter.required else f" = {default}"
        yield f"{path} {name}{many}{'' if usual in (' = None', ' = False') else usual}"
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(subcommand, f"{path} {name}")


def listing():
    lines = [
        "# The public interface. `python scripts/public_interface.py` writes this file.",
        "# <Name> is the type of an object that metabench hands out. A < B: A is a subclass of B.",
        *python_lines(),
        *option_lines(),
        *sb3_lines(),
        *command_lines(typer.main.get_command(cli.app)),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PINNED.write_text(listing(), "utf-8")
