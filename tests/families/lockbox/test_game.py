"""The game follows its rules, shows every outcome, and can always be won."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import metabench as mb
from metabench import testing
from tests.families.lockbox import plain

SIZES = {"small": (4, [3, 4]), "medium": (6, [4, 5]), "large": (8, [5, 6, 7])}
"""The tries, and the lengths of the shortest solutions."""
CHAIN = [[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize("size", SIZES)
@given(data=st.data())
def test_every_task_can_be_solved_and_the_expert_takes_a_shortest_way(size, data):
    tasks = data.draw(testing.task_sets("lockbox", size=size, min_size=4))
    lengths = [plain.shortest(each) for each in mb.lockbox.wiring(tasks).tolist()]
    assert set(lengths) <= set(SIZES[size][1])
    with mb.Sampler(tasks, len(tasks), 1) as sampler:
        rollouts = sampler.collect(mb.expert(tasks), tasks)
    assert (rollouts.rewards[:, 0].argmax(axis=1) + 1).tolist() == lengths
    assert (rollouts.returns == 1).all()
    assert rollouts.final_success.all()


@pytest.mark.parametrize("size", SIZES)
def test_any_tries_have_the_plain_rules_outcomes_and_the_expert_goes_on_from_there(size):
    tasks, tries = mb.ML1("lockbox", size=size).train_tasks, SIZES[size][0]
    env, rng = mb.make(tasks), np.random.default_rng(0)
    parts = tasks[0].definition.observation_parts
    for task in tasks:
        wiring, expert = mb.lockbox.wiring(task).tolist(), mb.expert(task)
        obs, _ = env.reset(options={"task": task})
        thrown, lid, opened = frozenset(), len(wiring) - 1, False
        for left in reversed(range(tries)):
            best, needed = int(expert(obs)), plain.shortest(wiring, thrown)
            assert plain.is_free(wiring, thrown, best)
            assert needed == 1 if best == lid else plain.shortest(wiring, thrown ^ {best}) < needed
            row = best if rng.random() < 0.7 else int(rng.integers(lid + 1))
            moved = plain.is_free(wiring, thrown, row)
            opened, thrown = moved and row == lid, thrown ^ {row} - {lid} if moved else thrown
            obs, reward, terminated, truncated, info = env.step(row)
            assert {name: obs[part].tolist() for name, part in parts.items()} == {
                "thrown": [part in thrown for part in range(lid)],
                "last_try": [each == row for each in range(lid + 1)],
                "moved": [moved],
                "tries_left": [pytest.approx(left / tries)],
                "lid": [opened],
                "goal": [0] * (lid + 1) * lid,
            }
            assert (reward, info["success"], terminated, truncated) == (
                opened,
                opened,
                False,
                False,
            )
            if opened:
                break
        last, reward, terminated, _, info = env.step(best)
        assert (last.tolist(), reward, terminated, info["success"]) == (
            obs.tolist(),
            0,
            True,
            opened,
        )


def test_a_longer_horizon_adds_no_tries_and_a_shorter_one_is_refused():
    tasks = mb.TaskSet([plain.box(CHAIN)], horizon=50)
    env = mb.make(tasks)
    env.reset()
    steps = [env.step(row) for row in (3, 3, 0, 1, 4)]
    assert [step[1:3] for step in steps] == [(0, False)] * 4 + [(0, True)]
    with pytest.raises(mb.ConfigError, match="horizon"):
        mb.Lockbox("small", horizon=4)


def test_only_mt1_shows_the_wiring():
    for suite, shown in ((mb.MT1, 1), (mb.ML1, 0)):
        tasks = suite("lockbox").train_tasks
        obs, info = mb.make(tasks).reset()
        wiring = mb.lockbox.wiring(tasks)[0].ravel()
        np.testing.assert_array_equal(info["goal"], wiring)
        np.testing.assert_array_equal(obs[-len(wiring) :], wiring * shown)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({0: [0, 1, 0, 0]}, "cannot be solved: no order of tries"),
        ({4: [0, 0, 1, 1]}, "it takes 5 tries, and a small lockbox allows 4"),
        ({3: [0, 0, 0, 1]}, "part 3 locks itself"),
        ({3: [0.5, 0, 0, 0]}, r"holds only 1 .* got 0\.5"),
        ({3: [2, 0, 0, 0]}, "outside"),
        ({3: [0, 0, 0]}, r"shaped \(5, 4\)"),
    ],
)
def test_a_faulty_wiring_is_explained(changes, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        plain.box([changes.get(row, locks) for row, locks in enumerate(CHAIN)])
