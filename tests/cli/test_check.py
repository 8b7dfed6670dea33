"""`metabench check`: what it prints, and its exit status."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import metabench as mb
from metabench.cli import app, catalog as command
from metabench.evaluation.checks import Score
from metabench.tasks.registry import family_names

OWN_FAMILY = """
import numpy as np
from gymnasium import spaces
import metabench as mb

@mb.register("ml-drift")
class Drift(mb.Family):
    horizon = 5
    has_success = False
    task_space = {"goal": mb.Uniform(0, 1)}
    action_space = observation_space = spaces.Box(-1.0, 1.0, (1,))

    def start(self, task, draws):
        return {"x": np.zeros((len(task["goal"]), 1))}

    def step(self, state, actions, draws):
        state["x"] += actions
        return mb.Outcome(1.0)

    def observe(self, state):
        return state["x"]
"""


def run(line):
    result = CliRunner().invoke(app, ["check", *line.split()], catch_exceptions=False)
    return result.exit_code, result.stdout


def test_the_table_and_the_json_agree():
    status, text = run("point-nav --tasks 20")
    (family,) = json.loads(run("point-nav --tasks 20 --json")[1])["families"]
    assert status == 0
    assert (family["family"], family["tasks"], family["ok"]) == ("point-nav-v1", 20, True)
    assert f"0 / 0 ({family['zero']['mean_return']:.0f})" in text.splitlines()[1]


def test_warnings_do_not_fail_the_command():
    status, text = run("bandit --tasks 10 -o pulls=50")
    assert status == 0
    assert "warning: bandit: the random policy succeeds in 100.0%" in text


def test_a_users_broken_family_fails_and_what_it_lacks_is_said(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_FAMILY)
    done = subprocess.run(
        [sys.executable, "-m", "metabench", "--import", tmp_path / "mine.py", "check", "ml-drift"],
        cwd=Path(mb.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    row = done.stdout.splitlines()[1]
    assert done.returncode == 1
    assert (row.count("no expert"), row.count("not defined (5.0)"), row[-2:]) == (3, 2, "NO")
    assert "ERROR: ml-drift: under random actions, an observation left" in done.stdout


def test_a_manifest_passes_on_its_options_and_horizon(tmp_path):
    mb.ML1("bandit", arms=3, horizon=7).save(tmp_path / "short.json")
    (family,) = json.loads(run(f"{tmp_path / 'short.json'} --json")[1])["families"]
    assert family["options"]["arms"] == 3
    assert family["expert"]["mean_return"] == pytest.approx(7 * 3 / 4, abs=0.4)


def test_a_suite_means_both_its_sides_and_no_name_means_every_family(monkeypatch):
    checked, one = [], command.check_family("bandit", tasks=2)
    monkeypatch.setattr(command, "check_family", lambda name, **_: checked.append(name) or one)
    suite = mb.ML10()
    run("ML10"), run("")
    assert checked == [*suite.train_tasks.families, *suite.test_tasks.families, *family_names()]


@pytest.mark.parametrize(("share", "text"), [(0, "0"), (1e-4, "0.1"), (0.9999, "99.9"), (1, "100")])
def test_rounding_never_hides_a_single_episode(share, text):
    assert command.cell(Score(share, share, 0.0)) == f"{text} / {text} (0.0)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("raech", "Did you mean 'reach'"),
        ("ML11", "neither a benchmark nor a file"),
        ("reach --tasks 0", "--tasks must be a positive integer"),
        ("reach -o arms=3", "has no option 'arms'"),
    ],
)
def test_bad_input_is_named(line, message):
    with pytest.raises(mb.ConfigError, match=message):
        run(line)
