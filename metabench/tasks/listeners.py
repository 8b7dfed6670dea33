"""Who hears of a user's new family. It imports nothing, so listening costs no time at import."""

from collections.abc import Callable

ON_REGISTER: list[Callable[[str], None]] = []
"""Each is called with the family's versioned name."""
