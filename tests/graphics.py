"""What rendering tests need from the machine. They skip without it, except in CI."""

import functools
import os

import pytest

import metabench as mb


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must run the rendering tests, but {what}")
    pytest.skip(what)


@functools.cache
def _obstacle():
    with mb.make(mb.MT1("reach").train_tasks, "rgb_array", width=8, height=8) as env:
        env.reset()
        try:
            env.render()
        except mb.DependencyError as error:
            return str(error)
    return None


def require_opengl():
    if obstacle := _obstacle():
        lacking(obstacle)
