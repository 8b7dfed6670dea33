"""When `render` draws the goal, and the window of `render_mode="human"`."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
import pytest

import metabench as mb
from metabench.benchmarks.catalog import OTHER_FAMILIES, PUZZLES
from tests.graphics import lacking, require_opengl

VIEW = {"render_mode": "rgb_array", "width": 96, "height": 96}
TABLETOP = ["reach", "push", "pick-place", *PUZZLES]
WITH_A_GOAL = [name for name in OTHER_FAMILIES if not re.search("params|lockbox", name)]


def twins(name):
    """Two tasks that differ only in their goal."""
    return mb.ML1(name, vary="goal", tasks_per_family=2).train_tasks[:2]


def look_alike(tasks, **view):
    with mb.make_vec(tasks, 2, **VIEW, **view) as envs:
        envs.reset(seed=[0, 0])
        return np.array_equal(*envs.render())


@pytest.mark.parametrize(
    ("name", "renderer"),
    [
        *((name, "opengl") for name in (*TABLETOP, *WITH_A_GOAL)),
        *((name, "raycast") for name in TABLETOP),
    ],
)
def test_tasks_that_differ_only_in_a_hidden_goal_look_alike(name, renderer):
    if renderer == "opengl":
        require_opengl()
    tasks = twins(name)
    assert look_alike(tasks, renderer=renderer)
    if name not in PUZZLES:
        assert not look_alike(tasks, renderer=renderer, show_goal=True)


def test_a_goal_that_the_tasks_show_is_drawn_unless_that_is_refused():
    tasks = twins("point-nav").replace(goal_visible=True)
    assert not look_alike(tasks)
    assert look_alike(tasks, show_goal=False)


@pytest.mark.parametrize("kind", ["ML1", "MT1"])
def test_single_environments_and_ids_follow_the_tasks_too(kind):
    by_id = gymnasium.make(f"metabench/{kind}-point-nav-train", **VIEW)
    for env in (by_id, mb.make(by_id.tasks, **VIEW)):
        pictures = [(env.reset(options={"task": task}), env.render())[1] for task in (0, 1)]
        assert np.array_equal(*pictures) == (kind == "ML1")


def test_an_adapted_environment_is_drawn_only_where_it_may_show_its_goal():
    class Lamp(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        render_mode = "rgb_array"

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def render(self):
            return np.full((2, 2, 3), 255 * self.goal, np.uint8)

    def set_task(env, task):
        env.goal = task["goal"]

    mb.from_gymnasium("lamp", Lamp, {"goal": mb.Uniform(0.5, 1)}, set_task, horizon=1)
    hidden = mb.ML1("lamp").train_tasks
    (env := mb.make(hidden, "rgb_array")).reset()
    with pytest.raises(mb.ConfigError, match=r"cannot keep a hidden goal out.*show_goal=True"):
        env.render()
    for tasks, asked in ((hidden, True), (mb.MT1("lamp").train_tasks, None)):
        (env := mb.make(tasks, "rgb_array", show_goal=asked)).reset()
        assert env.render().all()


PRELUDE = """
import pickle
import numpy as np
import metabench as mb

def make(mode):
    env = mb.make(mb.MT1("reach").train_tasks, mode, width=161, height=120)
    env.reset(seed=0)
    return env
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="Xvfb is for Linux")


def run_python(code, **variables):
    """What a fresh interpreter prints. It has no screen unless it is given one."""
    require_opengl()
    settings = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    environment = {name: value for name, value in os.environ.items() if name not in settings}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.check_output(command, env=environment | variables, text=True).strip()


@linux
def test_a_window_needs_a_screen():
    code = """
    try:
        make("human")
    except mb.DependencyError as error:
        print(error)
    """
    assert "needs a screen" in run_python(code)


@pytest.fixture
def screen():
    if not shutil.which("Xvfb"):
        lacking("Xvfb is not installed (Debian: xvfb)")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    command += ["-screen", "0", "400x300x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


@linux
@pytest.mark.parametrize("variables", [{}, {"MUJOCO_GL": "osmesa"}], ids=["default", "osmesa"])
def test_the_window_shows_each_step_until_it_is_closed(screen, variables):
    pytest.importorskip("PIL", reason="taking a screenshot needs the extra viz")
    code = """
    import glfw
    from PIL import ImageGrab

    def on_screen():
        glfw.poll_events()
        whole = ImageGrab.grab()
        return np.asarray(whole.crop(whole.getbbox() or (0, 0, 0, 0)))

    windows, create = [], glfw.create_window
    glfw.create_window = lambda *a, **k: windows.append(create(*a, **k)) or windows[-1]
    shown, hidden = make("human"), make("rgb_array")
    for _ in range(5):
        shown.step(np.ones(4))
        hidden.step(np.ones(4))
    assert shown.render() is None
    assert np.array_equal(on_screen(), hidden.render())

    copy = pickle.loads(pickle.dumps(shown))
    glfw.set_window_should_close(windows[-1], True)
    for _ in range(2):
        shown.step(np.ones(4))
    assert not on_screen().size
    copy.render()
    assert np.array_equal(on_screen(), hidden.render())
    copy.close()
    assert not on_screen().size

    envs = mb.make_vec(hidden.tasks, 3, render_mode="human", width=161, height=120)
    envs.reset(seed=0)
    assert on_screen().shape == (240, 322, 3)
    assert np.array_equal(on_screen()[:120, :161], make("rgb_array").render())
    print("shown")
    """
    assert run_python(code, DISPLAY=screen, **variables) == "shown"
