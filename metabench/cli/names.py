"""The argument that names either a family or a benchmark."""

from __future__ import annotations

from pathlib import Path

from metabench.families.registry import family_names, versioned


def is_benchmark(name: str) -> bool:
    """Whether `name` is meant as a benchmark or a manifest. It need not exist."""
    if versioned(name) in family_names():
        return False
    is_file = Path(name).suffix[1:].isalpha() or Path(name).is_file()
    return is_file or ":" in name or name[:2].upper() in ("ML", "MT")
