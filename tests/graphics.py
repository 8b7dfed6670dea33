"""What rendering tests need from the machine, without which they skip except in CI. Also optics."""

import functools
import os

import numpy as np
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


def _frame(camera):
    """A camera's right, up and forward unit vectors."""
    forward = np.subtract(camera.target, camera.position)
    right = np.cross(forward, (0, 0, 1)) if forward[:2].any() else np.array([1, 0, 0])
    axes = np.array([right, np.cross(right, forward), forward])
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


def project(points, camera, width, height):
    """The columns, rows and depths of points `(n, 3)`, by the pinhole formula."""
    x, y, z = _frame(camera) @ (np.atleast_2d(points) - camera.position).T
    focal = height / 2 / np.tan(np.radians(camera.fov / 2))
    return width / 2 + focal * x / z, height / 2 - focal * y / z, z


def rays_of(camera, width, height):
    """The directions `(height, width, 3)` through the pixels' centres, each one metre deep."""
    rows, columns = np.indices((height, width)) + 0.5
    focal = height / 2 / np.tan(np.radians(camera.fov / 2))
    slopes = [(columns - width / 2) / focal, (height / 2 - rows) / focal, np.ones_like(rows)]
    return np.stack(slopes, axis=-1) @ _frame(camera)
