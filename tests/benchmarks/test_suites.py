import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import metabench as mb


def test_ml1_hides_goals_and_mt1_shows_the_same_ones():
    ml, mt = mb.ML1("push"), mb.MT1("push")
    assert (ml.name, ml.seed, len(ml.train_tasks), len(ml.test_tasks)) == ("ML1:push", 0, 50, 50)
    assert (ml.train_tasks.split, ml.test_tasks.split, ml.train_tasks.horizon) == (
        "train",
        "test",
        200,
    )
    assert (ml.train_tasks.goal_visible, mt.train_tasks.goal_visible) == (False, True)
    assert (list(mt.train_tasks), len(mt.test_tasks)) == (list(ml.train_tasks), 0)


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("ML10", 10, 5),
        ("ML25", 25, 5),
        ("ML45", 45, 5),
        ("MT10", 10, 0),
        ("MT25", 25, 0),
        ("MT50", 50, 0),
    ],
)
def test_a_suite_has_fifty_tasks_for_each_of_its_families(name, train, test):
    benchmark = getattr(mb, name)(seed=2)
    assert benchmark == mb.load(name, seed=2) == pickle.loads(pickle.dumps(benchmark))
    sides = benchmark.train_tasks, benchmark.test_tasks
    assert [(len(s.families), len(s)) for s in sides] == [(train, 50 * train), (test, 50 * test)]
    assert set(sides[0].families).isdisjoint(sides[1].families)
    assert set(sides[0].families + sides[1].families) <= set(mb.ML1.ENV_NAMES)
    assert sides[0].goal_visible == (not test)
    assert list(sides[0][:50]) == list(mb.ML1(sides[0].families[0], seed=2).train_tasks)


def test_another_task_count_is_called_non_standard_in_the_name_and_the_report():
    benchmark = mb.ML1("point-nav", tasks_per_family=7)
    assert "non-standard" in benchmark.name
    assert "Not the standard" in str(mb.Verifier(benchmark.train_tasks).report())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ML1", "needs a family"),
        ("ML11", "Did you mean 'ML1'"),
        ("ml1:reach", "Did you mean 'ML1:reach'"),
        ("reach", "Did you mean 'ML1:reach'"),
        ("ML10:reach", "source must be one of"),
    ],
)
def test_load_explains_a_wrong_name(name, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.load(name)


@pytest.mark.parametrize(
    "settings",
    [
        {"seed": None},
        {"seed": 1.5},
        {"horizon": 0},
        {"tasks_per_family": 0},
        {"random_init": "no"},
        {"shift": "far"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(mb.ConfigError, match=next(iter(settings))):
        mb.ML1("reach", **settings)


def test_meta_worlds_older_interface():
    benchmark = mb.ML1("pick-place")
    env = mb.ML1.get_train_tasks("pick-place-v1")
    (task,) = env.sample_tasks(1)
    env.set_task(task)
    assert task in benchmark.train_tasks
    assert env.reset()[1]["task_id"] == task.id
    assert mb.ML1.get_test_tasks("pick-place-v1").tasks == benchmark.test_tasks
    assert mb.ML10.get_train_tasks().tasks == mb.ML10().train_tasks


def test_meta_worlds_newer_interface():
    benchmark = mb.ML10()
    assert tuple(benchmark.test_classes) == benchmark.test_tasks.families
    for name, make in benchmark.train_classes.items():
        env, task = make(), [task for task in benchmark.train_tasks if task.env_name == name][-1]
        env.set_task(task)
        assert (env.reset()[1]["family"], env.max_path_length) == (name, 200)
    with pytest.raises(mb.ForeignTaskError, match="a test task"):
        env.set_task(benchmark.test_tasks[0])


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_gymnasium_id_serves_the_split_that_it_names(split):
    expected = getattr(mb.ML1("bandit", seed=5, arms=3), f"{split}_tasks")
    settings = {"family": "bandit", "benchmark_seed": 5, "arms": 3}
    env = gymnasium.make(f"metabench/ML1-{split}", **settings)
    envs = gymnasium.make_vec(f"metabench/ML1-{split}", num_envs=50, resample=False, **settings)
    assert env.tasks == expected
    assert np.array_equal(envs.reset()[1]["goal"], expected.goals)
    check_env(env)  # With a spec, it also tries each render mode.


def test_suites_have_gymnasium_ids():
    envs = gymnasium.make_vec("metabench/ML10-test", num_envs=20, max_episode_steps=9)
    assert envs.tasks == mb.ML10(horizon=9).test_tasks
    assert gymnasium.make("metabench/MT10-train").tasks == mb.MT10().train_tasks


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_a_gymnasium_id_explains_the_two_seeds(make):
    with pytest.raises(mb.ConfigError, match=r"benchmark_seed=.*reset\(seed"):
        make("metabench/ML1-train", family="reach", seed=1)
    with pytest.raises(mb.ConfigError, match="needs family="):
        make("metabench/ML1-train")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mb.ML10(arms=3), "ML10 has no option 'arms'"),
        (lambda: mb.load("ML1:reach", family="push"), "no option 'family'"),
        (lambda: mb.load("~nobody-at-all/x.json"), "No such file"),
        (lambda: mb.ML1("bandit", arms=10**9), "at most"),
        (lambda: mb.ML1("bandit", arms=10**5, tasks_per_family=10**6), "GB"),
        (lambda: mb.ML1("metaworld/reach-v3", source="native"), "is Meta-World's"),
        (lambda: mb.ML1("reach").save("manifest.yaml"), r"end it in \.json"),
        (lambda: mb.ML1("reach").train_classes["reach-v3"], "metaworld/reach-v3"),
        (lambda: setattr(mb.ML1.get_train_tasks("reach"), "max_path_length", 150), "horizon=150"),
        (lambda: mb.Benchmark("x", 0, *[mb.ML1("reach").train_tasks] * 2), "overlap in 50"),
        (lambda: mb.Benchmark("x", 0, mb.MT1("reach").train_tasks, mb.TaskSet([])), "same rules"),
    ],
)
def test_a_plausible_mistake_gets_a_clear_error(call, message):
    with pytest.raises(mb.ConfigError, match=message):
        call()


def test_an_environment_or_sampler_cannot_be_rebound_to_other_tasks():
    benchmark = mb.ML1("point-nav")
    tasks = benchmark.train_tasks
    for bound in (benchmark.train_classes["point-nav"](), mb.make_vec(tasks, 2), mb.Sampler(tasks)):
        with pytest.raises(AttributeError):
            bound.tasks = benchmark.test_tasks


def test_a_changed_horizon_or_random_init_shows_in_the_name_and_the_notes():
    changed = mb.ML1("reach", horizon=500, random_init=True)
    assert changed.name == "ML1:reach (horizon=500, random_init=True)"
    assert changed.notes == ("Not the standard rules: horizon=500, random_init=True.",)
    assert mb.MT10(horizon=9).name == "MT10 (horizon=9)"
    for same in (mb.ML1("reach", horizon=200), mb.ML1("bandit", pulls=7, horizon=7)):
        assert "horizon" not in same.name
        assert same.notes == ()


def test_the_note_on_the_rules_follows_the_task_set():
    shorter = mb.ML1("reach", horizon=500).test_tasks.replace(horizon=9)
    by_id = gymnasium.make("metabench/ML1-test", family="reach", horizon=9).tasks
    own = mb.Benchmark.from_families(["reach"], horizon=9)
    assert shorter.notes == by_id.notes == own.notes == ("Not the standard rules: horizon=9.",)
    assert shorter.replace(horizon=200).notes == ()
