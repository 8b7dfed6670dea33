"""The hook by which a notebook finds an object's HTML."""

from collections.abc import Callable
from typing import ClassVar


class HasCard:
    """Displays as a card. The package sets the function that makes one when it is imported."""

    __slots__ = ()
    _make_card: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return HasCard._make_card(self)
