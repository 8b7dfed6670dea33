"""`next_obs` and `transitions()` agree with stepping an environment by hand."""

import dataclasses
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import example, given, strategies as st

import metabench as mb

SAMPLES = Path(__file__).parents[1] / "samples"
WRAPPERS = [[], ["rl2"], ["end_on_success", "rl2"], ["rl2", "one_hot"]]


def approach(tasks, speeds):
    """Each environment walks to its goal at its own speed, so episodes end at different steps."""
    goals, speeds = np.array([task.goal for task in tasks])[:, None], np.array(speeds)[:, None]

    def policy(obs, rng):
        actions = ((goals - obs[..., :2]) * 10).clip(-speeds, speeds).astype(np.float32)
        return actions, {"x": obs[..., 0]}

    return policy


def replay(tasks, rollouts, episodes, **options):
    """Each step that a single environment takes under the recorded actions."""
    env = mb.make(tasks, **options)
    for row, episode in np.ndindex(rollouts.returns.shape):
        if episode % episodes == 0:
            env.unwrapped.set_task(rollouts.tasks[row])
        obs, _ = env.reset()
        for action in rollouts.actions[row, episode]:
            next_obs, reward, terminated, truncated, info = env.step(action)
            yield (
                obs,
                action,
                reward,
                next_obs,
                terminated,
                truncated,
                row,
                episode,
                info["task_id"],
            )
            if terminated or truncated:
                break
            obs = next_obs


@given(
    family=st.sampled_from(["point-nav", "point-sparse"]),
    horizon=st.integers(3, 12),
    repeat=st.integers(1, 3),
    episodes=st.integers(1, 2),
    wrappers=st.sampled_from(WRAPPERS),
    speeds=st.lists(st.sampled_from([0.0, 0.4, 1.0]), min_size=1, max_size=3),
)
@example("point-nav", 9, 1, 2, ["rl2"], [1.0, 0.0, 0.4])
@example("point-sparse", 11, 2, 2, ["end_on_success", "rl2"], [1.0, 0.0])
def test_transitions_are_the_steps_of_a_single_environment(
    family, horizon, repeat, episodes, wrappers, speeds
):
    tasks = mb.ML1(family, horizon=horizon).train_tasks
    options = {"wrappers": wrappers, "action_repeat": repeat}
    with mb.Sampler(tasks, 3, len(speeds), threads=1, **options) as sampler:
        batch = sampler.sample_tasks()
        rollouts = sampler.collect(approach(batch, speeds), batch, episodes)
    steps = rollouts.transitions()
    names = "obs actions rewards next_obs terminated truncated task_row episode task_id"
    expected = zip(*replay(tasks, rollouts, episodes, **options), strict=True)
    for name, values in zip(names.split(), expected, strict=True):
        np.testing.assert_array_equal(getattr(steps, name), values, err_msg=name)
    assert np.array_equal(steps.agent_info["x"], steps.obs[:, 0])
    assert [batch[row].id for row in steps.task_row] == steps.task_id.tolist()
    next_obs = rollouts.next_obs
    assert (next_obs.shape, next_obs.dtype) == (rollouts.obs.shape, rollouts.obs.dtype)
    assert np.array_equal(next_obs[rollouts.valid], steps.next_obs)
    assert not next_obs[~rollouts.valid].any()


@pytest.fixture(scope="module")
def rollouts():
    tasks = mb.ML1("point-nav", horizon=8).train_tasks
    with mb.Sampler(tasks, 3, 2, threads=1) as sampler:
        return sampler.collect(approach(tasks[:3], [1.0, 0.0]), tasks[:3])


def test_an_arrival_terminates_and_the_time_limit_truncates(rollouts):
    steps = rollouts.transitions()
    assert steps.episode[steps.terminated].tolist() == [0, 0, 0]
    assert steps.episode[steps.truncated].tolist() == [1, 1, 1]
    goals = [task.goal for task in rollouts.tasks]
    np.testing.assert_allclose(steps.next_obs[steps.terminated, :2], goals, atol=0.01)
    assert len(steps) == rollouts.valid.sum() < rollouts.valid.size
    assert repr(steps) == f"<Transitions of {len(steps)} steps>"


@pytest.mark.parametrize(("index", "rows"), [(1, [1]), (slice(1, 3), [1, 2]), (slice(0), [])])
def test_a_part_has_the_transitions_of_its_tasks(rollouts, index, rows):
    whole, part = rollouts.transitions(), rollouts[index].transitions()
    own = np.isin(whole.task_row, rows)
    assert np.array_equal(part.next_obs, whole.next_obs[own])
    assert np.array_equal(part.episode, whole.episode[own])
    assert [rollouts[index].tasks[row].id for row in part.task_row] == whole.task_id[own].tolist()
    assert np.array_equal(rollouts[index].next_obs, rollouts.next_obs[index])


def test_editing_transitions_leaves_the_rollouts_alone(rollouts):
    before, steps = pickle.dumps(rollouts), rollouts.transitions()
    for values in (steps.obs, steps.next_obs, steps.rewards, *steps.env_info.values()):
        values[:] = 0
    assert pickle.dumps(rollouts) == before


def test_dict_observations_and_an_environments_own_time_limit():
    class Counter(gymnasium.Env):
        action_space = spaces.Discrete(2)
        observation_space = spaces.Dict(clock=spaces.Dict(count=spaces.Discrete(20)))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.count = 10
            return {"clock": {"count": self.count}}, {}

        def step(self, action):
            self.count += 1
            return {"clock": {"count": self.count}}, 0.0, bool(action), self.count == 13, {}

    mb.from_gymnasium("counter", Counter, {"x": mb.Uniform(0, 1)}, lambda *_: None, horizon=5)
    with mb.Sampler(mb.ML1("counter").train_tasks, 1, 2, threads=1) as sampler:
        rollouts = sampler.collect(lambda obs, rng: np.array([[0, 1]]))
    assert rollouts.next_obs["clock"]["count"].tolist() == [[[11, 12, 13, 0, 0], [11, 0, 0, 0, 0]]]
    steps = rollouts.transitions()
    assert steps.obs["clock"]["count"].tolist() == [10, 11, 12, 10]
    assert steps.next_obs["clock"]["count"].tolist() == [11, 12, 13, 11]
    assert (steps.truncated.tolist(), steps.terminated.tolist()) == ([0, 0, 1, 0], [0, 0, 0, 1])


def test_normalised_next_observations_are_on_the_scale_of_the_observations():
    tasks = mb.ML1("point-nav", horizon=4).train_tasks
    with mb.Sampler(tasks, 2, 1, threads=1, wrappers=["normalize_observation"]) as sampler:
        for _ in range(2):
            steps = sampler.collect(lambda obs, rng: np.full((2, 1, 2), -1.0)).transitions()
    strides = (steps.next_obs - steps.obs)[:, :2]
    assert strides[0, 0] < -0.5  # A raw stride is -0.1.
    np.testing.assert_allclose(strides, strides[0, 0], rtol=1e-5)


def test_transitions_reveal_no_hidden_task():
    tasks, seen = mb.ML1("point-nav", horizon=3).test_tasks[:2], []

    def adapt(policy, rollouts):
        seen.append(rollouts.transitions())
        return policy

    mb.evaluate(lambda obs, rng: obs[..., :2] * 0 + 1, tasks, adapt, hide_tasks=True)
    (steps,) = seen
    np.testing.assert_allclose((steps.next_obs - steps.obs)[:, :2], 0.1, rtol=1e-5)
    assert (set(steps.env_info), set(steps.task_row)) == ({"step", "success", "diverged"}, {0, 1})
    with pytest.raises(mb.ConfigError, match=r"task_id.* is hidden from adapt"):
        _ = steps.task_id


def test_rollouts_that_the_release_stored_have_transitions():
    pickled, _ = pickle.loads((SAMPLES / "pickles-1" / "rollouts.pkl").read_bytes())
    for rollouts in (mb.Rollouts.load(SAMPLES / "rollouts-1.npz"), pickle.loads(pickled)):
        steps = rollouts.transitions()
        for row, episode in np.ndindex(rollouts.returns.shape):
            seen = rollouts.obs[row, episode][rollouts.valid[row, episode]]
            own = (steps.task_row == row) & (steps.episode == episode)
            assert np.array_equal(steps.next_obs[own], [*seen[1:], rollouts.last_obs[row, episode]])
            assert set(steps.task_id[own]) == {rollouts.tasks[row].id}


@pytest.mark.parametrize("copy", [lambda r: r.transitions(), lambda r: r.next_obs])
@pytest.mark.parametrize("foreseen", [True, False])
def test_a_copy_that_cannot_fit_says_how_to_take_less(copy, foreseen, monkeypatch):
    tasks = mb.ML1("point-nav", horizon=4).train_tasks
    with mb.Sampler(tasks, 2, 2) as sampler:
        rollouts = sampler.collect(lambda obs, rng: obs[..., :2])
    if not foreseen:
        monkeypatch.setattr("metabench.runtime.rollouts.check_fits", lambda *_: None)
    huge = np.broadcast_to(np.uint8(0), (2, 2, 4, 10**14))
    with pytest.raises(mb.ConfigError, match=r"would need .* GB.* one task at a time"):
        copy(dataclasses.replace(rollouts, obs=huge))
