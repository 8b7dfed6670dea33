"""A batch that is tested at once gets the verdict of its single steps, and leaves little behind."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import metabench as mb

BENCHMARK = mb.ML1("point-nav", horizon=2, tasks_per_family=4000)
TRAIN = BENCHMARK.train_tasks


def collect(tasks, size):
    with mb.Sampler(tasks, size, 1, threads=1) as sampler:
        return sampler.collect(lambda obs, rng: np.zeros((size, 1, 2)), tasks[:size], 2)


BATCH = collect(TRAIN[:5] + BENCHMARK.test_tasks[:1], 6)
ROWS = st.tuples(st.integers(0, 5), st.sampled_from([None, None, None, "goal", "start_id"]))


def batch_of(rows):
    """Rows of `BATCH`, each with another value of one of its entries if it names one."""
    chosen = [row for row, _ in rows]
    info = {name: values[chosen] for name, values in BATCH.env_info.items()}
    for at, (_, changed) in enumerate(rows):
        if changed:
            info[changed][at] += 1
    tasks = [BATCH.tasks[row] for row in chosen]
    return dataclasses.replace(BATCH, tasks=tasks, env_info=info, valid=BATCH.valid[chosen])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(ROWS, min_size=1, max_size=4), min_size=1, max_size=3), st.integers(1, 5))
def test_batches_infos_states_and_merged_reports_agree(batches, limit):
    whole, by_step, reports = (*(mb.Verifier(TRAIN, max_tasks=limit) for _ in range(2)), [])
    for rollouts in map(batch_of, batches):
        whole.update(rollouts)
        whole.load_state_dict(json.loads(json.dumps(whole.state_dict())))
        reports.append(pickle.loads(pickle.dumps(mb.verify(rollouts, TRAIN))))
        for step in range(2):
            info = {
                name: rollouts.env_info[name][:, 0, step]
                for name in ("task_id", "goal", "start_id", "step")
            }
            by_step.update(info, rollouts.tasks)
    count = len({row for rows in batches for row, _ in rows})
    for report in (whole.report(), mb.verify(reports, TRAIN, max_tasks=limit)):
        assert (report.unique_tasks, report.rules) == (count, by_step.report().rules)


def test_the_saved_state_grows_by_a_few_bytes_for_each_new_task():
    verifier, rollouts = mb.Verifier(TRAIN), collect(TRAIN, 1000)
    empty = len(json.dumps(verifier.state_dict()))
    for _ in range(3):
        verifier.update(rollouts)
    assert len(json.dumps(verifier.state_dict())) - empty < 13 * 1000
    assert (verifier.report().unique_tasks, {*verifier.report().rules.values()}) == (
        1000,
        {"passed"},
    )


def test_a_state_of_format_1_continues():
    task, verifier = TRAIN[0], mb.Verifier(TRAIN)
    infos = {"count": 0, "change": None, "followed": False, "mixed": False, "episodes": []}
    state = {"format": 1, "tasks": TRAIN.fingerprint, "infos": infos, "batches": 1, "merged": 0}
    state |= {"breaches": {}, "checked": [], "excuses": {}, "randomized": [], "notes": []}
    state["facts"] = [[[task.id, [task.goal.tolist(), []], 2**40], "batch 0, row 0, episode 0"]]
    verifier.load_state_dict(state)
    verifier.update({"task_id": task.id, "start_id": 2**40})
    assert (verifier.report().ok, verifier.report().unique_tasks) == (True, 1)
    verifier.update({"task_id": task.id, "start_id": 2**40 + 1})
    assert verifier.report().rules["start"] == "broken"


@pytest.mark.parametrize("members", [["!"], ["AAAA"], ["////////////"], 3])
def test_a_damaged_list_of_tasks_is_refused(members):
    verifier = mb.Verifier(TRAIN)
    with pytest.raises(mb.FormatError, match="damaged"):
        verifier.load_state_dict(verifier.state_dict() | {"members": members})
