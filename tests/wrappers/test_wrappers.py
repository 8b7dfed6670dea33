import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import metabench as mb
from metabench.wrappers import NormalizeObservation, NormalizeReward, OneHotFamily

POINT = mb.ML1("point-nav", horizon=4, random_init=True).train_tasks
BANDIT = mb.ML1("bandit", arms=3, pulls=2).train_tasks
MIXED = mb.MT1("push", horizon=2).train_tasks[:2] + mb.MT1("reach", horizon=2).train_tasks[:2]


def noise(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2))


def test_one_hot_follows_the_slots_family():
    envs = mb.make_vec(MIXED, 2, wrappers=["one_hot"])
    part = envs.observation_parts["family"]
    assert envs.reset()[0][:, part].tolist() == [[1, 0], [0, 1]]
    assert envs.reset(options={"task": MIXED[3]})[0][:, part].tolist() == [[0, 1], [0, 1]]


def test_one_hot_can_have_room_for_other_families():
    env = mb.make(MIXED, wrappers=[OneHotFamily(["reach", "pick-place", "push"])])
    assert env.reset()[0][39:].tolist() == [0, 0, 1]
    with pytest.raises(mb.ConfigError, match="no place for push-v1"):
        mb.make(MIXED, wrappers=[OneHotFamily(["reach"])])


def test_rl2_memory_survives_reset_and_clears_at_set_task():
    env = mb.make(POINT, wrappers=["rl2"])
    assert not env.reset(seed=0)[0][4:].any()
    for step in range(4):
        obs, reward, *_ = env.step([5.0, -0.5])
        assert obs[4:] == pytest.approx([1, -0.5, reward, float(step == 3)])
    assert np.array_equal(env.reset()[0][4:], obs[4:])
    env.set_task(POINT[1])
    assert not env.reset()[0][4:].any()


def test_rl2_carries_a_trial_across_episodes_and_clears_at_each_collect():
    with mb.Sampler(BANDIT, 2, 3, wrappers=["rl2"]) as sampler:
        assert sampler.observation_space.shape == (8,)
        for _ in range(2):
            rollouts = sampler.collect(lambda obs, rng: rng.integers(3, size=(2, 3)), episodes=2)
            memory = rollouts.obs[..., 3:].reshape(6, 4, 5)
            actions, rewards = rollouts.actions.reshape(6, 4), rollouts.rewards.reshape(6, 4)
            assert not memory[:, 0].any()
            assert np.array_equal(memory[:, 1:, :3], np.eye(3)[actions[:, :-1]])
            assert np.array_equal(memory[:, 1:, 3], rewards[:, :-1])
            assert (memory[..., 4] == [0, 0, 1, 0]).all()


def test_ending_on_success_ends_each_slot_by_itself():
    tasks = mb.ML1("reach").train_tasks[:4]
    with mb.Sampler(tasks, 4, 1, wrappers=["end_on_success"]) as sampler:
        rollouts = sampler.collect(mb.expert(tasks), tasks, episodes=2)
    assert np.array_equal(rollouts.terminated, rollouts.env_info["success"])
    assert (rollouts.terminated.sum(axis=2) == 1).all()
    assert len(set(rollouts.valid.sum(axis=2).ravel())) > 1


def test_ending_on_success_triggers_autoreset():
    tasks = mb.ML1("bandit").train_tasks[:2]
    envs = mb.make_vec(tasks, 2, wrappers=["end_on_success"])
    envs.reset()
    actions = [tasks[0].goal.argmax(), tasks[1].goal.argmin()]
    assert envs.step(actions)[2].tolist() == [True, False]
    assert envs.step(actions)[4]["step"].tolist() == [0, 2]


def test_statistics_are_frozen_during_a_collect_and_updated_after_it():
    normalizer = NormalizeObservation()
    with mb.Sampler(POINT, 5, 4, wrappers=[normalizer]) as sampler, mb.Sampler(POINT, 5, 4) as raw:
        first, seen = sampler.collect(noise), raw.collect(noise)
        assert first.obs == pytest.approx(seen.obs)
        values = np.concatenate([seen.obs[seen.valid], seen.last_obs.reshape(-1, 4)]).astype(float)
        mean, variance = values.mean(axis=0), values.var(axis=0)
        assert normalizer.mean == pytest.approx(mean)
        assert normalizer.variance == pytest.approx(variance)
        second, seen = sampler.collect(noise, training=False), raw.collect(noise)
    expected = (seen.obs[seen.valid] - mean) / np.sqrt(variance + 1e-8)
    assert second.obs[second.valid] == pytest.approx(expected, abs=1e-5)
    assert normalizer.count == len(values)


def test_an_environments_statistics_follow_every_step_until_frozen():
    normalizer = NormalizeObservation()
    envs, raw = mb.make_vec(POINT, 3, wrappers=[normalizer]), mb.make_vec(POINT, 3)
    envs.reset(seed=0)
    seen = [raw.reset(seed=0)[0]]
    for _ in range(9):
        assert envs.step(np.ones((3, 2)))[0] in envs.observation_space
        seen.append(raw.step(np.ones((3, 2)))[0])
    normalizer.frozen = True
    envs.step(np.ones((3, 2)))
    assert normalizer.count == 30
    assert normalizer.variance == pytest.approx(np.concatenate(seen).astype(float).var(axis=0))


def test_rewards_are_scaled_by_the_discounted_returns_deviation_and_returns_stay_raw():
    normalizer = NormalizeReward(gamma=0.5)
    with mb.Sampler(POINT, 5, 4, wrappers=[normalizer]) as sampler, mb.Sampler(POINT, 5, 4) as raw:
        sampler.collect(noise)
        seen = raw.collect(noise)
        steps = np.arange(4)
        discounted = seen.rewards @ np.triu(0.5 ** (steps - steps[:, None]))
        second, unscaled = sampler.collect(noise), raw.collect(noise)
    assert second.rewards == pytest.approx(unscaled.rewards / discounted[seen.valid].std())
    assert np.array_equal(second.returns, unscaled.returns)


def test_statistics_can_be_saved_and_loaded_but_not_into_the_wrong_place(tmp_path):
    learned, path = NormalizeObservation(), tmp_path / "statistics.json"
    env = mb.make(POINT, wrappers=[learned])
    env.reset(seed=0), env.reset(), env.reset()
    learned.save(path)
    learned.frozen, loaded = True, NormalizeObservation(frozen=True)
    loaded.load(path)
    assert np.array_equal(mb.make(POINT, wrappers=[loaded]).reset(seed=1)[0], env.reset(seed=1)[0])
    with pytest.raises(mb.FormatError, match="not NormalizeReward"):
        NormalizeReward().load(path)
    with pytest.raises(mb.ConfigError, match=r"shape \(4,\)"):
        mb.make(MIXED, wrappers=[loaded])


def test_a_wrapped_environment_passes_gymnasiums_checker():
    wrappers = ["end_on_success", "one_hot", "rl2", {"normalize_observation": {"frozen": True}}]
    check_env(mb.make(POINT, wrappers=wrappers), skip_render_check=True)


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (["rl^2"], "Did you mean 'rl2'"),
        ("rl2", "must be a list"),
        ([{"normalize_reward": {"gama": 1}}], "gamma, clip, frozen"),
        ([{"normalize_reward": {"gamma": 2}}], "from 0 to 1"),
        ([lambda env: env], "go around the environment"),
    ],
)
def test_bad_wrappers_are_named(wrappers, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.make(POINT, wrappers=wrappers)


def test_a_one_hot_code_keeps_its_meaning_on_other_sets():
    wrappers = mb.make(MIXED, wrappers=["one_hot"]).wrappers
    assert mb.make(MIXED[2:], wrappers=wrappers).reset()[0][39:].tolist() == [0, 1]
    with pytest.raises(mb.ConfigError, match="no place for door-open-v1"):
        mb.make(mb.MT1("door-open").train_tasks, wrappers=wrappers)


def test_rl2_may_not_miss_the_endings_of_a_later_wrapper():
    with pytest.raises(mb.ConfigError, match="end_on_success before rl2"):
        mb.make(POINT, wrappers=["rl2", "end_on_success"])


def test_statistics_may_be_arrays_and_damaged_ones_are_named():
    normalizer = mb.wrappers.NormalizeObservation()
    state = normalizer.state_dict() | {"count": 3, "mean": np.ones(2), "variance": (1, 4.0)}
    normalizer.load_state_dict(state)
    for damage, message in [
        ({"count": "3"}, "at 'count'"),
        ({"count": float("inf")}, "negative or NaN"),
        ({"mean": [1.0]}, "differ in length"),
        ({"variance": [1, -1]}, "negative or NaN"),
    ]:
        with pytest.raises(mb.FormatError, match=message):
            normalizer.load_state_dict(state | damage)
    assert normalizer.variance.tolist() == [1, 4]
