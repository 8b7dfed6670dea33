"""What other libraries need of an environment: numeric infos, plain options, and a spec."""

import copy
import json
import pickle

import gymnasium
import numpy as np
import pytest

import metabench as mb

BENCHMARK = mb.ML1("point-nav", horizon=3)
TASKS = BENCHMARK.train_tasks
MIXED = mb.Benchmark.from_families(["reach", "push", "door-open"], [], horizon=2).train_tasks


def leaves(info):
    for value in info.values():
        yield from leaves(value) if isinstance(value, dict) else [value]


def in_32_bits(info):
    """As JAX holds it."""
    if isinstance(info, dict):
        return {name: in_32_bits(value) for name, value in info.items()}
    return info.astype({"f": np.float32, "i": np.int32, "b": bool}[info.dtype.kind])


@pytest.mark.parametrize("mode", ["single", "next_step", "same_step"])
def test_numeric_info_survives_32_bits_and_merges_with_full_info(mode):
    verifier = mb.Verifier(TASKS)
    for kind in ("numeric", "full"):
        options = {"info": kind, "randomize": {"action_noise": 0.1}}
        if mode == "single":
            env = mb.make(TASKS, **options)
        else:
            env = mb.make_vec(TASKS, 2, autoreset_mode=mode, **options)
        env = pickle.loads(pickle.dumps(env))
        _, info = env.reset(options={"task": 4})
        for _ in range(3 if mode == "single" else 8):
            verifier.update(in_32_bits(info) if kind == "numeric" else info, sent=TASKS[4])
            *_, info = env.step(env.action_space.sample())
        if kind == "numeric":
            assert all(isinstance(value, np.ndarray | np.number) for value in leaves(info))
            assert np.all(info["task_id"].astype(int) @ (2**24, 1) == TASKS[4].id)
    report = verifier.report()
    assert (report.unique_tasks, {*report.rules.values()}) == (1, {"passed"})


def test_numeric_info_still_tells_the_verifier_what_it_cannot_see():
    cartpole = lambda: gymnasium.make("CartPole-v1")  # noqa: E731
    mb.from_gymnasium("unread", cartpole, {"x": mb.Uniform(0, 1)}, lambda env, task: None)
    _, info = mb.make(mb.ML1("unread").train_tasks, info="numeric").reset()
    assert mb.verify(info, max_tasks=50).rules["budget"] == "not checked"


def test_reset_takes_an_index_or_an_id():
    env, envs = mb.make(TASKS), mb.make_vec(TASKS, 4)
    for task in (7, np.int64(7), np.array(7), TASKS[7].id, TASKS[7]):
        assert env.reset(options={"task": task})[1]["task_index"] == 7
        assert envs.reset(options={"task": task})[1]["task_index"].tolist() == [7] * 4
        env.set_task(TASKS[0]), envs.set_task(TASKS[0])
    for tasks in ([3, TASKS[5].id], np.array([3, 5]), TASKS[[3, 5]]):
        assert envs.reset(options={"task": tasks})[1]["task_index"].tolist() == [3, 3, 5, 5]


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (50, "neither an index from 0 to 49"),
        (-1, "neither an index"),
        (2**70, "neither an index"),
        (BENCHMARK.test_tasks[0].id, "another split"),
        (True, "expected a Task"),
        (1.0, "expected a Task"),
        ("7", "expected a Task"),
    ],
)
def test_any_other_task_in_the_options_is_refused(task, cause):
    for env in (mb.make(TASKS), mb.make_vec(TASKS, 2)):
        with pytest.raises(mb.ConfigError, match=cause):
            env.reset(options={"task": task})


def test_within_family_keeps_each_slots_family_and_draws_all_its_tasks():
    tasks = MIXED["reach"][:3] + MIXED["push"][:2] + MIXED["door-open"][:4]
    envs = mb.make_vec(tasks, 3, resample="within_family")
    drawn = np.array([envs.reset(seed=seed)[1]["task_index"] for seed in range(30)])
    assert [set(column) for column in drawn.T] == [{0, 1, 2}, {3, 4}, {5, 6, 7, 8}]
    envs.reset(options={"task": 3})
    assert {*copy.deepcopy(envs).reset()[1]["family"]} == {"push-v1"}
    with pytest.raises(mb.ConfigError, match="within_family"):
        mb.make(tasks, resample="family")


def test_families_that_would_never_run_give_a_warning():
    with pytest.warns(RuntimeWarning, match="only reach-v1, push-v1, of 3"):
        mb.make_vec(MIXED, 2, resample="within_family").close()


def test_the_spec_has_the_horizon_and_makes_the_environment_again():
    env = mb.make(MIXED, wrappers=["rl2"], randomize={"mass": 2}, action_repeat=2, resample=True)
    assert env.spec.max_episode_steps == 1
    np.testing.assert_equal(env.spec.make().reset(seed=3), env.reset(seed=3))
    by_id = gymnasium.make("metabench/ML1-test", family="point-nav", horizon=7)
    assert (by_id.spec.id, by_id.spec.max_episode_steps) == ("metabench/ML1-test", 7)


def test_ids_in_halves_are_never_counted_as_labels(tmp_path):
    _, info = mb.make_vec(BENCHMARK.test_tasks, 3, info="numeric").reset()
    report = mb.verify({"task_id": info["task_id"]}, TASKS)
    assert (report.unique_tasks, report.rules["membership"]) == (3, "broken")
    with pytest.raises(mb.ConfigError, match="two slots' labels, or the one id"):
        mb.verify({"task_id": info["task_id"][0]}, TASKS)
    assert mb.verify({"task_id": [300, 412]}, max_tasks=2).unique_tasks == 2

    columns = {name: info[name] for name in ("task_id", "task_index", "goal")}
    np.savez(tmp_path / "log.npz", **columns)
    rows = [{name: values[slot].tolist() for name, values in columns.items()} for slot in range(3)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "slots.jsonl").write_text(json.dumps({k: v.tolist() for k, v in columns.items()}))
    lines = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    (tmp_path / "log.csv").write_text("\n".join([",".join(columns), *lines, ""]))
    for log in tmp_path.iterdir():
        with pytest.raises(mb.FormatError, match="--task-column task_index"):
            mb.verify(log, BENCHMARK)
        report = mb.verify(log, BENCHMARK, task_column="task_index")
        assert (report.unique_tasks, report.rules["membership"]) == (3, "broken")
