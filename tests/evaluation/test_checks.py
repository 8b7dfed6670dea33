"""`check_family`, on families whose scores can be worked out by hand."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.evaluation.checks import Score, check_family, pick_tasks


class Guess(mb.Family):
    """Each step pays 1 for an action within 0.1 of the goal."""

    horizon = 10
    task_space = {"goal": mb.Uniform(0.2, 1.0)}
    action_space = spaces.Box(-1.0, 1.0, (1,))
    observation_space = spaces.Box(-1.0, 1.0, (1,))

    def start(self, task, draws):
        count = len(task["goal"])
        return {
            "sum": np.zeros(count),
            "time": np.zeros(count),
            "varied": np.full(count, bool(draws)),
        }

    def step(self, state, actions, draws):
        state["time"] += 1
        state["sum"] += actions[:, 0]
        hit = np.abs(actions[:, 0] - state["goal"]) < 0.1
        return mb.Outcome(hit.astype(float), hit)

    def observe(self, state):
        return np.zeros((len(state["sum"]), 1))


class Solved(Guess):
    def expert(self, obs, task):
        return task["goal"][:, None]


def checked(cls, **settings):
    mb.register("subject")(cls)
    return check_family("subject", **settings)


def test_scores_are_those_that_arithmetic_gives():
    result = checked(Solved)
    chosen, _, mean_task = pick_tasks("subject", 200)
    near_mean = np.mean([abs(task.goal - mean_task.goal) < 0.1 for task in chosen])
    assert (result.tasks, result.episodes, result.expert_ahead) == (200, 200, 1.0)
    assert result.expert == result.expert_random_init == Score(1.0, 1.0, 10.0)
    assert result.zero == Score(0.0, 0.0, 0.0)
    assert result.goal_blind == Score(near_mean, near_mean, pytest.approx(10 * near_mean))
    assert result.random.success == pytest.approx(1 - 0.9**10, abs=0.1)
    assert result.random.final_success == pytest.approx(0.1, abs=0.06)
    assert result.ok
    assert [remark.split(" succeeds")[0] for remark in result.remarks] == ["the random policy"]
    assert result == check_family("subject"), "a check is repeatable"
    assert json.loads(json.dumps(result.to_dict()))["expert"]["mean_return"] == 10


def test_tasks_are_test_tasks_of_several_seeds_and_the_mean_is_of_training_tasks():
    benchmarks = [mb.ML1("reach", seed) for seed in range(4)]
    chosen, _, mean_task = pick_tasks("reach", 4)
    assert chosen == [benchmark.test_tasks[0] for benchmark in benchmarks]
    goals = np.concatenate([benchmark.train_tasks.goals for benchmark in benchmarks])
    np.testing.assert_allclose(mean_task.goal, goals.mean(axis=0))
    assert len(set(pick_tasks("reach", 333)[0])) == 333


def test_a_small_task_space_is_gone_through_repeatedly():
    class Two(Solved):
        task_space = {"goal": mb.Choice([-0.5, 0.5])}

    result = checked(Two, tasks=10)
    assert (result.tasks, result.episodes, result.goal_blind.success) == (2, 10, 0.0)


def test_what_a_family_lacks_is_none_and_never_zero():
    class Plain(Guess):
        has_success = False

    result = checked(Plain, tasks=20)
    assert result.expert is result.goal_blind is result.expert_ahead is None
    assert result.random.success is result.random.final_success is None
    assert result.random.mean_return > 0
    assert (result.has_expert, result.has_success, result.remarks) == (False, False, ())


def test_an_adapted_environment_without_an_expert_is_checked():
    name = mb.from_gymnasium(
        "swing",
        lambda: gymnasium.make("Pendulum-v1"),
        {"g": mb.Uniform(8, 12)},
        lambda env, task: setattr(env.unwrapped, "g", task["g"]),
    )
    result = check_family(name, tasks=2)
    assert (result.has_expert, result.ok) == (False, True)
    assert result.zero.mean_return < 0


def test_a_family_that_refuses_random_init_is_checked_without_it():
    class Rigid(Solved):
        has_random_init = False

    result = checked(Rigid, tasks=4)
    assert (result.has_random_init, result.expert_random_init, result.ok) == (False, None, True)
    assert result.expert.success == 1.0


def test_an_episode_that_ends_early_is_scored_up_to_its_end():
    class Sudden(Solved):
        def step(self, state, actions, draws):
            outcome = super().step(state, actions, draws)
            return outcome._replace(terminated=state["time"] == np.where(state["goal"] < 0.6, 2, 9))

    result = checked(Sudden, tasks=20)
    lengths = [2 if task.goal < 0.6 else 9 for task in pick_tasks("subject", 20)[0]]
    assert result.expert == Score(1.0, 1.0, np.mean(lengths))


def test_weaknesses_get_remarks_without_being_faults():
    class Fleeting(Solved):
        def step(self, state, actions, draws):
            super().step(state, actions, draws)
            return mb.Outcome(1.0, (state["time"] == 3) & ~state["varied"])

    result = checked(Fleeting, tasks=8)
    assert result.ok
    assert result.remarks == (
        "the expert ends only 0.0% of the episodes solved",
        "the expert under random_init succeeds in 0.0% of the episodes",
        "doing nothing succeeds in 100.0% of the episodes",
        "the random policy succeeds in 100.0% of the episodes",
        "the expert's return is above both baselines' in only 0.0% of the episodes",
    )


def test_only_full_force_finds_a_bound_that_random_actions_never_reach():
    class Leaky(Solved):
        def observe(self, state):
            return state["sum"][:, None] / 70

    (fault,) = checked(Leaky, tasks=20).faults
    assert fault.startswith("under full-force actions, an observation left the observation space")


@pytest.mark.parametrize(("from_step", "faults"), [(500, 2), (501, 0), (5, 7)])
def test_divergence_is_a_fault_and_the_abuse_outlasts_the_horizon(from_step, faults):
    class Unstable(Solved):
        def observe(self, state):
            return np.where(state["time"] >= from_step, np.nan, 0.0)[:, None]

    result = checked(Unstable, tasks=4)
    assert len(result.faults) == faults
    assert all("diverged" in fault for fault in result.faults)
    assert (result.expert is None) == (from_step < Guess.horizon)


def test_options_reach_the_family_and_discrete_actions_work():
    result = check_family("bandit", options={"arms": 10, "pulls": 20})
    assert result.options == {"arms": 10, "pulls": 20}
    assert result.expert.mean_return == pytest.approx(20 * 10 / 11, abs=0.5)
    assert result.ok


def test_the_goal_blind_expert_tells_a_hidden_goal_from_a_visible_handle():
    reach, drawer = (check_family(name, tasks=8, threads=1) for name in ("reach", "drawer-open"))
    assert reach.expert.final_success == drawer.goal_blind.final_success == 1.0
    assert reach.goal_blind.final_success < 0.5


@pytest.mark.parametrize("tasks", [0, 2.5, 10**9])
def test_a_bad_count_is_refused(tasks):
    with pytest.raises(mb.ConfigError, match="tasks"):
        check_family("reach", tasks=tasks)


def test_a_benchmark_is_checked_on_its_own_tasks():
    train, test = ([mb.Task("point-nav", {"goal": (x, 0.3)})] for x in (0.3, 0.305))
    narrow = mb.Benchmark.from_tasks(train, test)
    assert check_family("point-nav", tasks=4, within=narrow).goal_blind.final_success == 1
    assert check_family("point-nav", tasks=4).goal_blind.final_success == 0
