"""Pictures of the tabletop: what they show, and that every way of running gives the same."""

import concurrent.futures
import ctypes.util
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import metabench as mb
from metabench.benchmarks.catalog import TABLETOP
from metabench.sim import rendering
from metabench.sim.tabletop.appearance import CAMERAS
from tests.graphics import lacking, project, require_opengl

SIZE = {"width": 160, "height": 120}
REACH = mb.ML1("reach").train_tasks
linux = pytest.mark.skipif(sys.platform != "linux", reason="EGL, OSMesa and Xvfb are for Linux")


@pytest.fixture(autouse=True)
def _opengl():
    require_opengl()


def picture(tasks=REACH, mode="rgb_array", **settings):
    with mb.make(tasks, mode, **{**SIZE, **settings}) as env:
        env.reset(seed=0)
        return env.render()


def pixels_of(image, channel):
    """Where red (0) or green (1) outweighs the other two colours."""
    return image[..., channel] > np.delete(image, channel, axis=-1).max(axis=-1).astype(int) + 60


@pytest.mark.parametrize(("width", "height"), [(1, 1), (61, 37), (1500, 9), (9, 1100)])
def test_pictures_have_any_size(width, height):
    colours = picture(width=width, height=height)
    depths = picture(mode="depth_array", width=width, height=height)
    assert (colours.shape, colours.dtype) == ((height, width, 3), np.uint8)
    assert (depths.shape, depths.dtype) == ((height, width), np.float32)
    assert colours.max(axis=-1).min() > 0, "every pixel was drawn"
    assert depths.min() > 0.3


@pytest.mark.parametrize("width", [1_000_000, 2**40])
def test_a_size_beyond_the_driver_is_an_error_and_spoils_nothing(width, monkeypatch):
    monkeypatch.setattr("metabench.envs.display.MAX_SIDE", 1_000_000)
    before = picture()
    for _ in range(2):
        with pytest.raises(mb.ConfigError, match="Lower width or height"):
            picture(width=width, height=1)
    np.testing.assert_array_equal(picture(), before)


@pytest.mark.parametrize("camera", [name for name in CAMERAS if not CAMERAS[name].on_hand])
def test_the_marker_stands_at_each_tasks_goal(camera):
    goals = [(0.1, 0.8, 0.05), (-0.1, 0.9, 0.1)]  # No camera has the hand in front of these.
    tasks = mb.TaskSet(mb.Task("reach", {**REACH[0].params, "goal": goal}) for goal in goals)
    with mb.make(tasks, "rgb_array", camera=camera, width=320, height=240, show_goal=True) as env:
        for task in tasks:
            env.reset(options={"task": task})
            rows, columns = np.nonzero(pixels_of(env.render(), 1))
            column, row, _ = project(task.goal, CAMERAS[camera], 320, 240)
            assert np.hypot(columns.mean() + 0.5 - column, rows.mean() + 0.5 - row) < 2


@pytest.mark.parametrize("mode", ["rgb_array", "depth_array"])
def test_a_hidden_marker_leaves_no_trace_of_the_goal(mode):
    twins = [mb.Task("reach", {**REACH[0].params, "goal": task.goal}) for task in REACH[:2]]
    first, second = (mb.TaskSet([twin]) for twin in twins)
    assert not np.array_equal(
        picture(first, mode, show_goal=True), picture(second, mode, show_goal=True)
    )
    np.testing.assert_array_equal(
        picture(first, mode, show_goal=False), picture(second, mode, show_goal=False)
    )


def test_depths_are_metres_along_the_cameras_axis():
    depths = picture(mode="depth_array", camera="top", width=480, height=480)
    block_top = np.add(REACH[0].params["object"], (0, 0, REACH[0].params["object"][2]))
    for point in (block_top, (0.3, 0.9, 0.0)):
        column, row, depth = (each.item() for each in project(point, CAMERAS["top"], 480, 480))
        assert depths[int(row), int(column)] == pytest.approx(depth, abs=1e-3)


def test_a_randomized_scale_is_shown_and_stays_in_its_own_environment():
    settings = {"width": 320, "height": 240, "camera": "side"}
    plain = picture(**settings)
    doubled = picture(randomize={"scale": 2.0}, **settings)
    assert pixels_of(doubled, 0).sum() / pixels_of(plain, 0).sum() == pytest.approx(4, rel=0.2)
    np.testing.assert_array_equal(picture(**settings), plain)


def test_rendering_follows_the_episode_without_changing_it():
    tasks = mb.ML1("pick-place").train_tasks
    watched, unwatched = mb.make(tasks, "rgb_array", **SIZE), mb.make(tasks)
    obs, _ = watched.reset(seed=0)
    unwatched.reset(seed=0)
    frames = []
    for step in range(60):
        if step % 20 == 0:
            frames.append(watched.render().tobytes())
        action = mb.expert(tasks[0])(obs)
        obs = watched.step(action)[0]
        np.testing.assert_array_equal(obs, unwatched.step(action)[0])
    assert len(set(frames)) == 3
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(watched)).render(), watched.render())


@pytest.mark.parametrize("workers", [0, 2])
def test_each_slot_of_a_mixed_vector_environment_looks_like_a_single_one(workers):
    tasks = mb.TaskSet([REACH[0], mb.ML1("door-open").train_tasks[0], REACH[1]])
    with mb.make_vec(tasks, 3, workers, render_mode="rgb_array", **SIZE) as envs:
        envs.reset(seed=0, options={"task": list(tasks)})
        for slot, drawn in enumerate(envs.render()):
            np.testing.assert_array_equal(drawn, picture(tasks[slot : slot + 1]))


def test_threads_can_render_side_by_side():
    expected = [picture(camera=camera) for camera in CAMERAS]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        drawn = list(pool.map(lambda camera: picture(camera=camera), CAMERAS))
    np.testing.assert_array_equal(drawn, expected)


def test_every_family_has_a_look_of_its_own_and_few_are_kept_in_memory():
    before = picture()
    seen = {picture(mb.ML1(name).train_tasks, width=64, height=64).tobytes() for name in TABLETOP}
    assert len(seen) == len(TABLETOP)
    assert len(rendering._renderer._scenes) == rendering._KEPT_MODELS
    np.testing.assert_array_equal(picture(), before)


@pytest.mark.parametrize("name", TABLETOP)
def test_the_default_camera_frames_every_goal_and_start(name):
    tasks = mb.MT1(name).train_tasks
    with mb.make_vec(tasks, len(tasks), threads=1) as envs:
        obs, info = envs.reset()
        parts = [obs[:, envs.observation_parts[p]] for p in ("hand.position", "object.position")]
    columns, rows, _ = project(np.vstack([info["goal"], *parts]), CAMERAS["corner"], 1, 1)
    assert np.abs(np.array([columns, rows]) - 0.5).max() < 0.5


def test_unknown_cameras_are_refused_with_the_choices():
    with pytest.raises(mb.ConfigError, match=r"camera='roof' .* 'corner', 'front'"):
        picture(camera="roof")


PRELUDE = """
import os, pickle
import mujoco
import numpy as np
import metabench as mb

def make(mode="rgb_array"):
    env = mb.make(mb.ML1("reach").train_tasks, mode, width=161, height=120)
    env.reset(seed=0)
    return env
"""


def run_python(code, *paths, **variables):
    """What a fresh interpreter prints. It must end well and without a word on stderr."""
    settings = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    environment = {name: value for name, value in os.environ.items() if name not in settings}
    search = os.pathsep.join(map(str, [*paths, Path(mb.__file__).parents[1]]))
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env={**environment, "PYTHONPATH": search, **variables},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def require_osmesa():
    if not ctypes.util.find_library("OSMesa"):
        lacking("OSMesa is not installed (Debian: libosmesa6)")


BACKEND = 'kept = make(); print(kept.render().std() > 10, os.environ["PYOPENGL_PLATFORM"])'


@linux
def test_a_headless_machine_renders_with_nothing_set_and_exits_quietly():
    assert run_python(BACKEND) in ("True egl", "True osmesa")


@linux
@pytest.mark.parametrize(
    "variables",
    [{"MUJOCO_GL": "osmesa"}, {"__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull}],
    ids=["asked for", "EGL has no driver"],
)
def test_osmesa_is_used_when(variables):
    require_osmesa()
    assert run_python(BACKEND, **variables) == "True osmesa"


@linux
@pytest.mark.parametrize("variables", [{}, {"MUJOCO_GL": "egl"}, {"MUJOCO_GL": "off"}])
def test_without_opengl_the_error_says_what_to_install(tmp_path, variables):
    (tmp_path / "OpenGL.py").write_text("raise ImportError('no such library')")
    code = """
    env = make()
    try:
        env.render()
    except mb.DependencyError as error:
        print(error, env.step(np.zeros(4))[4]["step"])
    without = mb.make(env.tasks, "rgb_array", renderer="raycast", wrappers=["pixels"])
    assert without.reset()[0]["pixels"].std() > 10 < without.render().std()
    """
    printed = run_python(code, tmp_path, **variables)
    assert "apt-get install libosmesa6" in printed
    assert 'renderer="raycast"' in printed
    assert printed.endswith(" 1"), "the environment still steps"


@linux
@pytest.mark.parametrize("variables", [{}, {"MUJOCO_GL": "osmesa"}], ids=["default", "osmesa"])
def test_a_fork_of_a_rendering_process_gets_an_error_instead_of_hanging(variables):
    require_osmesa()
    code = """
    import atexit, signal, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    env = make()
    before = env.render()
    if os.fork() == 0:
        signal.alarm(20)
        try:
            env.render()
        except mb.ConfigError as error:
            print(error, flush=True)
        atexit._run_exitfuncs()
        os._exit(0)
    print(os.wait()[1], np.array_equal(env.render(), before))
    """
    printed = run_python(code, **variables)
    assert '"spawn"' in printed
    assert printed.endswith("0 True")
