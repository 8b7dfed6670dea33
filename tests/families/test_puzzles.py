"""The eight puzzles keep the six rules, match their design, and work with everything else."""

import ast
import copy
import itertools
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import metabench as mb
from metabench import testing
from metabench.benchmarks.catalog import PUZZLES
from metabench.evaluation.floors import explorer_curve, floor
from metabench.families import puzzles
from metabench.families.puzzles.common import fullest_window
from metabench.tasks.registry import families_with_explorer, find_family

each_puzzle = pytest.mark.parametrize("name", PUZZLES)
_MISSES = np.array([sum(code) for code in itertools.product(range(5), repeat=3)])
CURVES = {
    "which-button": [1 / 4, 2 / 4, 3 / 4, 1],
    "which-drawer": [1 / 3, 2 / 3, 1],
    "which-bin": [1 / 4, 2 / 4, 3 / 4, 1],
    "dial-guess": [0.075, 0.225, 0.525, 1],  # 1, 3, 7 and 15 windows
    "keypad": [(episode >= _MISSES).mean() for episode in range(13)],
    "shuffleboard": [0.15, 1, 1],
    "windy-drop": [0.08, 1, 1],
    "sorting": [1 / 27, 8 / 27, 1],
}


def test_the_suite_has_every_family_with_an_explorer_but_the_lockbox():
    others = set(families_with_explorer()) ^ set(mb.Puzzles().test_tasks.families)
    assert others == {"lockbox-v1", "lockbox-robot-v1"}
    assert mb.load("Puzzles") == mb.Puzzles(seed=0)
    assert mb.Puzzles().name == "Puzzles"


@each_puzzle
@pytest.mark.parametrize(
    "rule",
    [
        testing.check_tasks_look_alike,
        testing.check_successes_exclude,
        testing.check_one_attempt,
        testing.check_solvable,
        testing.check_memory_counts,
    ],
)
@pytest.mark.slow
def test_it_keeps_the_rule(name, rule):
    rule(name)


@each_puzzle
@pytest.mark.slow
def test_the_explorer_follows_the_designs_curve(name):
    testing.check_discoverable(name, curve=CURVES[name])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("which-button", {"choices": choices}) for choices in (2, 3, 5, 8)),
        ("keypad", {"keys": 2, "length": 1}),
        ("keypad", {"keys": 2, "length": 4}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_options_keep_all_rules(name, options):
    assert set(testing.check_puzzle(name, **options).values()) == {"passed"}


@pytest.mark.parametrize("length", [6, 8])
def test_the_largest_keypads_are_solved_and_have_distinct_goals(length):
    tasks = mb.ML1("keypad", keys=10, length=length).test_tasks
    farthest = mb.Task(
        "keypad",
        {f"press{i + 1}": 9 * (i % 2) for i in range(length)},
        {"keys": 10, "length": length},
    )
    tasks = mb.TaskSet([*tasks[:15], farthest])
    assert len(np.unique(tasks.goals, axis=0)) == 16
    with mb.Sampler(tasks, 16, 1) as sampler:
        assert sampler.collect(mb.expert(tasks), tasks).env_info["success"][..., -2].all()


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("which-button", 1 / 4, 1 / 4),
        ("which-drawer", 1 / 3, 1 / 3),
        ("which-bin", 1 / 4, 1 / 4),
        ("dial-guess", 0.075, 0.095),
        ("keypad", 1 / 125, 1 / 125),
        ("shuffleboard", 0.15, 0.2),
        ("windy-drop", 0.15, 0.2),
        ("sorting", 1 / 27, 1 / 27),
    ],
)
def test_the_floor_of_the_whole_space(name, low, high):
    tasks = mb.MT1(name, tasks_per_family=3000).train_tasks.replace(goal_visible=False)
    assert low <= floor(tasks) <= high


def test_the_fullest_window_is_the_best_of_all_places():
    points = np.random.default_rng(0).random((40, 2))
    corners = itertools.product(*points.T)
    best = max(
        ((points >= low) & (points <= np.add(low, 0.3))).all(axis=1).mean() for low in corners
    )
    assert fullest_window(points, 0.3) == pytest.approx(best)


def test_hidden_physics_leaves_no_floor():
    tasks = mb.ML1("which-bin", physics={"mass": mb.Uniform(0.5, 2)}).test_tasks
    assert floor(tasks) is None
    assert floor(mb.ML1("reach").test_tasks) is None


def test_they_are_written_with_the_public_names_alone():
    public = {"metabench.tabletop", "metabench.families.puzzles.common"}
    for path in Path(puzzles.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("metabench"):
                names = [alias.name for alias in node.names]
                assert node.module in public or all(hasattr(mb, name) for name in names), path


@each_puzzle
def test_shaping_is_the_same_for_tasks_that_look_the_same(name):
    tasks = mb.ML1(name).train_tasks[:12]
    first = mb.expert(tasks[0])
    with mb.Sampler(tasks, len(tasks), 1) as sampler:
        rollouts = sampler.collect(first, tasks)
    seen, rewards = rollouts.next_obs[:, 0], rollouts.rewards[:, 0]
    alike = (seen[:, None] == seen).all(axis=-1)
    assert (rewards[:, None] == rewards)[alike].all()
    assert np.array_equal(rewards == 10, rollouts.env_info["success"][:, 0])
    assert 0 <= rewards.min() <= rewards[rewards < 10].max() < 5


def test_the_time_left_falls_from_one_to_zero():
    env = mb.make(mb.ML1("which-button", horizon=20).train_tasks)
    part = env.observation_parts["time_left"]
    for _ in range(2):
        left = [env.reset()[0][part], *(env.step(np.zeros(4))[0][part] for _ in range(20))]
        np.testing.assert_allclose(np.ravel(left), np.linspace(1, 0, 21), atol=1e-7)


@each_puzzle
def test_a_copy_made_after_the_commit_continues_exactly(name):
    tasks = mb.ML1(name).train_tasks
    env, policy = mb.make(tasks), mb.expert(tasks[-1])
    obs, _ = env.reset()
    while not obs[env.observation_parts["committed"]]:
        obs = env.step(policy(obs))[0]
    clones = [env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    for action in np.random.default_rng(0).uniform(-1, 1, (3, 4)):
        first, *others = (clone.step(action) for clone in clones)
        assert all(data_equivalence(first, other, exact=True) for other in others)


def test_nothing_of_an_attempt_outlasts_its_episode_or_reaches_another_family():
    tasks = mb.Puzzles().train_tasks
    batch = [tasks[family][-1] for family in tasks.families]
    with mb.Sampler(tasks, 8, 4, threads=2) as sampler:
        sampler.collect(mb.expert(batch[::-1]), batch[::-1])
        together = sampler.collect(mb.expert(batch), batch, episodes=2)
        assert sampler.report().ok
    assert together.env_info["success"][..., -1].all()
    for row, task in enumerate(batch):
        with mb.Sampler(tasks, 1, 1) as sampler:
            alone = sampler.collect(mb.expert([task]), [task])
        assert (together.obs[row] == alone.obs[0]).all()


def test_the_explorer_serves_both_policy_forms_and_forgets_at_reset():
    tasks = mb.ML1("which-drawer").test_tasks
    with mb.Sampler(tasks, 3, 2, workers=1, wrappers=["sparse_reward"]) as sampler:
        one = mb.explorer("which-drawer")
        runs = [sampler.collect(p, tasks, episodes=3) for p in (one, one, [one] * 3)]
    assert all(np.array_equal(run.obs, runs[0].obs) for run in runs)
    solved = runs[0].rewards[..., -1].reshape(3, 2, 3)
    assert solved.mean(axis=(0, 1)) == pytest.approx([1 / 3, 2 / 3, 1])


def test_the_explorer_takes_no_hint_from_a_goal_that_is_shown():
    assert explorer_curve(mb.MT1("which-button").train_tasks, 4).tolist() == [0.25, 0.5, 0.75, 1]


def test_the_explorer_adapts_in_a_gymnasium_environment():
    env, explorer = (
        gymnasium.make("metabench/ML1-test", family="which-bin"),
        mb.explorer("which-bin"),
    )
    env.set_task(env.tasks[2])
    solved = []
    for _ in range(4):
        obs, truncated = env.reset()[0], False
        while not truncated:
            obs, _, _, truncated, info = env.step(explorer(obs))
        solved.append(info["success"])
    assert solved == [False, False, True, True]
    assert gymnasium.make("metabench/Puzzles-test").tasks == mb.Puzzles().test_tasks


def test_a_result_on_puzzles_keeps_their_floor_and_explorer(tmp_path):
    tasks, protocol = (
        mb.ML1("which-button").test_tasks,
        {"adaptation_episodes": 1, "episodes": 2, "restore_memory": False},
    )
    result = mb.evaluate(mb.explorer(tasks), tasks, adaptation_steps=2, **protocol)
    assert (result.floor, result.explorer) == (0.25, (0.25, 0.5, 0.875))
    assert result.explorer == tuple(point.final_success for point in result.curve)
    result.save(tmp_path / "result.json")
    for opened in (mb.Result.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(result))):
        assert (opened.floor, opened.explorer) == (result.floor, result.explorer)
    twin = mb.MT1("which-button").train_tasks
    assert mb.evaluate(mb.explorer(twin), twin, adaptation_steps=0).floor is None


def test_the_suites_floor_is_the_mean_over_its_tasks():
    tasks = mb.Puzzles().test_tasks["which-button"] + mb.Puzzles().test_tasks["which-drawer"]
    result = mb.evaluate(lambda obs, rng: np.zeros((*obs.shape[:-1], 4)), tasks, adaptation_steps=0)
    assert result.floor == pytest.approx(2 / 7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: mb.ML1("which-button", choices=1),
            "choices must be an integer from 2 to 8, got 1",
        ),
        (lambda: mb.ML1("which-button", choices=2.5), "from 2 to 8"),
        (lambda: mb.ML1("keypad", keys=11), "keys must be an integer from 2 to 10"),
        (lambda: mb.ML1("keypad", length=9), "length must be an integer from 1 to 8"),
        (lambda: mb.ML1("keypad", length=6, horizon=30), "needs a horizon of 60 or more"),
        (lambda: mb.Puzzles(horizon=10), "does not fit in horizon=10"),
        (lambda: mb.Puzzles(source="metaworld"), "Meta-World has no puzzles"),
        (lambda: mb.explorer("reach"), "reach-v1 has no explorer.*dial-guess, keypad"),
        (lambda: mb.explorer("keypad")(np.zeros(39)), "needs its unnormalised state observations"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(mb.ConfigError, match=message):
        make()


def test_an_explorer_that_is_given_other_slots_asks_for_a_reset():
    explorer, size = mb.explorer("sorting"), find_family("sorting").layout.size
    explorer(np.zeros((2, size)))
    with pytest.raises(mb.ConfigError, match="remembers 2 slots"):
        explorer(np.zeros((3, size)))
