"""A control scores the same policy without what it found out about the task."""

import json
from collections import Counter

import numpy as np
import pytest

import metabench as mb
from metabench.evaluation.options import Options
from metabench.evaluation.trials import Schedule

TASKS = mb.ML1("point-nav", horizon=12, tasks_per_family=10).test_tasks
BUTTONS = mb.ML1("which-button").test_tasks


def still(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def peek(policy, rollouts):
    return mb.expert(rollouts.tasks)


def wander(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2))


class RemembersItsGoal:
    """Written for Meta-World's protocol. It reads the goal only while it adapts."""

    def init(self):
        self.goal = None

    def adapt_action(self, obs):
        self.goal = obs[:, 2:].copy()
        return np.zeros((len(obs), 2)), {}

    def eval_action(self, obs):
        return 10 * (self.goal - obs[:, :2])

    step = adapt = reset = lambda self, *given: None


@pytest.mark.parametrize("meta_batch_size", [None, 1, 3, 16])
def test_a_policy_that_adapted_on_another_task_walks_to_that_tasks_goal(meta_batch_size):
    result = mb.evaluate(
        still, TASKS, peek, hide_tasks=False, control=True, meta_batch_size=meta_batch_size
    )
    assert (result.final_success, result.control.final_success) == (1, 0)
    # Each task's control is the policy of the task before it, and is listed under the scored task.
    swapped = [mb.expert(TASKS[at - 1]) for at in range(len(TASKS))]
    direct = mb.evaluate(swapped, TASKS, adaptation_steps=0)
    np.testing.assert_allclose(result.control_measured.mean_return, direct.measured.mean_return)


@pytest.mark.parametrize("names", [["reach", "push"], ["which-button", "which-bin", "dial-guess"]])
def test_the_other_task_is_of_the_same_family_and_every_trial_gets_one(names):
    tasks = mb.Benchmark.from_families(names, names, tasks_per_family=5).test_tasks
    batches = list(Schedule(tasks, Options(hide_tasks=True, meta_batch_size=1), still))
    assert Counter(b.tasks[0] for b in batches) == Counter(b.other_tasks[0] for b in batches)
    for _, (task,), (other,) in batches:
        assert (other.family, other.id != task.id) == (task.family, True)


def test_a_policy_that_does_not_adapt_scores_as_its_control():
    result = mb.evaluate(still, TASKS, lambda policy, _: policy, hide_tasks=True, control=True)
    np.testing.assert_array_equal(result.control_measured.mean_return[0], result.measured[2][-1])


def test_an_agent_is_scored_on_another_task_than_it_adapted_on():
    tasks = mb.MT1("point-nav", horizon=12, tasks_per_family=10).train_tasks
    result = mb.evaluate(RemembersItsGoal(), tasks, control=True)
    assert (result.final_success, result.control.final_success) == (1, 0)


def test_with_its_memory_wiped_the_explorer_falls_to_the_floor():
    result = mb.evaluate(mb.explorer(BUTTONS), BUTTONS, None, 3, 1, 2, control=True)
    assert (result.final_success, result.control.final_success) == (1, result.floor)
    assert "memory wiped: success 25.0%" in repr(result)


@pytest.mark.parametrize("adapt", [None, lambda policy, _: policy])
def test_a_control_changes_no_other_score(adapt):
    plain, controlled = (
        mb.evaluate(wander, TASKS, adapt, meta_batch_size=4, control=wanted)
        for wanted in (False, True)
    )
    np.testing.assert_array_equal(plain.measured.mean_return, controlled.measured.mean_return)
    assert plain.control is None
    assert "control" not in plain.to_dict()
    assert mb.aggregate([controlled]).control == controlled.control
    assert mb.aggregate([mb.evaluate(wander, TASKS, adapt, seed=1), controlled]).control is None


def test_a_control_is_saved_and_an_edited_one_is_refused(tmp_path):
    result, path = (
        mb.evaluate(still, TASKS, peek, hide_tasks=False, control=True),
        tmp_path / "result.json",
    )
    result.save(path)
    assert mb.Result.load(path).control == result.control
    edits = {
        "control.success disagrees": lambda stored: stored["control"].update(success=0.5),
        "control disagrees": lambda stored: stored.pop("control_measured"),
        "like one row": lambda stored: stored["control_measured"]["success"][0].pop(),
    }
    for message, edit in edits.items():
        edit(stored := json.loads(json.dumps(result.to_dict())))
        path.write_text(json.dumps(stored))
        with pytest.raises(mb.FormatError, match=message):
            mb.Result.load(path)


def test_a_control_that_cannot_be_run_is_refused():
    with pytest.raises(mb.ConfigError, match="adaptation_steps is 0"):
        mb.evaluate(still, TASKS, adaptation_steps=0, control=True)
    with pytest.raises(mb.ConfigError, match="there is one task"):
        mb.evaluate(still, TASKS[:1], peek, control=True)


EPISODES = {"since reset": 0}


class CountsOutside:
    """Moves by the number of its episode, which it keeps where no copy takes it along."""

    def reset(self):
        EPISODES["since reset"] = 0

    def on_episode_start(self, mask):
        EPISODES["since reset"] += 1

    def __call__(self, obs, rng):
        SEEN.append(EPISODES["since reset"])
        return np.zeros((*obs.shape[:-1], 2))


SEEN = []


def test_memory_that_a_copy_would_lose_is_restored_by_adapting_again():
    tasks = mb.ML1("point-nav", horizon=1).test_tasks[:3]
    mb.evaluate(CountsOutside(), tasks, adaptation_episodes=2, episodes=3)
    assert SEEN[-9:] == [1, 2, 3] * 3
