import numpy as np
import pytest
from scipy import stats

import metabench as mb
from metabench.families.classic.point import PointNav
from metabench.tasks.registry import family_names, find_family


def point_family(goals):
    mb.register("custom")(type("Custom", (PointNav,), {"task_space": {"goal": goals}}))
    return "custom"


def test_goals_are_uniform_over_the_task_space():
    goals = mb.ML1("point-nav", tasks_per_family=3000).train_tasks.goals
    assert all(stats.kstest(axis + 0.5, "uniform").pvalue > 0.001 for axis in goals.T)


def test_a_small_space_is_used_whole_on_both_sides_and_reports_say_so():
    benchmark = mb.ML1(point_family(mb.Choice([(0.2, 0), (-0.2, 0)])))
    assert len(benchmark.train_tasks) == 2
    assert list(benchmark.train_tasks) == list(benchmark.test_tasks)
    info = mb.make(benchmark.train_tasks).reset()[1]
    for text in (repr(benchmark), str(mb.verify([info], benchmark.train_tasks))):
        assert "share all 2 tasks" in text


def test_a_range_that_rounding_leaves_too_few_tasks_is_an_error():
    with pytest.raises(mb.ConfigError, match="ran out of distinct tasks after 4"):
        mb.ML1(point_family(mb.Uniform((0, 0), (3e-6, 0))))


def test_a_huge_set_is_refused_before_it_is_drawn():
    with pytest.raises(mb.ConfigError, match="limit is 1,000,000"):
        mb.ML1("reach", tasks_per_family=10**12)


@pytest.mark.parametrize("name", [n for n in family_names() if not find_family(n).draws_own_tasks])
def test_extrapolation_leaves_a_gap_between_train_and_test(name):
    supports = [values.support() for values in find_family(name).task_space.values()]
    corners = name in ("which-bin-v1", "which-button-v1")
    if corners or all(values is not None and len(values) <= 2 for values in supports):
        with pytest.raises(mb.ConfigError, match="inner and an outer part"):
            mb.ML1(name, shift="extrapolate")
        return
    benchmark = mb.ML1(name, shift="extrapolate")
    train, test = benchmark.train_tasks.goals, benchmark.test_tasks.goals
    centre = train.mean(axis=0)
    assert (
        np.linalg.norm(train - centre, axis=1).max() < np.linalg.norm(test - centre, axis=1).min()
    )


@pytest.mark.parametrize("name", ["reach", "push", "pick-place"])
def test_no_extrapolated_test_goal_is_within_the_success_radius_of_a_training_goal(name):
    benchmark = mb.ML1(name, shift="extrapolate")
    gaps = benchmark.test_tasks.goals[:, None] - benchmark.train_tasks.goals
    assert np.linalg.norm(gaps, axis=2).min() > 0.05


def test_extrapolated_grid_cells_are_never_next_to_training_cells():
    benchmark = mb.ML1("gridworld", shift="extrapolate")
    train, test = benchmark.train_tasks.goals, benchmark.test_tasks.goals
    assert (len(train), len(test), np.abs(test[:, None] - train).sum(axis=2).min()) == (6, 5, 2)


def test_a_count_that_would_make_train_and_test_the_same_is_an_error():
    largest = mb.ML1("keypad", tasks_per_family=62)
    assert len(largest.train_tasks + largest.test_tasks) == 124
    for make in (
        lambda: mb.ML1("keypad", tasks_per_family=63),
        lambda: mb.Puzzles(tasks_per_family=63),
        lambda: mb.Benchmark.from_families([{"family": "keypad", "tasks": 76}], ["keypad"]),
    ):
        with pytest.raises(mb.ConfigError, match=r"has 125 tasks, too few .* tasks_per_family=62"):
            make()


@pytest.mark.parametrize("count", [14, 50, 1000])
def test_a_space_that_is_used_whole_by_default_stays_so(count):
    tasks = mb.ML1("sorting", tasks_per_family=count).test_tasks
    assert (len(tasks), tasks.same_as_train, *tasks.whole_families) == (27, True, True)
    assert (tasks[1:].same_as_train, *tasks[1:].whole_families) == (True, False)


def test_a_suite_tells_which_of_its_families_are_shared():
    tasks = mb.Puzzles().test_tasks
    assert tasks.shared_families == (
        "which-button-v1",
        "which-drawer-v1",
        "which-bin-v1",
        "sorting-v1",
    )
    assert tasks.whole_families.tolist() == [
        name in tasks.shared_families for name in tasks.families
    ]
    assert not tasks.same_as_train


def test_only_a_finite_space_repeats_tasks_across_seeds():
    def repeated(family):
        return set(mb.ML1(family, seed=0).test_tasks) & set(mb.ML1(family, seed=1).train_tasks)

    assert repeated("keypad")
    assert not repeated("dial-guess")


@pytest.mark.parametrize("mass", [2.0, mb.Choice([1.0, 2.0])])
def test_a_shared_space_is_still_whole_with_listed_physics(mass):
    tasks = mb.ML1("which-button", physics={"mass": mass}).test_tasks
    assert (*tasks.whole_families, *tasks[1:].whole_families) == (True, False)
