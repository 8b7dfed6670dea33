"""Gives each member of a class its description, and each argument its default's value."""

import enum
import inspect
import pkgutil
import re
import sys
import textwrap
from collections.abc import Mapping

import griffe

ATTRIBUTES = re.compile(r"\n*^Attributes:\n((?:    .*\n?)+)", re.M)
ENTRY = re.compile(r"^(\w+(?:, \w+)*): (.*(?:\n .*)*)", re.M)
SEVERAL_NAMES = re.compile(r"^    \w+(, \w+)+(?=:)", re.M)


class DescribeMembers(griffe.Extension):
    def on_package(self, *, pkg, **_):
        objects = list(_walk(pkg))
        classes = [each for each in objects if each.is_class]
        for each in classes:
            _move_attributes(each)
        for each in classes:
            _inherit_docstrings(each)
        for each in objects:
            _join_names(each)
            _show_defaults(each)


def _walk(parent):
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from _walk(member)


def _move_attributes(kind):
    """Each entry of `Attributes:` becomes its attribute's docstring, so internal ones stay unseen."""
    if not (kind.docstring and (section := ATTRIBUTES.search(kind.docstring.value))):
        return
    kind.docstring.value = kind.docstring.value.replace(section[0], "\n").strip()
    for names, text in ENTRY.findall(textwrap.dedent(section[1])):
        words = " ".join(text.split())
        for name in names.split(", "):
            if name not in kind.members:
                kind.set_member(name, griffe.Attribute(name))
            member = kind.members[name]
            member.docstring = member.docstring or _docstring(words[0].upper() + words[1:], member)


def _inherit_docstrings(kind):
    for name, member in kind.members.items():
        inherited = (base.members[name].docstring for base in kind.mro() if name in base.members)
        if (
            name != "__init__"
            and not member.docstring
            and (found := next(filter(None, inherited), None))
        ):
            member.docstring = _docstring(found.value, member)


def _docstring(text, member):
    return griffe.Docstring(text, parent=member, parser="google")


def _show_defaults(function):
    """A default that the source gives by name, such as `Options.workers`, is shown as its value."""
    if not function.is_function or function.module.path not in sys.modules:
        return
    for parameter in function.parameters:
        if isinstance(parameter.default, griffe.ExprAttribute | griffe.ExprName):
            actual = inspect.signature(pkgutil.resolve_name(function.path)).parameters
            value = actual[parameter.name].default
            value = value.value if isinstance(value, enum.Enum) else value
            parameter.default = repr(dict(value) if isinstance(value, Mapping) else value)


def _join_names(described):
    """An entry of `Args:` may describe several names. With no-break spaces, they count as one."""
    if described.docstring:
        described.docstring.value = SEVERAL_NAMES.sub(
            lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), described.docstring.value
        )
