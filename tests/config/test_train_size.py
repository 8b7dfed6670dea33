"""`train_size:` in an experiment file, and in the folder of its run."""

import json
from pathlib import Path

import pytest

import metabench as mb

FILE = "benchmark: {name: 'ML1:point-nav', horizon: 4}\ntrain_size: 8\n"
WHOLE = mb.ML1("point-nav", horizon=4)


def test_the_training_set_shrinks_and_a_saved_file_says_so(write, tmp_path):
    exp = mb.parse_config(write(FILE))
    assert exp.benchmark.train_tasks == WHOLE.train_tasks[:8]
    assert exp.benchmark.test_tasks == WHOLE.test_tasks
    exp.save(saved := tmp_path / "saved.yaml")
    assert mb.parse_config(saved).benchmark == exp.benchmark
    assert len(mb.parse_config(saved, ["train_size=16"]).benchmark.train_tasks) == 16


@pytest.mark.parametrize(("size", "cause"), [(51, "only 50"), (0, "positive"), (2.5, "positive")])
def test_a_size_that_the_set_cannot_have_is_blamed_on_its_line(write, size, cause):
    with pytest.raises(mb.ConfigError, match=f"line 2: train_size: .*{cause}"):
        mb.parse_config(write(FILE.replace("8", f"{size}")))


def test_a_run_is_resumed_scored_and_verified_on_the_smaller_set(run):
    pytest.importorskip("jax")
    Path("run.yaml").write_text(
        FILE + "sampler: {meta_batch_size: 8, envs_per_task: 1}\n"
        "learner: {name: ppo, total_steps: 1, minibatch_size: 8}\n"
        "evaluation: {adaptation_steps: 0, episodes: 1}\nvalidation: {max_tasks: 0}\n"
    )
    assert run("train run.yaml --out run")[0] == 0
    assert run("train run/config.yaml learner.total_steps=100 --out run --resume")[0] == 0
    assert run("train run.yaml train_size=9 --out run --resume")[0] == 2
    report = json.loads(Path("run/training-report.json").read_text())
    assert (report["ok"], report["unique_tasks"], report["max_tasks"]) == (True, 8, 8)
    scored = json.loads(run("evaluate run --split train --json")[1])
    assert scored["fingerprint"] == WHOLE.train_tasks[:8].fingerprint
    status, out, _ = run("report run --no-references")
    assert (status, "train_size=8" in out) == (0, True)
