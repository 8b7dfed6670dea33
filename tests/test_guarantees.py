"""The eight guarantees of docs/concepts.md, each as a property."""

import copy
import pickle

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import metabench as mb
from metabench import testing
from metabench.families.classic.point import PointNav
from metabench.runtime.policies import RandomPolicy
from metabench.tasks.registry import family_names
from tests.families.horizons import short
from tests.wrappers.own import Clip, EndAtRandom, Everything

NAMES = st.sampled_from(family_names())
SEEDS = st.integers(0, 2**70)
REPEATS = st.sampled_from([1, 2, 3, 8])
COPIERS = st.sampled_from(
    [
        copy.deepcopy,
        lambda value: pickle.loads(pickle.dumps(value)),
        lambda value: pickle.loads(cloudpickle.dumps(value)),
    ]
)
NOISE = {"action_noise": mb.Uniform(0, 0.5)}
PHYSICS = {"mass": mb.LogUniform(0.2, 5), "friction": mb.Uniform(0.5, 1.3)}
ANY_PHYSICS = st.sampled_from([{}, NOISE])
TASK_SETS = st.one_of(
    testing.task_sets("push", "door-open", horizon=8, physics=PHYSICS),
    testing.task_sets("cheetah-vel", horizon=8, physics=PHYSICS),
    testing.task_sets("reach", "push", "pick-place", horizon=8),
    testing.task_sets("point-nav", horizon=8),
    testing.task_sets("bandit", horizon=8),
)


def same(a, b):
    return data_equivalence(a, b, exact=True)


def actions_for(env, seed, count):
    env.action_space.seed(seed)
    return [env.action_space.sample() for _ in range(count)]


@given(NAMES, SEEDS, st.integers(0, 2**32 - 1), ANY_PHYSICS)
def test_1_same_name_and_seed_give_the_same_tasks(name, seed, global_seed, physics):
    first = mb.ML1(name, seed=seed, physics=physics)
    np.random.seed(global_seed)  # noqa: NPY002
    varied = first.train_tasks[0].definition.has_random_init
    second = mb.ML1(name, seed=seed, random_init=varied, horizon=short(name, 3), physics=physics)
    assert list(first.train_tasks) == list(second.train_tasks)
    assert list(first.test_tasks) == list(second.test_tasks)
    for value in first.train_tasks[0].params.values():
        assert np.array_equal(np.round(value, 6), value)


@given(st.sampled_from(["pick-place", "point-nav", "bandit"]), SEEDS, st.integers(1, 49))
def test_1_a_draw_depends_on_its_index_and_not_on_the_count_or_the_next_seed(name, seed, count):
    whole, fewer = mb.ML1(name, seed), mb.ML1(name, seed, tasks_per_family=count)
    assert list(fewer.train_tasks) == list(whole.train_tasks[:count])
    assert list(fewer.test_tasks) == list(whole.test_tasks[:count])
    assert set(whole.test_tasks).isdisjoint(mb.ML1(name, seed + 1).train_tasks)


def test_1_tasks_with_physics_are_those_of_every_release():
    assert mb.ML1("push", physics=PHYSICS).fingerprint == "a61c55479070c87f"


@given(NAMES, SEEDS, ANY_PHYSICS)
def test_2_train_and_test_share_no_task_unless_the_benchmark_says_so(name, seed, physics):
    benchmark = mb.ML1(name, seed=seed, physics=physics)
    train, test = set(benchmark.train_tasks), set(benchmark.test_tasks)
    if any("share" in note for note in benchmark.notes) and not physics:
        assert train == test
        assert f"share all {len(train)} tasks" in benchmark.notes[0]
    else:
        assert len(train | test) == 100


@given(st.integers(10, 14), SEEDS)
def test_2_duplicates_are_redrawn_in_a_space_that_barely_fits(size, seed):
    @mb.register("few-goals")
    class FewGoals(PointNav):
        task_space = {"goal": mb.Choice([(i / 100, 0.3) for i in range(size)])}

    benchmark = mb.ML1("few-goals", seed=seed, tasks_per_family=5)
    assert len(set(benchmark.train_tasks) | set(benchmark.test_tasks)) == 10


@given(NAMES, SEEDS, COPIERS, ANY_PHYSICS)
def test_3_copies_and_manifests_keep_the_tasks(tmp_path_factory, name, seed, copier, physics):
    benchmark = mb.ML1(name, seed=seed, tasks_per_family=3, physics=physics)
    path = tmp_path_factory.mktemp("manifest") / "benchmark.json"
    benchmark.save(path)
    for twin in (copier(benchmark), mb.load(path)):
        assert twin.fingerprint == benchmark.fingerprint
        assert list(twin.train_tasks) == list(benchmark.train_tasks)
        assert list(twin.test_tasks) == list(benchmark.test_tasks)
        assert set(twin.train_tasks.other_ids) == {task.id for task in benchmark.test_tasks}


@given(TASK_SETS, SEEDS, st.integers(0, 15), COPIERS, REPEATS)
def test_3_an_environment_copied_in_mid_episode_continues_bit_for_bit(
    tasks, seed, steps, copier, repeat
):
    noise = {"observation_noise": 0.01}
    envs = mb.make_vec(tasks, 3, randomize=noise, wrappers=["rl2"], action_repeat=repeat)
    envs.reset(seed=seed)
    actions = actions_for(envs, seed, steps + 12)
    for action in actions[:steps]:
        envs.step(action)
    twin = copier(envs)
    for action in actions[steps:]:
        assert same(envs.step(action), twin.step(action))


@given(TASK_SETS, st.lists(st.none() | SEEDS, min_size=2, max_size=4), REPEATS)
def test_4_reset_never_changes_a_task_that_was_set(tasks, seeds, repeat):
    env, task = mb.make(tasks, action_repeat=repeat), tasks[-1]
    env.set_task(task)
    starts = [env.reset(seed=seed) for seed in seeds]
    for _, info in starts:
        assert (env.task, info["task_id"]) == (task, task.id)
        assert np.array_equal(info["goal"], task.goal)
    if not tasks.random_init:
        assert all(same(start, starts[0]) for start in starts)


@given(st.lists(st.booleans(), min_size=3, max_size=3), st.integers(0, 49), SEEDS, COPIERS)
def test_4_an_ids_slots_draw_tasks_only_until_one_is_set(mask, index, seed, copier):
    envs, mask = gymnasium.make_vec("metabench/ML1-point-nav-train", 3, horizon=1), np.array(mask)
    envs.reset(seed=0)
    envs.reset(options={"task": index, "reset_mask": mask})
    envs = copier(envs)
    infos = [envs.reset(seed=seed)[1], *(envs.step(np.zeros((3, 2)))[4] for _ in range(20))]
    ran = np.array([info["task_index"] for info in infos])
    assert (ran[:, mask] == index).all()
    assert all(len(set(slot)) > 1 for slot in ran[:, ~mask].T)


@settings(max_examples=5)
@given(testing.tasks("pick-place"), SEEDS)
def test_4_random_init_covers_the_start_regions_and_keeps_the_goal(task, seed):
    obs, info = mb.make_vec(mb.TaskSet([task], random_init=True), 300).reset(seed=seed)
    assert (info["goal"] == task.goal).all()
    assert len(set(info["start_id"])) == 300
    assert obs[:, 4:6].min(axis=0) == pytest.approx([-0.1, 0.6], abs=0.01)
    assert obs[:, 4:6].max(axis=0) == pytest.approx([0.1, 0.7], abs=0.01)
    assert np.ptp(obs[:, :3], axis=0) == pytest.approx([0.1, 0.1, 0.06], abs=0.01)


@given(SEEDS, st.integers(0, 49), testing.tasks("point-nav") | testing.tasks("reach"))
def test_5_a_foreign_task_is_refused_and_changes_nothing(seed, index, stranger):
    benchmark = mb.ML1("point-nav", seed=seed)
    tasks = benchmark.train_tasks
    envs = mb.make_vec(tasks, 2)
    with mb.Sampler(tasks, 2, 1) as sampler:
        for offer in (
            mb.make(tasks).set_task,
            lambda task: envs.set_task([tasks[9], task]),
            lambda task: envs.reset(options={"task": task}),
            lambda task: sampler.collect(RandomPolicy(tasks), [tasks[9], task]),
            lambda task: sampler.collect(RandomPolicy(tasks), [task]),
        ):
            with pytest.raises(mb.ForeignTaskError, match="a test task"):
                offer(benchmark.test_tasks[index])
            with pytest.raises(mb.ForeignTaskError):
                offer(stranger)
    assert envs.task == (tasks[0], tasks[1])


@given(testing.tasks("push", physics=PHYSICS))
def test_5_a_task_with_other_physics_is_foreign(task):
    env, params = mb.make(mb.TaskSet([task])), task.params
    for other in (
        {**params, "mass": 2 * params["mass"]},
        {k: params[k] for k in ("goal", "object")},
    ):
        with pytest.raises(mb.ForeignTaskError):
            env.set_task(mb.Task("push", other))


@given(testing.tasks("cheetah-vel", physics=PHYSICS), st.floats(1.01, 2))
def test_6_info_reports_the_live_models_physics(task, factor):
    env = mb.make(mb.TaskSet([task]))
    env.reset()
    env._loop.slots.simulators[0].physics.scaled["body_mass"] *= factor
    info = env.step(np.zeros(6))[4]
    assert info["goal"] == pytest.approx(task.goal * [1, 1, factor], abs=1e-6)
    assert info["parameters"] == {"friction": info["goal"][1], "mass": info["goal"][2]}


@given(testing.tasks("pick-place"), st.floats(0.01, 0.1))
def test_6_info_reports_the_simulators_goal_and_the_slots_task(task, shift):
    other = mb.ML1("pick-place").train_tasks[0]
    env = mb.make(mb.TaskSet([task, other]))
    env.reset()
    scene = env._loop.slots.simulators[0].batch_of[0]
    scene.physics.bind("mocap_pos")[0, 0, 0] += shift
    env._loop.task_indices[0] = 1  # The parent's belief changes, but the slot is not told.
    info = env.step(np.zeros(4))[4]
    assert np.array_equal(info["goal"], task.goal + np.array([shift, 0, 0]))
    assert info["task_id"] == task.id


@settings(max_examples=6)
@given(TASK_SETS, SEEDS, st.integers(1, 3), st.booleans())
def test_7_parallelism_never_changes_results(tasks, seed, workers, one_policy):
    def noisy(obs, rng):
        actions = RandomPolicy(tasks)(obs, rng)
        return actions, {"echo": obs[..., 0]}

    def run(**parallelism):
        with mb.Sampler(
            tasks,
            meta_batch_size=5,
            envs_per_task=7,
            seed=seed,
            wrappers=["normalize_reward", "rl2", "normalize_observation"],
            randomize={"action_noise": mb.Uniform(0, 0.3)},
            **parallelism,
        ) as sampler:
            policy = noisy if one_policy else [noisy] * 5
            return [vars(sampler.collect(policy, episodes=2)) for _ in range(2)]

    expected = run(threads=1)
    assert same(run(threads=2), expected)
    assert same(run(workers=workers), expected)


@settings(max_examples=6)
@given(TASK_SETS, SEEDS, st.integers(2, 3), st.booleans(), st.integers(1, 4), REPEATS)
def test_6_and_7_hold_for_held_actions_and_fewer_tasks(
    tasks, seed, workers, one_policy, count, repeat
):
    batch, blind = tasks.sample(count, seed), RandomPolicy(tasks)

    def run(meta_batch_size, **parallelism):
        with mb.Sampler(
            tasks,
            meta_batch_size,
            envs_per_task=3,
            seed=seed,
            wrappers=["normalize_reward", "rl2"],
            randomize={"observation_noise": mb.Uniform(0, 0.3)},
            action_repeat=repeat,
            **parallelism,
        ) as sampler:
            policy = blind if one_policy else [blind] * count
            return [vars(sampler.collect(policy, batch, episodes=2)) for _ in range(2)]

    expected = run(count, threads=1)
    assert same(run(5, threads=2), expected)
    assert same(run(5, workers=workers), expected)
    info = expected[1]["env_info"]
    for task, ids, goals in zip(batch, info["task_id"], info["goal"], strict=True):
        assert (ids == task.id).all()
        assert np.allclose(goals, task.goal, rtol=0, atol=1e-6)


@given(st.sampled_from(["point-nav", "point-nav-v1"]), st.integers(1, 99), SEEDS)
def test_8_a_revision_stands_beside_a_released_family_and_never_replaces_it(name, minor, seed):
    released = mb.ML1("point-nav", seed=seed)

    class Revised(PointNav):
        tolerance = 0.02

    with pytest.raises(mb.ConfigError, match="taken"):
        mb.register(name)(Revised)
    mb.register(f"point-nav-v1.{minor}")(Revised)
    assert mb.ML1(name, seed=seed) == released
    task = released.train_tasks[0]
    assert mb.Task(f"point-nav-v1.{minor}", task.params).id != task.id


OWN_WRAPPERS = [EndAtRandom, {"tests.wrappers.own:Clip": {"limit": 0.5}}, Everything, "rl2"]


@settings(max_examples=10)
@given(TASK_SETS, SEEDS, st.integers(0, 15), COPIERS)
def test_3_a_copy_keeps_what_a_users_wrapper_remembers_and_learned(tasks, seed, steps, copier):
    envs = mb.make_vec(tasks, 3, wrappers=OWN_WRAPPERS)
    envs.reset(seed=seed)
    actions = actions_for(envs, seed, steps + 12)
    for action in actions[:steps]:
        envs.step(action)
    twin = copier(envs)
    for action in actions[steps:]:
        assert same(envs.step(action), twin.step(action))


@settings(max_examples=10)
@given(TASK_SETS, SEEDS)
def test_4_and_6_a_users_wrapper_changes_neither_tasks_nor_info(tasks, seed):
    plain, wrapped = (mb.make_vec(tasks, 3, wrappers=w) for w in ([], [Clip(0.1), Everything()]))
    assert same(wrapped.reset(seed=seed)[1], plain.reset(seed=seed)[1])
    for action in actions_for(plain, seed, 20):
        assert same(wrapped.step(action)[2:], plain.step(action)[2:])
    assert wrapped.task == plain.task


@settings(max_examples=4)
@given(TASK_SETS, SEEDS, st.integers(1, 3), st.booleans())
def test_7_parallelism_never_changes_a_users_wrappers_results(tasks, seed, workers, one_policy):
    policy = RandomPolicy(tasks) if one_policy else [RandomPolicy(tasks)] * 5

    def run(**parallelism):
        with mb.Sampler(tasks, 5, 3, seed=seed, wrappers=OWN_WRAPPERS, **parallelism) as sampler:
            collects = [vars(sampler.collect(policy, episodes=2)) for _ in range(2)]
            assert sampler.report().ok
            return collects, sampler.state_dict()["wrappers"]

    assert same(run(workers=workers), run(threads=1))


class EnvironmentLife(RuleBasedStateMachine):
    """One environment is copied again and again, another never is, and a model knows the rest."""

    @initialize(tasks=TASK_SETS, seed=SEEDS, repeat=REPEATS)
    def begin(self, tasks, seed, repeat):
        self.tasks, self.task = tasks, tasks[0]
        self.copied, self.original = (mb.make(tasks, action_repeat=repeat) for _ in range(2))
        self.repeat = repeat
        self.verifier = mb.Verifier(tasks)
        self.reset(seed)

    @rule(index=st.integers(0, 7))
    def set_task(self, index):
        self.task, self.steps = self.tasks[index % len(self.tasks)], None
        self.copied.set_task(self.task)
        self.original.task = self.task

    @rule(seed=st.none() | SEEDS)
    def reset(self, seed):
        self.steps = 0
        self.check(self.copied.reset(seed=seed), self.original.reset(seed=seed))

    @precondition(lambda self: self.steps is not None)
    @rule(seed=st.integers(0, 1000), count=st.integers(1, 5))
    def step(self, seed, count):
        for action in actions_for(self.original, seed, count):
            self.steps += 1
            outcome = self.copied.step(action)
            self.check(outcome, self.original.step(action))
            timed_out = self.steps * self.repeat >= self.tasks.horizon
            assert outcome[3] == timed_out or (timed_out and outcome[2] and self.repeat > 1)
            if outcome[2] or outcome[3]:
                self.steps = None
                return

    @precondition(lambda self: self.steps is None)
    @rule()
    def step_without_a_reset(self):
        with pytest.raises(mb.ResetNeeded):
            self.copied.step(self.copied.action_space.sample())

    @rule(copier=COPIERS)
    def copy(self, copier):
        self.copied = copier(self.copied)

    def check(self, outcome, expected):
        assert same(outcome, expected)
        assert (outcome[-1]["task_id"], outcome[-1]["step"]) == (self.task.id, self.steps)
        self.verifier.update(outcome[-1], sent=self.task)

    @invariant()
    def keeps_its_task_and_the_rules(self):
        assert self.copied.task == self.task
        assert self.verifier.report().ok


TestEnvironmentLife = EnvironmentLife.TestCase
TestEnvironmentLife.settings = settings(max_examples=30, stateful_step_count=25)
