"""Imports of the packages that only one of metabench's extras installs."""

from __future__ import annotations

import importlib
from types import ModuleType

from metabench.errors import DependencyError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise a DependencyError that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DependencyError(
            f"this needs {module.partition('.')[0]}, which comes with metabench[{extra}]. "
            f'Run `pip install ".[{extra}]"` in metabench\'s folder. ({error})',
            name=module,
        ) from error
