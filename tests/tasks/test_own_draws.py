"""A family may draw its own tasks, and the benchmark still keeps its guarantees."""

import itertools
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, strategies as st

import metabench as mb
from metabench import testing

SPLITS = ("train", "test", "validation")


class Errands(mb.Family):
    """Visit five places in a hidden order. The first one tells the split."""

    horizon = 5
    task_space = {"goal": mb.Uniform([0] * 5, [4] * 5)}
    action_space = spaces.Discrete(5)
    observation_space = spaces.Box(0.0, 5.0, (6,))
    observation_parts = {"goal": slice(1, 6)}
    shifts = {"last": "Test errands end at place 0."}

    def __init__(self, listed=False):
        self.listed = listed

    @staticmethod
    def orders(split, shift):
        orders = np.array(list(itertools.permutations(range(5))))
        if shift:
            return orders[(orders[:, -1] == 0) == (split == "test")]
        return orders[np.minimum(4 - orders[:, 0], 2) == 2 - SPLITS.index(split)]

    def draw_tasks(self, draws, split, shift):
        orders = self.orders(split, shift)
        return {"goal": orders[draws.integers("order", len(orders))]}

    def list_tasks(self, split, shift):
        return {"goal": self.orders(split, shift)} if self.listed else None

    def check_tasks(self, task):
        if (np.sort(task["goal"]) != np.arange(5)).any():
            raise mb.ConfigError("an errand visits each place once")

    def start(self, task, draws):
        return {"done": np.zeros(len(task["goal"]), int)}

    def step(self, state, actions, draws):
        right = state["goal"][np.arange(len(actions)), np.minimum(state["done"], 4)] == actions
        state["done"] = state["done"] + right
        return mb.Outcome(right * 1.0, state["done"] == 5)

    def observe(self, state):
        return np.column_stack([state["done"], state["goal"]])


@pytest.fixture(autouse=True)
def _errands():
    mb.register("errands")(Errands)


def first_places(tasks):
    return set(tasks.goals[:, 0].tolist())


@pytest.mark.parametrize("listed", [False, True])
def test_each_split_has_the_familys_own_distinct_tasks(listed, tmp_path):
    benchmark = mb.ML1("errands", tasks_per_family=20, listed=listed)
    sets = benchmark.train_tasks, benchmark.test_tasks, benchmark.validation_tasks
    assert [first_places(tasks) for tasks in sets] == [{0, 1, 2}, {3}, {4}]
    assert [len(set(tasks)) for tasks in sets] == [20, 20, 20]
    assert mb.ML1("errands", tasks_per_family=7, listed=listed).train_tasks == sets[0][:7]
    assert mb.ML1("errands", 1, tasks_per_family=20, listed=listed) != benchmark
    benchmark.save(tmp_path / "errands.json")
    for copy in (mb.load(tmp_path / "errands.json"), pickle.loads(pickle.dumps(benchmark))):
        assert (copy, copy.validation_tasks) == (benchmark, sets[2])


def test_a_listed_split_gives_all_that_exist_and_a_drawn_one_runs_out():
    benchmark = mb.ML1("errands", tasks_per_family=1000, listed=True)
    assert (len(benchmark.train_tasks), len(benchmark.test_tasks)) == (72, 24)
    with pytest.raises(mb.ConfigError, match="ran out of distinct tasks after 72"):
        mb.ML1("errands", tasks_per_family=1000)


def test_it_has_its_own_shifts_and_no_others():
    benchmark = mb.ML1("errands", tasks_per_family=20, shift="last")
    assert (benchmark.test_tasks.goals[:, -1] == 0).all()
    assert (benchmark.train_tasks.goals[:, -1] > 0).all()
    assert "Test errands end at place 0." in benchmark.notes
    with pytest.raises(mb.ConfigError, match="shift must be one of 'last', got 'extrapolate'"):
        mb.ML1("errands", shift="extrapolate")


def test_physics_is_added_to_its_tasks():
    plain = mb.ML1("errands", tasks_per_family=3).train_tasks
    noisy = mb.ML1("errands", tasks_per_family=3, physics={"action_noise": mb.Uniform(0.1, 0.2)})
    np.testing.assert_array_equal(noisy.train_tasks.goals[:, :5], plain.goals)
    assert len(set(noisy.train_tasks.goals[:, 5])) == 3


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mb.Task("errands", {"goal": [0, 1, 2, 3, 3]}), "visits each place once"),
        (lambda: mb.ML1("errands", vary="goal"), "draws its own tasks"),
        (
            lambda: mb.Benchmark.from_families(
                [{"family": "errands", "task_space": {"goal": [0, 1, 2, 3, 4]}}]
            ),
            "draws 'goal' itself, so it cannot be narrowed",
        ),
    ],
)
def test_what_would_bypass_its_draws_is_refused(make, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        make()


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        (lambda n: {"goal": np.zeros((n + 1, 5))}, "a row for each of 50 draws"),
        (lambda n: {"goal": np.full((n, 5), 9)}, "outside Uniform"),
        (lambda n: {"goals": np.zeros((n, 5))}, "no task parameter 'goals'"),
    ],
)
def test_a_faulty_draw_is_explained(drawn, cause):
    hook = {"draw_tasks": lambda self, draws, split, shift: drawn(len(draws))}
    mb.register("faulty-errands")(type("Faulty", (Errands,), hook))
    with pytest.raises(mb.ConfigError, match=cause):
        mb.ML1("faulty-errands")


@given(st.data())
def test_hypothesis_gives_only_valid_tasks(data):
    tasks = data.draw(testing.task_sets(Errands, goal_visible=True, random_init=False))
    obs, info = mb.make(tasks).reset()
    assert sorted(info["goal"]) == sorted(obs[1:]) == [0, 1, 2, 3, 4]
