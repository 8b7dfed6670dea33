"""How higher layers take part in the registry. This imports nothing, so it costs no time at import."""

from collections.abc import Callable

ON_REGISTER: list[Callable[[str], None]] = []
"""Each is called with the versioned name of a user's new family."""
ON_LOOK_UP: list[Callable[[str], None]] = []
"""Each is called with a name that is about to be looked up or taken, and may register families."""
METAWORLD_PREFIX = "metaworld/"
