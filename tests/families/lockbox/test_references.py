"""The floor and the optimum are exact, and the explorers find wirings out from what they see."""

import numpy as np
import pytest

import metabench as mb
from metabench.families.lockbox import optimum
from metabench.lockbox import naive_explorer, optimal_return, wiring
from tests.families.lockbox import plain


def some(size, count, seed=0):
    return mb.ML1("lockbox", seed, size=size, tasks_per_family=count).test_tasks


@pytest.mark.parametrize(
    ("size", "tries", "count", "episodes"),
    [
        ("small", 4, 1, 2),
        ("small", 4, 12, 3),
        ("small", 4, 60, 1),
        ("small", 4, 40, 2),
        ("medium", 6, 15, 1),
        ("medium", 6, 6, 2),
        ("large", 8, 5, 1),
    ],
)
def test_the_optimum_is_that_of_a_brute_force_search(size, tries, count, episodes):
    for seed in range(2):
        tasks = some(size, count, seed)
        expected = plain.most_solved(wiring(tasks), tries, episodes) / count
        assert optimal_return(tasks, episodes) == expected


def test_the_optimum_on_all_of_small():
    found = [optimal_return(plain.all_of_small(), n) for n in (1, 2, 3, 4, 5, 1000)]
    assert found == pytest.approx([0.178, 0.812, 1.704, 2.691, 3.691, 998.691], abs=5e-4)


def test_a_long_search_shows_progress_and_pausing_changes_nothing(monkeypatch):
    tasks, shown = some("medium", 300), []
    expected = optimal_return(tasks, 1)

    def track(items, title):
        for item in items:
            shown.append(title)
            yield item

    monkeypatch.setattr(optimum, "track", track)
    assert (optimal_return(tasks[::-1], 1), shown) == (expected, [])
    monkeypatch.setattr(optimum, "_SLICE", 100)
    assert optimal_return(tasks[1:] + tasks[:1], 1) == expected
    assert shown == ["The optimum of 300 lockboxes over 1 episode"] * 100


def test_a_shown_wiring_is_solved_every_time():
    assert optimal_return(mb.MT1("lockbox").train_tasks, 3) == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda: optimal_return(some("medium", 201), 8),
            r"too large .* tasks\[:200\].* one episode",
        ),
        (lambda: optimal_return(some("small", 5), 0), "episodes must be a positive integer"),
        (lambda: optimal_return(some("small", 5).replace(horizon=3), 1), "cuts the tries short"),
        (
            lambda: optimal_return(mb.ML1("lockbox", physics={"action_noise": 0.1}).test_tasks, 1),
            "their own action_noise",
        ),
        (lambda: wiring(mb.ML1("bandit").train_tasks), "lockbox's tasks, .* got bandit-v1's"),
        (lambda: wiring([*some("small", 1), *some("large", 1)]), "one size, got 'small', 'large'"),
        (lambda: wiring([]), "there are none"),
        (lambda: naive_explorer("lockbox"), "expected a list of tasks"),
        (
            lambda: plain.by_episode(naive_explorer(some("small", 1)), some("large", 1), 1),
            "this explorer .* was made for .*small",
        ),
        (lambda: mb.explorer("lockbox")(np.zeros(5)), "a medium lockbox needs"),
    ],
)
def test_what_has_no_answer_is_refused(call, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        call()


def test_the_explorer_comes_near_the_optimum_on_small_and_beats_the_naive_one():
    tasks = plain.all_of_small()
    curve, naive = (plain.by_episode(f(tasks), tasks, 5) for f in (mb.explorer, naive_explorer))
    assert 3.5 <= curve.sum() <= optimal_return(tasks, 5)
    assert 2.25 < naive.sum() < curve.sum() - 0.5


def test_the_explorer_ends_by_solving_medium_and_without_memory_stays_under_the_floor():
    tasks = some("medium", 400)
    curve, naive = (plain.by_episode(f(tasks), tasks, 8) for f in (mb.explorer, naive_explorer))
    assert curve[-1] >= 0.8 > naive[-1] > 0.5
    control = mb.evaluate(mb.explorer(tasks), tasks, None, 1, 1, 1, control=True).control
    assert 0 < control.final_success <= optimal_return(tasks, 1)


@pytest.mark.parametrize("make", [mb.explorer, naive_explorer])
def test_an_explorers_tries_depend_on_no_other_slot_and_on_no_shown_goal(make):
    def actions(tasks):
        with mb.Sampler(tasks, len(tasks), 1) as sampler:
            rollouts = sampler.collect(make(tasks), tasks, episodes=4)
        return rollouts.actions[rollouts.valid].tolist(), rollouts.valid[-1].sum()

    tasks = some("large", 6)
    together, (alone, steps) = actions(tasks)[0], actions(tasks[-1:])
    assert together[-steps:] == alone
    assert actions(tasks.replace(goal_visible=True))[0] == together


@pytest.mark.parametrize("make", [mb.explorer, naive_explorer])
def test_an_explorer_opens_a_box_that_the_generator_could_not_have_made(make):
    three_locks = [[0, 0, 0, 0], [0, 0, 0, -1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 1, -1, -1]]
    tasks = mb.TaskSet([plain.box(three_locks)])
    assert plain.by_episode(make(tasks), tasks, 30)[-1] == 1


@pytest.mark.parametrize("noise", ["action_noise", "observation_noise"])
def test_the_explorer_learns_from_what_happened_under_noise(noise):
    tasks = some("small", 100)
    curve = plain.by_episode(mb.explorer(tasks), tasks, 6, randomize={noise: 0.05})
    assert curve[-1] > 0.75
