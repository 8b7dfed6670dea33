"""The hook by which a notebook finds an object's HTML."""

import importlib


class HasCard:
    """Displays as the card that `metabench.viz.cards` registers for its class."""

    def _repr_html_(self) -> str:
        # By name, since the cards import the classes that they show.
        return str(importlib.import_module("metabench.viz.cards").to_html(self))
