"""`metabench config`, and `metabench collect` on an experiment file."""

import importlib.util
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import metabench as mb
from metabench._util.resources import usable_cpus
from tests.runtime.workers.test_ray import network_namespace

SAMPLERS = Path(__file__).parents[2] / "samplers"
OLD = "resampling-interval: 9\nmass: {sampler-type: uniform, max_value: 3}  # kept\n"
EXPERIMENT = """
benchmark: {name: "ML1:point-nav", horizon: 30}
seed: 5
sampler: {meta_batch_size: 4, envs_per_task: 2}
environment_parameters:
  action_noise:
    curriculum:
      - {name: calm, value: 0, completion_criteria: {measure: success, threshold: 0.9}}
      - {name: größer, value: 0.1}
"""


@pytest.fixture
def run(run):
    Path("run.yaml").write_text(EXPERIMENT, encoding="utf-8")
    Path("old.yaml").write_text(OLD)
    return run


def test_show_prints_a_file_that_repeats_the_experiment(run):
    status, out, _ = run("config show run.yaml sampler.workers=2 seed=null")
    Path("shown.yaml").write_text(out)
    assert (status, run("config show shown.yaml")[1]) == (0, out)
    shown = json.loads(run("config show shown.yaml --json")[1])
    assert (shown["format"], shown["sampler"]["workers"], type(shown["seed"])) == (1, 2, int)
    assert shown["environment_parameters"]["action_noise"]["curriculum"][1]["name"] == "größer"


@pytest.mark.filterwarnings("always")
def test_upgrade_prints_or_writes_and_never_touches_its_input(run):
    status, out, err = run("config upgrade old.yaml")
    assert (status, err.startswith("warning: old.yaml, line 1: resampling-interval")) == (0, True)
    assert run("config upgrade old.yaml --out new.yaml")[0] == 0
    assert Path("new.yaml").read_text() == out
    assert mb.load_parameters("new.yaml")["mass"].lessons[0].value == mb.Uniform(0, 3)
    Path("link.yaml").symlink_to("old.yaml")
    for name in ("old.yaml", "link.yaml"):
        status, _, err = run(f"config upgrade old.yaml --out {name}")
        assert (status, "is the input" in err) == (2, True)
    assert Path("old.yaml").read_text() == OLD


def test_collect_runs_the_experiment_with_its_overrides_and_options(run):
    line = "collect run.yaml sampler.envs_per_task=3 --meta-batch-size 5 --seed 1 -o horizon=20"
    status, out, _ = run(f"{line} --out run.npz --json")
    assert (status, json.loads(out)["seed"]) == (0, 5)
    changes = ["sampler={envs_per_task: 3, meta_batch_size: 5}", "benchmark.seed=1"]
    with mb.parse_config("run.yaml", [*changes, "benchmark.horizon=20"]) as exp:
        tasks = exp.sampler.sample_tasks()
        expected = exp.sampler.collect(mb.expert(tasks), tasks)
    assert expected.obs.shape == (5, 3, 20, 4)
    np.testing.assert_array_equal(mb.Rollouts.load("run.npz").obs, expected.obs)


def test_lessons_are_reported_and_stay_put_on_the_test_split(run):
    for split, lesson in (("train", "größer"), ("test", "calm")):
        result = json.loads(run(f"collect run.yaml --batches 2 --split {split} --json")[1])
        assert (result["lessons"], result["steps"] > 0) == ({"action_noise": lesson}, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("config show run.yaml sampler.wokers=2", "Did you mean 'workers'"),
        ("config show absent.yaml", "cannot read the experiment file absent.yaml"),
        ("config upgrade absent.yaml", "cannot read"),
        ("collect old.yaml", "benchmark is missing"),
        ("collect run.yaml workers", "the = is missing"),
        ("collect run.yaml sampler.workers=1 --workers 2", "repeated"),
        ("collect run.yaml wrappers=[normalize_observation]", "an expert cannot read"),
        ("collect ML1:reach sampler.workers=2", "ML1:reach is a benchmark"),
        ("export run.yaml --out x.json", "is an experiment file"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(run, line, cause):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert cause in err


def collected(run, name, batches):
    shutil.copy(SAMPLERS / name, name)
    status, out, _ = run(f"collect {name} --batches {batches} --threads 1 --out run.npz --json")
    assert status == 0
    return json.loads(out), mb.Rollouts.load("run.npz")


def test_every_example_that_trains_nothing_has_a_test_here():
    paths = [path for path in SAMPLERS.glob("*.yaml") if "metabench train" not in path.read_text()]
    assert {path.stem for path in paths} == {"randomization", "curriculum", "ray-cluster"}


def test_the_maml_example_samples_20_by_10_from_50_goals(run):
    result, rollouts = collected(run, "maml-reach.yaml", "3 --policy random")
    assert (rollouts.obs.shape[:2], result["report"]["unique_tasks"]) == ((60, 10), 50)


def test_the_randomization_example_varies_every_episode(run):
    result, rollouts = collected(run, "randomization.yaml", 1)
    names = ("mass", "friction", "gravity", "scale", "action_noise")
    counts = [len(np.unique(rollouts.env_info[f"parameters/{name}"])) for name in names]
    assert (counts, result["report"]["unique_tasks"]) == ([200, 200, 200, 3, 1], 20)


def test_the_curriculum_example_reaches_its_last_lessons(run):
    result, rollouts = collected(run, "curriculum.yaml", 4)
    assert result["lessons"] == {"mass": "heavy", "action_noise": "noisy"}
    mass = rollouts.env_info["parameters/mass"]
    assert mass[:20].max() == 1 < mass[20:60].max() <= 2 <= mass[60:].min()


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")
def test_the_ray_example_gives_the_rollouts_of_a_local_run(run):
    shutil.copy(SAMPLERS / "ray-cluster.yaml", "ray.yaml")
    line = f"collect ray.yaml --policy random -o horizon=20 --workers {min(2, usable_cpus())}"
    with tempfile.TemporaryDirectory() as folder:  # Short, since Ray puts sockets in it.
        settings = {
            "PYTHONPATH": str(SAMPLERS.parent),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": folder,
        }
        command = [sys.executable, "-m", "metabench", *line.split(), "--out", "ray.npz"]
        subprocess.run([*network_namespace(), *command], env=os.environ | settings, check=True)
    assert run(f"{line} sampler.backend=local --out local.npz")[0] == 0
    on_ray, here = mb.Rollouts.load("ray.npz"), mb.Rollouts.load("local.npz")
    assert on_ray.obs.shape == (20, 10, 20, 39)
    np.testing.assert_array_equal(on_ray.obs, here.obs)
