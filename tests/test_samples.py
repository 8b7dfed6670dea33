"""Files that any release wrote open whole.

The samples are compared with themselves, and with new results only loosely, so the CPU does not matter.
Never edit or replace one: if a test here fails, users' files have stopped opening.
"""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import metabench as mb
from metabench.runs.folder import RunFolder
from metabench.runtime import minari_datasets
from metabench.runtime.dataset_format import folder as dataset_folder
from metabench.verification.members import read_journal, start_key

SAMPLES = Path(__file__).with_name("samples")
SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "samples.py"))
# A result's intervals and caveats are computed again from its scores and fields.
DERIVED = {"caveats", "success_interval", "final_success_interval", "mean_return_interval"}


def each(kind):
    paths = sorted(SAMPLES.glob(f"{kind}-*"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def stored(path):
    return (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_text("utf-8"))


def assert_holds(now, then, where="the file"):
    """All of `then` is in `now`. A later release may add keys and notes, and raise format numbers."""
    if where.endswith("['stream']") and "uses" in then:  # It counted the uses of each task.
        assert sum(now["given"]) == sum(then["uses"]), where
    elif where.endswith("['verifier']") and "facts" in then:  # It listed each task that it saw.
        renamed = {"breaches": "violations", "excuses": "skip_reasons"}
        assert_holds(now, {renamed.get(key, key): then[key] for key in then.keys() - {"facts"}})
        positions, _, starts = read_journal(now["members"])
        assert len(positions) == len(then["facts"]), where
        assert starts.tolist() == [start_key(task[2]) for task, _ in then["facts"]], where
    elif isinstance(then, dict):
        for key in then.keys() - {"format"}:
            assert key in now, f"{where} lost {key!r}"
            if key not in DERIVED:
                assert_holds(now[key], then[key], f"{where}[{key!r}]")
    elif where.endswith("['notes']"):
        assert set(then) <= set(now), where
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


def assert_saves_as(opened, path, folder):
    opened.save(folder / path.name)
    assert_holds(stored(folder / path.name), stored(path))


@pytest.fixture
def experiment():
    with mb.parse_config(SAMPLES / "experiment-1.yaml") as experiment:
        yield experiment


@each("manifest")
def test_a_manifest(path, tmp_path):
    assert_saves_as(mb.load(path), path, tmp_path)


@each("packed-manifest")
def test_a_packed_manifest(path):
    assert mb.load(path) == mb.Lockbox("medium", train_size=3, test_size=2)


@each("experiment")
def test_an_experiment(path, tmp_path):
    assert_saves_as(mb.parse_config(path), path, tmp_path)
    assert mb.parse_config(path).benchmark == mb.load(SAMPLES / "manifest-1.json")


@each("result")
def test_a_result(path, tmp_path):
    assert_saves_as(mb.Result.load(path), path, tmp_path)


@each("normalizer")
def test_a_normalizers_statistics(path, tmp_path):
    normalizer = mb.wrappers.NormalizeObservation()
    normalizer.load(path)
    assert_saves_as(normalizer, path, tmp_path)


@each("sampler")
def test_a_samplers_state(path, experiment, tmp_path):
    experiment.sampler.load(path)
    assert_saves_as(experiment.sampler, path, tmp_path)
    rollouts = experiment.sampler.collect(SCRIPT["policy"])
    assert rollouts.env_info["parameters/action_noise"].min() >= 0.1  # It is in its second lesson.


@each("rollouts")
def test_rollouts(path, experiment):
    rollouts = mb.Rollouts.load(path)
    with np.load(path) as file:
        header = json.loads(file["metabench"].tobytes())
        for entry in set(file) - {"metabench"}:
            field, _, key = entry.partition("/")
            array = getattr(rollouts, field)[key] if key else getattr(rollouts, field)
            assert array.shape == tuple(header["shapes"][entry])
            assert (array == file[entry]).all(), entry
    assert rollouts.rules == header["rules"]
    assert [task.id for task in rollouts.tasks] == [task["id"] for task in header["tasks"]]
    assert set(mb.verify(path, experiment.benchmark).rules.values()) == {"passed"}


@each("stacked-rollouts")
def test_rollouts_with_stacked_frames(path):
    pixels = mb.Rollouts.load(path).obs["pixels"]
    with np.load(path) as file:
        frames = np.moveaxis(file["obs/pixels"], 3, -1)
    np.testing.assert_array_equal(pixels, np.concatenate([frames[:, :, :-1], frames[:, :, 1:]], -1))
    assert pixels.shape == (2, 1, 4, 8, 8, 6)
    assert mb.verify(path, mb.ML1("reach", horizon=4)).ok


@each("dataset")
def test_a_data_set(path, tmp_path):
    pa = pytest.importorskip("pyarrow", reason="data sets need the extra data")
    benchmark, header = (
        mb.ML1("reach", horizon=3, tasks_per_family=2),
        stored(path / "dataset.json"),
    )
    data = mb.Dataset(path, window=4)
    assert (len(data), data.tasks, data.metadata) == (2, benchmark.train_tasks, header["metadata"])
    assert data.fingerprint == header["fingerprint"]
    table = pa.ipc.open_stream((path / "episodes.arrows").read_bytes()).read_all()
    rows, history = (
        [row for row in table.to_pylist() if row["task_id"] == data[0]["task_id"]],
        data[0],
    )
    history["obs/state"] = history["obs"]["state"]
    for name in ("obs/state", "actions", "labels", "rewards", "truncated", "success"):
        np.testing.assert_array_equal(history[name], np.concatenate([row[name] for row in rows]))
    packed = pa.decompress(rows[-1]["obs/pixels"], 4 * 3 * 8 * 8, "lz4")
    frames = np.moveaxis(np.frombuffer(packed, np.uint8).reshape(4, 3, 8, 8), 1, -1)
    stacks = np.concatenate([frames[:-1], frames[1:]], -1)
    np.testing.assert_array_equal(history["obs"]["pixels"][-3:], stacks)
    assert set(mb.verify(path, benchmark).rules.values()) == {"passed"}
    with mb.DatasetWriter(
        shutil.copytree(path, tmp_path / "copy"), data.tasks, resume=True
    ) as writer:
        assert (writer.trials, writer.state) == (4, {"done": 2})


@each("custom")
def test_a_custom_benchmark(path):
    benchmark = mb.load(path)
    assert (benchmark.name, benchmark.fingerprint) == ("near-to-far", "9bb017d69d985d60")


@each("upgraded")
def test_an_upgraded_ml_agents_file(path):
    first, last = mb.load_parameters(path)["mass"].lessons
    assert (first.value, last.value) == (mb.Constant(1), mb.Constant(2))
    assert first.completion_criteria == mb.CompletionCriteria("reward", threshold=50)


@each("run")
@pytest.mark.filterwarnings("ignore:the statistics of NormalizeObservation")  # In run-1-1-sac.
def test_a_training_run(path, tmp_path):
    pytest.importorskip("jax", reason="checkpoints need the extra learn")
    from metabench.learners import loading

    for name in loading.LEARNERS:
        assert (SAMPLES / SCRIPT["run_name"](name)).exists(), "run scripts/samples.py"
    run = RunFolder(shutil.copytree(path, tmp_path / "run"))
    rows = [json.loads(line) for line in run.metrics.read_text("utf-8").splitlines()]
    assert_holds(run.read_metrics(), rows)
    assert_saves_as(mb.load(run.manifest), run.manifest, tmp_path)
    assert_saves_as(mb.Result.load(run.result), run.result, tmp_path)
    with mb.parse_config(run.config) as experiment:
        assert_saves_as(experiment, run.config, tmp_path)
        learner = loading.new_learner(experiment)
        learner.load(run.checkpoint)
        learner.save(tmp_path / "again.npz")
        assert_holds(experiment.sampler.report().to_dict(), stored(run.training_report))
    with np.load(run.checkpoint) as then, np.load(tmp_path / "again.npz") as now:
        assert_holds(*(json.loads(file["header"].tobytes()) for file in (now, then)))
        assert all(np.array_equal(now[name], then[name]) for name in set(then) - {"header"})

    evaluate = [sys.executable, "-m", "metabench", "evaluate", run.path, "--json"]
    again = json.loads(subprocess.check_output(evaluate))
    # The order of the tasks, and so the noise on each, differs between releases.
    assert again["mean_return"] == pytest.approx(stored(run.result)["mean_return"], rel=0.1)


@each("own-run")
def test_a_run_of_a_users_learner(path, run):
    status, output, _ = run(f"report {path} --json")
    (row,) = json.loads(output)["rows"]
    assert (status, row["run"], row["verifier"]) == (0, "random", "OK")
    assert row["mean_return"] == pytest.approx(stored(path / "result.json")["mean_return"])


def test_every_current_format_has_a_sample_and_none_is_ever_overwritten(tmp_path):
    (tmp_path / "manifest-1.json").write_text("kept")
    SCRIPT["add_missing"](SCRIPT["write_files"], tmp_path)
    assert (tmp_path / "manifest-1.json").read_text() == "kept"
    missing = [path.name for path in tmp_path.iterdir() if not (SAMPLES / path.name).exists()]
    assert missing == [], "run scripts/samples.py"
    assert (SAMPLES / f"dataset-{dataset_folder.FORMAT}").exists(), "run scripts/samples.py"
    assert (SAMPLES / f"minari-{minari_datasets.FORMAT}").exists(), (
        "run scripts/samples.py --minari"
    )


def test_no_sample_holds_a_path_of_the_machine_that_wrote_it():
    for path in filter(Path.is_file, SAMPLES.rglob("*")):
        assert not re.search(rb"/(tmp|home|root|work|Users)/", path.read_bytes()), path
