"""Lets mkdocstrings read an entry of `Args:` or `Attributes:` that describes several names."""

import re

import griffe

SEVERAL_NAMES = re.compile(r"^    \w+(, \w+)+(?=:)", re.M)


class JoinNames(griffe.Extension):
    """With no-break spaces between them, the names count as one."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = SEVERAL_NAMES.sub(
                lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), obj.docstring.value
            )
