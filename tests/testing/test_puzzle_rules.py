"""Each rule catches a puzzle that was broken in its way."""

import numpy as np
import pytest

import metabench as mb
from metabench import tabletop as tt, testing
from metabench.families.puzzles.shuffleboard import Shuffleboard
from metabench.families.puzzles.which_bin import WhichBin
from metabench.families.puzzles.which_button import WhichButton


class LeakyShaping(WhichButton):
    @staticmethod
    def reward(s):
        return tt.reach_reward(s)


class LeakyLamp(WhichButton):
    def update(self, s):
        hint = np.zeros_like(s.lamps)
        hint[:, -1] = 1e-6 * s.goal[:, 0]
        return {"lamps": np.where(s.committed[:, None], s.lamps, hint)} | super().update(s)


class CommittedFromTheStart(WhichButton):
    def start(self, task, draws):
        return super().start(task, draws) | {"committed": np.ones(len(task["goal"]), bool)}


class NeighbourPays(WhichButton):
    def reveal(self, s, now, choice):
        same_row = self.places[choice, 1] == s.goal[:, 1]
        return super().reveal(s, now, choice) | {"solved": s.solved | (now & same_row)}


class NoLatch(WhichButton):
    def update(self, s):
        down = (s.joints[:, 3:] > 0.005) & (s.lamps[:, :4] == 0)
        now = down.any(axis=1)
        return {"committed": s.committed | now} | self.reveal(s, now, down.argmax(axis=1))


class ShallowBins(WhichBin):
    """The hand reaches the bottom, and wherever the block lies counts."""

    scene = tt.Scene(WhichBin.scene.parts[0])
    workspace = tt.region(x=(-0.1, 0.1), y=(0.62, 0.82), z=(0.02, 0.24))

    def update(self, s):
        down = s.object[:, 2] < 0.03
        return {"committed": s.committed | down} | self.reveal(s, down, self.nearest(s.object))


class Clumsy(Shuffleboard):
    def solve(self, s):
        return self.attempt(s, 1.15 * s.goal)


class Stubborn(WhichButton):
    def revise(self, memory, s):
        return {}


class FloorTooLow(WhichButton):
    def floor(self, task):
        return 0.1


@pytest.mark.parametrize(
    ("puzzle", "rule", "message"),
    [
        (LeakyShaping, testing.check_tasks_look_alike, "differ after step 1,"),
        (LeakyLamp, testing.check_tasks_look_alike, "differ after step 1,"),
        (CommittedFromTheStart, testing.check_tasks_look_alike, "at the start"),
        (
            NeighbourPays,
            testing.check_successes_exclude,
            "solves 50% of 4 tasks, whose floor is 25%",
        ),
        (NoLatch, testing.check_one_attempt, "a second try"),
        (ShallowBins, testing.check_one_attempt, "after seizing the object"),
        (Clumsy, testing.check_solvable, "the expert ends solved in only"),
        (Stubborn, testing.check_discoverable, "25%, 25%, 25%, 25%"),
        (FloorTooLow, testing.check_memory_counts, "without its memory solves 25%"),
    ],
)
def test_a_broken_puzzle_is_caught(puzzle, rule, message):
    mb.register("broken-v1")(puzzle)
    with pytest.raises(testing.ContractError, match=message):
        rule("broken")


def test_all_broken_rules_are_named_together():
    mb.register("broken-v1")(NeighbourPays)
    with pytest.raises(testing.ContractError) as caught:
        testing.check_puzzle("broken")
    assert {"successes exclude each other", "memory is what counts"} <= caught.value.broken.keys()
    assert "it can be solved" not in caught.value.broken


def test_a_curve_that_is_missed_is_an_error():
    with pytest.raises(testing.ContractError, match="solves 33%, 67%, 100%"):
        testing.check_discoverable("which-drawer", curve=[0.33, 0.75, 1])
    with pytest.raises(mb.ConfigError, match="needs 3 episodes"):
        testing.check_discoverable("which-drawer", curve=[1])


def test_only_puzzles_are_checked():
    with pytest.raises(mb.ConfigError, match="reach-v1 is not a"):
        testing.check_puzzle("reach")
