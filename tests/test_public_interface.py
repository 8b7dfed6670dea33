"""The public interface changes only on purpose, and all of it is documented."""

import ast
import inspect
import re
import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "public_interface.py"))
ARRAY = re.compile(r"\b(Array|Floats|Ints|Bools|Params|FamilyArrays|State|ndarray)\b")
SHAPE = re.compile(r"`\([^`]*\)`")


def own_docstring(kind):
    """Not an inherited one, nor the signature that dataclasses and named tuples make up."""
    text = vars(kind).get("__doc__") or ""
    return "" if text.startswith(f"{kind.__name__}(") else text


def documented():
    """(name, docstring, annotations) of everything that users call or read."""
    for name, value in SCRIPT["exported"]().items():
        if not callable(value):  # A constant.
            continue
        if not inspect.isclass(value):
            yield name, value.__doc__, inspect.get_annotations(value)
            continue
        members = SCRIPT["members"](value)
        fields = {k: v for k, v in inspect.get_annotations(value).items() if k in members}
        yield name, own_docstring(value), fields
        for member, code in members.items():
            if code is not None and not member.startswith("_"):
                function = getattr(code, "fget", None) or getattr(code, "func", None)
                function = function or getattr(value, member)
                yield f"{name}.{member}", docstring(value, member), function.__annotations__


def docstring(kind, member):
    """That of the member or of the one in metabench that it overrides."""
    ours = (base for base in kind.__mro__ if base.__module__.startswith("metabench."))
    return next(filter(None, (vars(b)[member].__doc__ for b in ours if member in vars(b))), None)


def test_names_signatures_and_commands_are_the_pinned_ones():
    pinned = SCRIPT["PINNED"].read_text("utf-8")
    assert SCRIPT["listing"]().splitlines() == pinned.splitlines(), (
        "if the change is meant and breaks nobody's code, run scripts/public_interface.py"
    )


def test_every_public_name_has_a_docstring():
    assert [name for name, text, _ in documented() if not text] == []


def test_whatever_takes_or_gives_arrays_states_a_shape():
    with_arrays = {name: text for name, text, types in documented() if ARRAY.search(str(types))}
    assert {"mb.Rollouts", "mb.Task.goal", "<VectorEnv>.step"} <= set(with_arrays)
    assert [name for name, text in with_arrays.items() if not SHAPE.search(text or "")] == []


def test_the_stable_baselines3_adapter_is_documented_too():
    adapter = SCRIPT["sb3_class"]()
    methods = [node for node in adapter.body if isinstance(node, ast.FunctionDef)]
    public = [adapter, *(node for node in methods if not node.name.startswith("_"))]
    assert [node.name for node in public if not ast.get_docstring(node)] == []
