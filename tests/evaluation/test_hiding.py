"""By default, every way from the rollouts to the tasks is closed."""

import collections
import pickle

import numpy as np
import pytest
from scipy import stats

import metabench as mb
from metabench.runtime.policies import ZeroPolicy

TASKS = mb.ML1("point-nav", horizon=12).test_tasks


def still(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def given_to_adapt(tasks=TASKS, policy=still, **options):
    given = []
    mb.evaluate(policy, tasks, lambda p, r: given.append(r) or p, 1, 2, 1, **options)
    return given[0]


@pytest.mark.parametrize(
    "cheat",
    [
        lambda rollouts: mb.expert(rollouts.tasks),
        lambda rollouts: [mb.expert(task) for task in rollouts.tasks],
        lambda rollouts: rollouts.tasks[0].goal,
        lambda rollouts: rollouts[3].tasks[0].id,
        lambda rollouts: rollouts.env_info["goal"],
        lambda rollouts: [part.env_info["task_index"] for part in rollouts[1:]],
        lambda rollouts: rollouts.save("rollouts.npz"),
    ],
)
def test_a_cheating_adapt_is_told_what_is_hidden(cheat):
    with pytest.raises(mb.ConfigError, match=r"is hidden from adapt.*hide_tasks=False"):
        mb.evaluate(still, TASKS, lambda policy, rollouts: cheat(rollouts))


@pytest.mark.parametrize("workers", [0, 1])
def test_nothing_that_adapt_can_reach_holds_a_task(workers):
    tasks = mb.ML1("reach", horizon=4).test_tasks[:2] + mb.ML1("push", horizon=4).test_tasks[:2]
    options = {"randomize": {"action_noise": 0.0123}, "workers": workers}
    secrets = [b"reach", b"push", "push".encode("utf-32-le"), np.float64(0.0123).tobytes()]
    secrets += [np.int64(task.id).tobytes() for task in tasks]
    for hide_tasks in (False, True):
        rollouts = given_to_adapt(tasks, ZeroPolicy(tasks), hide_tasks=hide_tasks, **options)
        content = pickle.dumps(rollouts) + rollouts._repr_html_().encode()
        assert [secret in content for secret in secrets] == [not hide_tasks] * len(secrets)
    assert set(rollouts.env_info) == {"success", "step", "diverged"}
    arrays = [*vars(rollouts).values(), *rollouts.env_info.values()]
    assert all(array.base is None for array in arrays if isinstance(array, np.ndarray))
    assert (len(rollouts), len(list(rollouts)), len(rollouts[1:3])) == (4, 4, 2)
    assert rollouts[0].final_success.shape == (2,)
    assert not hasattr(rollouts.tasks[0], "goal")


def test_a_row_stands_for_no_known_task():
    def by_position(policy, rollouts):
        return mb.expert(TASKS)

    assert mb.evaluate(still, TASKS, by_position, hide_tasks=False).success == 1
    assert mb.evaluate(still, TASKS, by_position).success < 0.2
    first, again, other = (given_to_adapt(seed=s).returns for s in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).mean() > 0.8


@pytest.mark.parametrize("meta_batch_size", [None, 7, 64])
def test_every_task_keeps_its_own_score(meta_batch_size):
    result = mb.evaluate(
        still, TASKS, lambda p, r: p, hide_tasks=True, meta_batch_size=meta_batch_size
    )
    assert result.measured.mean_return[-1] == pytest.approx(-12 * np.hypot(*TASKS.goals.T))
    assert (result.protocol["hide_tasks"], result.report["ok"]) == (True, True)


def test_a_policy_for_each_task_cannot_be_hidden():
    with pytest.raises(mb.ConfigError, match="start from one policy"):
        mb.evaluate([still] * 50, TASKS, hide_tasks=True)


def test_the_order_is_a_uniform_shuffle_that_differs_between_sets():
    def order(tasks, seed):
        distances = -given_to_adapt(tasks, seed=seed).rewards[:, 0, 0]
        return tuple(abs(distances[:, None] - np.hypot(*tasks.goals.T)).argmin(axis=1))

    counts = collections.Counter(order(TASKS[:3].replace(horizon=1), seed) for seed in range(120))
    assert len(counts) == 6
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
    assert order(TASKS, 0) != order(mb.ML1("point-nav", seed=1, horizon=12).test_tasks, 0)


@pytest.mark.parametrize("meta_batch_size", [None, 7])
@pytest.mark.parametrize("form", ["expert", "list"])
def test_experts_and_lists_stay_matched_to_their_tasks_and_the_result_says_so(
    form, meta_batch_size
):
    policy = mb.expert(TASKS) if form == "expert" else [mb.expert(task) for task in TASKS]
    result = mb.evaluate(policy, TASKS, meta_batch_size=meta_batch_size)
    assert (result.final_success, result.protocol["hide_tasks"]) == (1, False)
    assert "the policy could see the tasks" in result.caveats


@pytest.mark.parametrize("tasks", [TASKS, mb.ML1("which-drawer").test_tasks])
def test_an_expert_inside_a_policy_stays_matched_too(tasks):
    expert = mb.expert(tasks)
    result = mb.evaluate(lambda obs, rng: expert(obs), tasks, adaptation_steps=0, episodes=1)
    assert (result.final_success, result.ok) == (1, True)
    assert "the policy could see the tasks" in result.caveats


def test_one_tasks_expert_is_a_blind_guess_on_the_others():
    result = mb.evaluate(mb.expert(TASKS[0]), TASKS, adaptation_steps=0)
    assert (result.protocol["hide_tasks"], result.by_task[TASKS[0].id]["success"]) == (True, 1)


def test_a_policy_that_holds_an_expert_for_each_task_stays_matched():
    experts = [mb.expert(task) for task in TASKS]

    def policy(obs, rng):
        return np.stack([expert(own) for expert, own in zip(experts, obs, strict=True)])

    result = mb.evaluate(policy, TASKS, adaptation_steps=0, episodes=1)
    assert (result.final_success, result.caveats[0]) == (1, "the policy could see the tasks")
