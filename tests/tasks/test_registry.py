import pickle

import numpy as np
import pytest

import metabench as mb
from metabench.families.classic.point import PointNav
from metabench.tasks import registry


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pick-plase", "Did you mean 'pick-place'"),
        ("Pick_Place", "Did you mean 'pick-place'"),
        ("pick-place-v3", "'pick-place' .* 'metaworld/pick-place-v3'"),
        (None, "named by a string"),
    ],
)
def test_an_unknown_name_says_what_was_meant(name, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.ML1(name)


def test_options_shape_the_family():
    tasks = mb.ML1("bandit", arms=10, pulls=500).train_tasks
    assert (tasks.horizon, tasks[0].goal.shape, mb.make(tasks).action_space.n) == (500, (10,), 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arm": 3}, "Its options are 'arms', 'pulls'"),
        ({"arms": 0}, "arms"),
        ({"arms": []}, "number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.ML1("bandit", **options)


def test_running_a_definition_again_replaces_it():
    for steps in (5, 6):

        @mb.register("mine")
        class Mine(PointNav):
            horizon = steps

    assert mb.ML1("mine").train_tasks.horizon == 6


def test_one_class_cannot_take_a_second_name():
    with pytest.raises(mb.ConfigError, match="register a subclass"):
        mb.register("mine")(PointNav)
    assert PointNav.name == "point-nav-v1"


def test_an_incomplete_family_is_told_what_it_lacks():
    with pytest.raises(mb.ConfigError, match="'observe', 'start', 'step'"):
        mb.register("mine")(type("Mine", (mb.Family,), {}))
    mb.register("mine")(type("Mine", (mb.Family,), dict.fromkeys(["start", "step", "observe"])))
    with pytest.raises(mb.ConfigError, match="must declare `horizon`"):
        mb.ML1("mine")


def test_a_local_family_survives_plain_pickle_where_it_is_not_registered():
    @mb.register("mine")
    class Mine(PointNav):
        pass

    tasks = mb.ML1("mine").train_tasks
    data = pickle.dumps(tasks)
    del registry._classes["mine-v1"], registry._tokens[Mine]
    assert pickle.loads(data) == tasks
    assert mb.ML1("mine").train_tasks == tasks


def test_copying_a_task_leaves_its_familys_methods_as_they_are():
    @mb.register("mine")
    class Mine(PointNav):
        def observe(self, state):
            return super().observe(state)

    method = Mine.observe
    pickle.loads(pickle.dumps(mb.ML1("mine").train_tasks))
    assert Mine.observe is method


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"start": lambda self, task, draws: {"position": np.zeros(2)}}, "one row for each"),
        (
            {"start": lambda self, task, draws: {"position": np.zeros((3, 2), int)}},
            "float64 values",
        ),
        ({"observe": lambda self, state: state["position"]}, r"shaped \(3, 2\)"),
    ],
)
def test_mistakes_in_a_familys_hooks_are_named(hooks, message):
    mb.register("mine")(type("Mine", (PointNav,), hooks))
    envs = mb.make_vec(mb.ML1("mine").train_tasks, 3)
    with pytest.raises(mb.ConfigError, match=message):  # noqa: PT012
        envs.reset()
        envs.step(np.zeros((3, 2)))


@pytest.mark.parametrize("neighbour_ends", [False, True])
def test_a_step_may_keep_the_array_that_it_replaces(neighbour_ends):
    @mb.register("mine")
    class Lagging(PointNav):
        def start(self, task, draws):
            return {name: np.zeros_like(task["goal"]) for name in ("position", "previous")}

        def step(self, state, actions, draws):
            state["previous"], state["position"] = state["position"], state["position"] + actions
            return mb.Outcome(state["previous"][:, 0], terminated=actions[:, 1] > 0)

        def observe(self, state):
            return np.concatenate([state["position"], state["previous"]], axis=1)

    envs = mb.make_vec(mb.MT1("mine").train_tasks, 2)
    envs.reset()
    for step in range(3):
        obs, rewards, *_ = envs.step([[1, 0], [0, neighbour_ends]])
        assert (obs[0, 0], obs[0, 2], rewards[0]) == (step + 1, step, step)
