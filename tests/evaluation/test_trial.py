"""`trial=` scores the last of several episodes, and a lockbox's result carries its references."""

import pickle

import numpy as np
import pytest

import metabench as mb
from metabench.evaluation.intervals import interquartile_mean, mean
from metabench.runtime.policies import RandomPolicy
from tests.families.lockbox import plain


@pytest.fixture(scope="module")
def small():
    return mb.Lockbox("small")


def shares(result):
    return [point.final_success for point in result.curve]


def test_the_curve_has_each_episode_and_the_last_is_the_score(small):
    tasks = small.test_tasks
    result = mb.evaluate(mb.explorer(tasks), tasks, trial=3)
    played = plain.by_episode(mb.explorer(tasks), tasks, 3)
    assert shares(result) == pytest.approx(played)
    assert (result.trial, result.final_success) == (3, pytest.approx(played[-1]))
    assert result.solved_episodes == pytest.approx(played.sum())
    low, high = result.whole_trial.final_success_interval
    assert low < played.mean() < high
    assert f"{played.sum():.2f} of 3 episodes solved, where the optimum is 1.70" in repr(result)


def test_any_family_has_trials():
    tasks = mb.ML1("bandit", pulls=3).test_tasks
    result = mb.evaluate(RandomPolicy(tasks), tasks, trial=4)
    assert result.to_dict() == mb.evaluate(RandomPolicy(tasks), tasks, None, 3, 1, 1).to_dict()
    assert (result.trial, result.naive_explorer, result.optimum) == (4, None, None)
    assert mb.evaluate(RandomPolicy(tasks), tasks, trial=1).trial == 1
    usual = mb.evaluate(RandomPolicy(tasks), tasks)
    assert (usual.trial, usual.whole_trial, usual.solved_episodes) == (None, None, None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"episodes": 3}, "cannot go with episodes"),
        ({"adaptation_steps": 1}, "cannot go with adaptation_steps"),
        ({"adaptation_episodes": 10}, "cannot go with adaptation_episodes"),
        ({"adapt": lambda policy, rollouts: policy}, "cannot go with adapt:"),
        ({"demonstrations": 1}, "demonstrations are given to a function"),
        ({"trial": 0}, "trial must be a positive integer"),
        ({"trial": 1, "control": True}, "trial is 1"),
        ({"action_repeat": 2}, "each action of lockbox-v1 is a whole move"),
    ],
)
def test_what_contradicts_a_trial_is_refused(small, options, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.evaluate(RandomPolicy(small.test_tasks), small.test_tasks, **{"trial": 3} | options)


def test_a_result_carries_the_floor_both_explorers_and_the_optimum(small, tmp_path):
    tasks = small.test_tasks
    result = mb.evaluate(RandomPolicy(tasks), tasks, trial=2)
    assert result.floor == mb.lockbox.optimal_return(tasks, 1)
    assert result.optimum == mb.lockbox.optimal_return(plain.all_of_small(), 2)
    for name, make in (("explorer", mb.explorer), ("naive_explorer", mb.lockbox.naive_explorer)):
        assert getattr(result, name) == pytest.approx(plain.by_episode(make(tasks), tasks, 2))
    result.save(tmp_path / "result.json")
    for copy in (mb.Result.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(result))):
        assert copy.to_dict() == result.to_dict()


def test_each_reference_appears_only_where_it_is_true(small):
    def carried(tasks, **options):
        result = mb.evaluate(RandomPolicy(tasks), tasks, **options or {"trial": 2})
        names = "floor", "explorer", "naive_explorer", "optimum"
        return sum(getattr(result, name) is not None for name in names)

    tasks = small.validation_tasks[:20]
    assert carried(tasks) == carried(plain.all_of_small()) == 4
    own = plain.box([[0] * 4] * 4 + [[1, 1, 1, 0]])
    without_optimum = [
        carried(small.train_tasks[:20]),
        carried(mb.TaskSet(list(small.train_tasks[:20]))),
        carried(mb.Lockbox("small", shift="depth").test_tasks),
        carried(mb.ML1("lockbox").test_tasks),
        carried(tasks.replace([*tasks, own])),
        carried(tasks.replace(horizon=3)),
        carried(tasks, trial=2, randomize={"action_noise": 0.1}),
        carried(tasks, episodes=2),
    ]
    assert without_optimum == [3] * 8
    assert carried(tasks.replace(goal_visible=True)) == 0
    assert carried(mb.Lockbox("small", physics={"action_noise": mb.Uniform()}).test_tasks) == 0


def test_the_robot_level_has_the_games_references_and_its_explorer_earns_them(small):
    game, robot = small.test_tasks[:12], mb.Lockbox("small", level="robot").test_tasks[:12]
    expected = mb.evaluate(mb.explorer(game), game, trial=3)
    result = mb.evaluate(mb.explorer(robot), robot, trial=3)
    assert shares(result) == shares(expected) == pytest.approx(result.explorer)
    for name in ("floor", "naive_explorer", "optimum"):
        assert getattr(result, name) == getattr(expected, name)
    slow = mb.evaluate(RandomPolicy(robot), robot, trial=3, action_repeat=20)
    assert (slow.floor, slow.optimum) == (result.floor, None)
    assert sum(slow.explorer) < sum(result.explorer)


def test_a_policy_that_is_told_the_wirings_is_a_proven_leak(small):
    tasks = small.test_tasks

    class Peeking(mb.wrappers.Wrapper):
        def apply(self, transition, memory):
            transition.obs = transition.obs.copy()
            transition.obs[:, -20:] = tasks.goals[transition.task_index]

    def policy(obs, rng):
        rows = obs.reshape(-1, obs.shape[-1])
        told = {"wiring": rows[:, -20:].reshape(-1, 5, 4)}
        return tasks.definitions[0].expert(rows, told).reshape(obs.shape[:-1])

    result = mb.evaluate(policy, tasks, trial=2, wrappers=[Peeking()])
    assert (result.ok, [leak["rate"] for leak in result.leaks]) == (False, [1])


def test_under_the_structure_shift_the_structures_are_the_sample(small, tmp_path):
    tasks = mb.Lockbox("small", shift="structure").test_tasks
    result = mb.evaluate(mb.expert(tasks), tasks, trial=1)
    assert len(set(result.structures)) == 15
    assert result.final_success_interval == pytest.approx((0.025 ** (1 / 15), 1))
    assert "with one seed, the intervals cover 15 structures only" in result.caveats
    result.save(tmp_path / "result.json")
    assert mb.Result.load(tmp_path / "result.json").curve == result.curve
    other = mb.evaluate(mb.expert(tasks), tasks, trial=1, seed=1)
    assert mb.aggregate([result, other]).mean == result.curve[-1]
    unshifted = mb.evaluate(mb.expert(small.test_tasks), small.test_tasks, trial=1)
    assert (unshifted.structures, unshifted.final_success_interval[0] > 0.98) == (None, True)


@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
def test_intervals_over_clusters_cover_where_those_over_tasks_do_not(statistic):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        clusters = np.arange(15).repeat(rng.choice([6, 12, 24, 24], 15))
        scores = (rng.random(15) < 0.5)[clusters][None] * 1.0
        given = scores, np.zeros_like(clusters), True
        intervals = statistic(*given, clusters[None])[1], statistic(*given)[1]
        covered.append([low <= 0.5 <= high for low, high in intervals])
    by_cluster, by_task = np.mean(covered, axis=0)
    assert by_cluster > 0.92
    assert by_task < 0.5
