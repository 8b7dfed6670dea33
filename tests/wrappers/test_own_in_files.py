"""Users' own wrappers in experiment files and on the command line."""

import json
import sys

import numpy as np
import pytest

import metabench as mb
from tests.wrappers.test_own import OWN, noise

EXPERIMENT = f"""
benchmark: {{name: "ML1:point-nav", horizon: 6}}
wrappers:
  - {OWN}:EndAtRandom
  - {OWN}:Clip: {{limit: 0.5}}
  - {OWN}:Everything
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "run.yaml").write_text(EXPERIMENT)
    return tmp_path / "run.yaml"


def test_an_experiment_file_names_wrappers_with_their_arguments(path):
    overrides = [f"wrappers.1.{OWN}:Clip.limit=0.25", f"wrappers.2.{OWN}:Everything.noise=0"]
    mb.parse_config(path, overrides).save(path)
    with mb.parse_config(path) as exp:
        assert exp.sampler.collect(noise).rewards.min() == -0.25
        assert exp.observation_spec().shape == exp.env.observation_space.shape == (5,)
        assert exp.evaluation["wrappers"] == list(exp.sampler.wrappers[1:])
        assert repr(exp.evaluation["wrappers"]) == "[Clip(limit=0.25), Everything(noise=0)]"


def test_an_evaluations_own_arguments_meet_what_training_learned(path):
    override = f"evaluation.wrappers=[{{{OWN}:Everything: {{noise: 0}}}}]"
    with mb.parse_config(path, [override]) as exp:
        steps = exp.sampler.collect(noise).valid.sum()
        (wrapper,) = exp.evaluation["wrappers"]
    assert (wrapper.noise, wrapper.count) == (0, steps)


@pytest.mark.parametrize(
    ("wrappers", "bounds"),
    [("[sparse_reward]", (0, 1)), (f"[normalize_reward, {OWN}:Everything]", (-np.inf, np.inf))],
)
def test_the_reward_spec_follows_the_last_wrapper_that_can_change_rewards(path, wrappers, bounds):
    space = mb.parse_config(path, [f"wrappers={wrappers}"]).reward_spec()
    assert (space.low, space.high) == bounds


def test_a_file_imports_nothing_and_the_command_line_does(run, path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    path.with_name("my_wrappers.py").write_text(f"from {OWN} import Clip")
    line = "collect run.yaml --policy random --json 'wrappers=[{my_wrappers:Clip: {limit: 1}}]'"
    status, _, errors = run(line)
    assert status == 2
    assert "--import my_wrappers" in errors
    assert "my_wrappers" not in sys.modules
    status, output, _ = run(f"--import my_wrappers.py {line}")
    del sys.modules["my_wrappers"]
    assert status == 0
    assert json.loads(output)
