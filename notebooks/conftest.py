"""Has pytest run the notebooks through nbmake.

The option is not in pyproject.toml, because there it would stop pytest wherever nbmake is missing.
"""

import pytest

from tests.graphics import require_opengl


def pytest_configure(config):
    config.option.nbmake = True


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if "viz.video(" in item.path.read_text("utf-8"):
        require_opengl()
