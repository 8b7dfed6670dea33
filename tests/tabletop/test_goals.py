"""Goals that are no places, and so have any length."""

import copy
import pickle

import numpy as np
import pytest

import metabench as mb
from metabench import tabletop as tt, testing

BUTTON = tt.Moving([tt.Slide((0, 0, -1), (0, 0.02))], [tt.box((0.05, 0.05, 0.01))])
XS = (-0.06, 0.06)


class Height(tt.Tabletop):
    """Hold the hand as many centimetres over the table as the goal's numbers are on average."""

    scene = tt.Scene(
        tt.Loose([tt.box((0.02, 0.02, 0.02))], None, (0.3, 1, 0.02)), goal_marker=False
    )
    substeps, horizon = 5, 12

    def __init__(self, numbers=1):
        self.task_space = {"goal": mb.Uniform([5] * numbers, [35] * numbers), "mass": 1.0}

    def error(self, s):
        return s.goal.mean(axis=1) / 100 - s.hand[:, 2]

    def success(self, s):
        return np.abs(self.error(s)) < 0.005

    def reward(self, s):
        return tt.near(np.abs(self.error(s.focus(0))))

    def solve(self, s):
        return tt.move_to(s, s.hand + self.error(s)[:, None] * (0, 0, 1))


class Side(tt.Puzzle):
    """Press the button whose number is the goal."""

    scene = tt.Scene(*(tt.Fixture([], None, BUTTON, (x, 0.7, 0.04)) for x in XS), goal_marker=False)
    task_space = {"goal": mb.Choice([0, 1])}
    hand_start = tt.region(x=(-0.02, 0.02), y=0.7, z=0.16)
    start_opening, horizon, trial_episodes = 0.0, 10, 2

    def start(self, task, draws):
        return self.blank(len(task["goal"]))

    def update(self, s):
        now = (s.joints.max(axis=1) > 0.005) & ~s.committed
        right, lamps = s.joints.argmax(axis=1) == s.goal[:, 0], s.lamps.copy()
        lamps[now, 0] = np.where(right[now], 1, -1)
        return {"committed": s.committed | now, "lamps": lamps, "solved": s.solved | (now & right)}

    def reward(self, s):
        return 0.3 * s.committed

    def attempt(self, s, guess):
        return tt.descend_on(s, (XS[0], 0.7, 0.04) + guess * (0.12, 0, 0), tt.CLOSE, aim=0.02)

    def first_guess(self, count):
        return {"guess": np.zeros((count, 1))}

    def revise(self, memory, s):
        return {"guess": np.where(s.lamps[:, :1] < 0, 1 - memory["tried"], memory["tried"])}


def family(base=Height, **declared):
    mb.register("mine-v1")(type("Mine", (base,), declared))
    return "mine-v1"


@pytest.mark.parametrize("numbers", [1, 3, 5])
def test_the_expert_is_told_a_goal_of_any_length(numbers):
    tasks = mb.ML1(family(), numbers=numbers).train_tasks[:6]
    with mb.Sampler(tasks, len(tasks), 1) as sampler:
        rollouts = sampler.collect(mb.expert(list(tasks)), tasks)
    assert rollouts.obs.shape[-1] == 36 + numbers
    assert not rollouts.obs[..., 36:].any()
    assert rollouts.final_success.all()


@pytest.mark.parametrize("numbers", [1, 5])
class TestGoalsOfOtherLengths:
    def test_keep_the_contract(self, numbers):
        assert set(testing.check_contract(family(), numbers=numbers).values()) == {"passed"}

    def test_are_shown_by_mt1_also_in_copies(self, numbers):
        env = mb.make(mb.MT1(family(), numbers=numbers).train_tasks)
        env.reset(seed=0)
        env.step([0, 0, 1, 0])
        copies = pickle.loads(pickle.dumps(env)), copy.deepcopy(env)
        obs, reward, *_, info = env.step([0, 0, -1, 0])
        assert obs in env.observation_space
        assert obs[env.observation_parts["goal"]] == pytest.approx(env.task.params["goal"])
        assert info["goal"].tolist() == env.task.goal.tolist()
        for each in copies:
            own, earned, *_, told = each.step([0, 0, -1, 0])
            assert (own.tolist(), earned) == (obs.tolist(), reward)
            assert told["goal"].tolist() == info["goal"].tolist()

    def test_are_verified_to_their_last_number(self, numbers):
        tasks = mb.ML1(family(), numbers=numbers).train_tasks
        with mb.Sampler(tasks, 4, 2) as sampler:
            rollouts = sampler.collect(lambda obs, rng: np.zeros((*obs.shape[:-1], 4)))
        assert mb.verify(rollouts, tasks).ok
        rollouts.env_info["goal"][0, 0, :, numbers - 1] += 1
        assert not mb.verify(rollouts, tasks).ok


def test_a_puzzle_guesses_a_goal_of_one_number():
    assert set(testing.check_puzzle(family(Side)).values()) == {"passed"}


REFUSED = {
    r"must be a point.*goal_marker=False": (Height, {"scene": tt.Scene()}),
    r"needs a method success": (Height, {"success": staticmethod(tt.Tabletop.success)}),
    r"shaped \(n, any\), but .* \(2,\)": (Height, {"goal": lambda self, task: task["mass"]}),
    r"no 'way_left' in this state": (Height, {"reward": lambda self, s: s.way_left}),
    r"like the goal, \(n, 1\)": (Side, {"first_guess": lambda self, n: {"guess": np.ones((n, 3))}}),
}


def step_once(name):
    env = mb.make(mb.MT1(name).train_tasks)
    env.reset()
    env.step(np.zeros(4))


@pytest.mark.parametrize("message", REFUSED)
def test_a_goal_that_is_no_place_is_not_taken_for_one(message):
    base, declared = REFUSED[message]
    with pytest.raises((mb.ConfigError, AttributeError), match=message):
        step_once(family(base, **declared))
