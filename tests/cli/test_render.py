"""`metabench render`: the files that it writes."""

import json
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import imageio_ffmpeg
import numpy as np
import pytest
from typer.testing import CliRunner

import metabench as mb
from metabench.cli import app
from tests.graphics import require_opengl


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    require_opengl()
    monkeypatch.chdir(tmp_path)


def run(line):
    arguments = ["render", "--width", "81", "--height", "61", *line.split()]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def first_and_last(task, horizon=200, **view):
    with mb.make(mb.TaskSet([task]), "rgb_array", width=81, height=61, **view) as env:
        obs, _ = env.reset(seed=0)
        first = env.render()
        for _ in range(horizon):
            obs = env.step(mb.expert(task)(obs))[0]
        return first, env.render()


def test_a_png_holds_the_start_middle_and_end_of_the_chosen_task():
    task = mb.ML1("push", seed=2).test_tasks[3]
    line = "push --seed 2 --split test --task 3 --camera top --hide-goal --out a.PNG --json"
    facts = json.loads(run(line))
    start, middle, end = np.hsplit(iio.imread("a.PNG"), 3)
    np.testing.assert_array_equal((start, end), first_and_last(task, camera="top", show_goal=False))
    assert len({each.tobytes() for each in (start, middle, end)}) == 3
    assert (facts["task_id"], facts["steps"], facts["success"]) == (task.id, 200, True)


def test_a_gif_plays_the_episode_in_real_time():
    assert "solved at step" in run("ML1:reach -o horizon=42 --out a.gif")
    frames = iio.imread("a.gif", index=None)
    assert frames.shape[1:] == (61, 81, 3)
    assert iio.immeta("a.gif", index=0)["duration"] == 50, "four steps of 12.5 ms"
    expected = first_and_last(mb.ML1("reach").train_tasks[0], 42)
    assert np.abs(frames[[0, -1]] - np.array(expected, int)).mean() < 1


def test_an_mp4_of_odd_size_is_padded_and_not_stretched():
    run("reach -o horizon=20 --out a.mp4")
    decode = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", "a.mp4", "frame%02d.png"]
    assert b"40 fps" in subprocess.run(decode, capture_output=True, check=True).stderr
    frames = np.stack([iio.imread(path) for path in sorted(Path().glob("frame*.png"))])
    expected = first_and_last(mb.ML1("reach").train_tasks[0], 20)
    assert frames.shape == (11, 62, 82, 3)
    assert np.abs(frames[[0, -1], :61, :81] - np.array(expected, int)).mean() < 4


def test_a_family_without_an_expert_needs_another_policy():
    with pytest.raises(mb.ConfigError, match="no expert: pass --policy random"):
        run("cheetah-vel --out a.png")
    assert json.loads(run("cheetah-vel --policy random --out a.png --json"))["success"] is None


@pytest.mark.parametrize(("module", "out"), [("imageio.v3", "a.png"), ("imageio_ffmpeg", "a.mp4")])
def test_a_missing_package_names_the_extra(monkeypatch, module, out):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(mb.DependencyError, match=r"metabench\[viz\]"):
        run(f"reach --out {out}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reach --out a.avi", "'.png', '.gif', '.mp4'"),
        ("reach --out missing/a.png", "does not exist"),
        ("reach --out a.png --task 50", "--task 50 is not a position"),
        ("reach --out a.png --task -1", "--task -1 is not a position"),
        ("reach --out a.png --camera roof", "'corner'"),
        ("reach --out a.png --width 0", "width must be a positive integer"),
        ("reach --out a.png --width 1000000", "Lower width"),
        ("reach --out a.png --policy best", "--policy must be one of"),
        ("MT10 --split test --out a.png", "set of 0 tasks"),
        ("raech --out a.png", "Did you mean 'reach'"),
    ],
)
def test_bad_input_is_named_and_the_old_file_stays(line, message):
    Path("a.png").write_text("old")
    with pytest.raises(mb.ConfigError, match=message):
        run(f"{line} --force")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.png", "old")]


def test_held_actions_are_filmed_as_decisions():
    assert "4 decisions" in run("reach -o horizon=10 --action-repeat 3 --out held.gif")
    frames = iio.imread("held.gif", index=None)
    assert not np.array_equal(frames[0], frames[-1])


def test_a_trials_png_has_the_end_of_each_episode_in_rows():
    facts = json.loads(run("gridworld --episodes 7 --out a.png --json"))
    assert iio.imread("a.png").shape == (2 * (61 + 5), 4 * 81, 3)
    assert [each["final_success"] for each in facts["episodes"]] == [True] * 7
    assert facts["steps"] == 7 * 15
