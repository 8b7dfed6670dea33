"""Objects whose attributes are assigned once."""

from typing import NoReturn


class Frozen:
    """`__init__` assigns each attribute in the usual way, and nothing can change it afterwards."""

    _instead = "make another one"

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) or hasattr(type(self), name):
            self.__delattr__(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> NoReturn:
        kind = type(self).__name__
        raise AttributeError(f"a {kind} is immutable, so {name!r} cannot change: {self._instead}")
