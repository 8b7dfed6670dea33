"""Users' own wrappers: what they can do, and what they are told when they go wrong."""

import dataclasses
import pickle
import threading

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence

import metabench as mb
from metabench.wrappers import Wrapper
from tests.wrappers.own import Clip, EndAtRandom, Everything

POINT = mb.ML1("point-nav", horizon=6, random_init=True).train_tasks[:4]
OWN = "tests.wrappers.own"


def noise(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2))


def collect(wrappers, tasks=POINT, policy=noise, **options):
    with mb.Sampler(tasks, 4, 2, wrappers=wrappers) as sampler:
        return sampler.collect(policy, **options)


def made_of(change=lambda self, t, memory: None, **members):
    return type("Mine", (Wrapper,), {"apply": change, **members})()


def running(statement, **members):
    """A wrapper whose `apply(self, t, memory)` is that one statement."""
    scope = {"np": np}
    exec(f"def apply(self, t, memory): {statement}", scope)
    return made_of(scope["apply"], **members)


def test_sparse_reward_is_1_in_solved_steps_and_returns_stay_dense():
    tasks = mb.ML1("reach", horizon=60).train_tasks[:4]
    with (
        mb.Sampler(tasks, 4, 1) as plain,
        mb.Sampler(tasks, 4, 1, wrappers=["sparse_reward"]) as sparse,
    ):
        dense, rollouts = (each.collect(mb.expert(tasks), tasks) for each in (plain, sparse))
    assert 0 < rollouts.rewards.mean() < 1
    assert np.array_equal(rollouts.rewards, dense.env_info["success"])
    assert np.array_equal(rollouts.returns, dense.returns)


def test_sparse_reward_needs_success_and_comes_before_what_reads_rewards():
    with pytest.raises(mb.ConfigError, match="no notion of success to reward"):
        mb.make(mb.ML1("cheetah-vel").train_tasks, wrappers=["sparse_reward"])
    for reader in ("rl2", "normalize_reward"):
        with pytest.raises(mb.ConfigError, match=f"list sparse_reward before {reader}"):
            mb.make(POINT, wrappers=[reader, "sparse_reward"])


def test_a_change_in_place_reaches_the_rollouts_and_later_wrappers_but_not_the_simulator():
    plain = collect([])
    rollouts = collect([Clip(0.3), running("t.obs *= 0.5"), "rl2"])
    assert (np.abs(plain.rewards) > 0.3).any()
    assert np.array_equal(rollouts.rewards, plain.rewards.clip(-0.3, 0.3))
    assert np.array_equal(rollouts.obs[..., :4], plain.obs * 0.5)
    assert rollouts.obs[..., 1:, -2] == pytest.approx(rollouts.rewards[..., :-1])
    assert np.array_equal(rollouts.returns, plain.returns)


def test_a_transition_holds_each_rows_own_step_goal_and_task():
    def change(self, t, memory):
        if t.actions is not None:
            t.reward = t.step + 100 * t.goal[:, 0] + 1000 * t.task_index + t.actions[:, 0]

    rollouts = collect([EndAtRandom(), made_of(change)], episodes=3)
    info, valid = rollouts.env_info, rollouts.valid
    expected = info["step"] + 100 * info["goal"][..., 0] + 1000 * info["task_index"]
    assert not valid.all()
    assert rollouts.rewards[valid] == pytest.approx((expected + rollouts.actions[..., 0])[valid])


def test_draws_differ_between_slots_steps_episodes_and_wrappers():
    first, second = (running(f"t.obs[:, {i}] = t.draws.uniform('x') / 2") for i in (0, 1))
    drawn = collect([first, second], episodes=3).obs[..., :2]
    assert len(np.unique(drawn)) == drawn.size


def test_an_autoreset_gives_no_reward_and_no_ending():
    always = running("t.reward -= 5; t.terminated[:] = True", ends_episodes=True)
    envs = mb.make_vec(POINT, 2, wrappers=[always])
    envs.reset(seed=0)
    ended, reset = (envs.step(np.zeros((2, 2))) for _ in range(2))
    assert (ended[1] <= -5).all()
    assert ended[2].all()
    assert not reset[1].any()
    assert not reset[2].any()


def test_memory_survives_a_reset_and_clears_at_set_task():
    env = mb.make(POINT, wrappers=[Everything(noise=0)])
    assert env.reset(seed=0)[0][-1] == 0
    obs, reward, *_ = env.step([1, 1])
    assert obs[-1] == env.reset()[0][-1] == np.float32(reward) != 0
    assert env.reset(options={"task": POINT[1]})[0][-1] == 0


def test_gymnasiums_checker_accepts_an_environment_with_a_wrapper():
    check_env(mb.make(POINT, wrappers=[Clip(0.1)]), skip_render_check=True)


def test_an_environment_learns_at_every_step_and_a_sampler_after_training_collects():
    envs = mb.make_vec(POINT, 3, wrappers=[online := Everything()])
    envs.reset(seed=0)
    for _ in range(2):
        envs.step(np.ones((3, 2)))
    assert online.count == 6
    with mb.Sampler(POINT, 4, 2, wrappers=[wrapper := Everything()]) as sampler:
        sampler.collect(noise, training=False)
        assert wrapper.count == 0
        rollouts = sampler.collect(noise)
    assert wrapper.count == 48
    assert wrapper.total == pytest.approx(rollouts.returns.sum())


def test_a_sampler_resumes_exactly_and_only_with_the_same_arguments(tmp_path):
    with mb.Sampler(POINT, 4, 2, wrappers=[Everything()]) as sampler:
        sampler.collect(noise)
        sampler.save(tmp_path / "state.json")
        expected = vars(sampler.collect(noise))
    with mb.Sampler(POINT, 4, 2, wrappers=[Everything]) as sampler:
        sampler.load(tmp_path / "state.json")
        assert data_equivalence(vars(sampler.collect(noise)), expected, exact=True)
    with pytest.raises(mb.ConfigError, match=r"saved with wrappers=\['Everything\(noise=0.1\)'\]"):
        mb.Sampler(POINT, 4, 2, wrappers=[Everything(0.2)]).load(tmp_path / "state.json")


class Agent:
    def eval_action(self, obs):
        return np.ones((len(obs), 2))

    def reset(self, mask):
        pass


@pytest.mark.parametrize("policy", [noise, Agent()])
def test_evaluation_names_a_wrapper_leaves_it_as_it_was_and_scores_raw_returns(policy):
    wrapper = Everything()
    result = mb.evaluate(policy, POINT, None, 0, wrappers=[Clip(0.01), wrapper])
    assert list(result.protocol["wrappers"]) == ["Clip(limit=0.01)", "Everything(noise=0.1)"]
    assert (wrapper.count, wrapper.total, wrapper.frozen) == (0, 0, False)
    assert result.mean_return == mb.evaluate(policy, POINT, None, 0).mean_return


def test_a_wrapper_that_ends_episodes_is_treated_as_end_on_success_is():
    with pytest.raises(mb.ConfigError, match="whole episodes, and with EndAtRandom"):
        mb.evaluate(noise, POINT, wrappers=[EndAtRandom()])
    with pytest.raises(mb.ConfigError, match="list EndAtRandom before rl2"):
        mb.make(POINT, wrappers=["rl2", EndAtRandom()])


class Split(Wrapper):
    def observation_space(self, space, tasks):
        return spaces.Dict(state=space, picture=spaces.Box(0, 255, (2, 2), np.uint8))

    def apply(self, transition, memory):
        picture = np.zeros((1, 2, 2), int) + transition.step[:, None, None]
        transition.obs = {"state": transition.obs, "picture": picture}


def test_wrappers_make_and_read_dict_observations():
    def policy(obs, rng):
        return noise(obs["state"], rng)

    rollouts = collect([Split(), running("t.obs['picture'] *= 2")], policy=policy)
    assert np.array_equal(rollouts.obs["state"], collect([]).obs)
    assert rollouts.obs["picture"].dtype == np.uint8
    assert rollouts.obs["picture"][0, 0, :, 0, 0].tolist() == [0, 2, 4, 6, 8, 10]
    for statement, message in [
        ("del t.obs['state']", r"a dict of \[.*\], got \['picture'\]"),
        ("t.obs['picture'] = t.obs['picture'] / 2", r"integers in transition.obs\['picture'\]"),
        ("t.obs['picture'] = t.obs['picture'].astype(int) + 256", "left 256 in"),
    ]:
        with pytest.raises(mb.ConfigError, match=message):
            collect([Split(), running(statement)], policy=policy)


def test_named_parts_last_only_while_they_are_in_their_places():
    parts = mb.make(POINT).observation_parts
    assert parts
    assert mb.make(POINT, wrappers=[Everything()]).observation_parts == parts
    shorter = made_of(observation_space=lambda self, space, tasks: spaces.Box(-9, 9, (3,)))
    assert mb.make(POINT, wrappers=[shorter]).observation_parts == {}


@pytest.mark.parametrize(
    "expression",
    ["np.broadcast_to(x, x.shape)", "np.asfortranarray(x)", "x.astype(float)", "x.tolist()"],
)
def test_any_kind_of_array_can_be_handed_on_to_the_compiled_wrappers(expression):
    change = running(f"t.obs, t.reward = ({expression} for x in (t.obs, t.reward))")
    for later in (["rl2"], ["normalize_observation", "normalize_reward"]):
        changed, plain = vars(collect([change, *later])), vars(collect(later))
        assert list(changed["wrappers"]) == [repr(change), *plain["wrappers"]]
        assert data_equivalence(changed | {"wrappers": plain["wrappers"]}, plain, exact=True)


def test_an_observation_that_the_family_left_outside_its_space_is_not_blamed_on_a_wrapper():
    @mb.register("overshooting-point")
    class Overshooting(type(POINT.definitions[0])):
        observation_space = spaces.Box(-0.01, 0.01, (4,))

    tasks = mb.ML1("overshooting-point", horizon=6).train_tasks
    assert np.abs(collect([Clip(1)], tasks).obs).max() > 0.01


COUNT = {"memory": lambda self, space, tasks: {"count": ()}}
MISTAKES = [
    ("self.last = t.obs", {}, "changed self.last"),
    ("self.calls += 1", {"calls": 0}, "changed self.calls"),
    ("self.seen.append(1)", {"seen": []}, "changed self.seen"),
    ("self.total += (t.step == 5).any()", {"total": np.zeros(1)}, "changed self.total"),
    ("t.reward += self.rng.normal()", {"rng": np.random.default_rng(0)}, "changed self.rng"),
    ("t.reward += np.random.random(len(t.obs))", {}, "two results for one input"),
    ("t.reward -= t.reward.mean()", {}, "reward depend on the other rows"),
    ("memory['count'] += np.arange(len(t.obs))", COUNT, "memory depend on the other rows"),
    ("t.success[:] = True", {}, "changed transition.success"),
    ("t.success = ~t.success", {}, "changed transition.success"),
    ("t.goal += 1", {}, "changed transition.goal"),
    ("t.task_index += 1", {}, "changed transition.task_index"),
    ("t.tasks = t.tasks[:1]", {}, "changed transition.tasks"),
    ("t.truncated |= t.step == 2", {}, "changed transition.truncated"),
    ("t.step.any() and t.actions.fill(0.123)", {}, "changed transition.actions"),
    ("t.rewards = t.reward * 2", {}, "transition.rewards, .* Did you mean 'reward'"),
    ("return t.obs * 2", {}, "returned a value"),
    ("t.reward = 1.0", {}, r"transition.reward with the shape \(3,\), .* got \(\)"),
    ("t.reward = t.reward[:, None]", {}, r"got \(3, 1\)"),
    ("t.reward = None", {}, "numbers in transition.reward, got NoneType"),
    ("t.reward[:] = np.inf", {}, "gave the reward inf"),
    ("t.obs = t.obs[0]", {}, r"shape \(3, 4\), .* got \(4,\)"),
    ("t.obs = t.obs[:, :2]", {}, "observation_space.* declares another"),
    ("t.obs[:, 1] = 1000", {}, r"left 1000.0 in transition.obs\[0, 1\], which is outside"),
    ("t.obs[:, 1] = np.nan", {}, "left nan in"),
    ("t.terminated = t.step", {}, "bools in transition.terminated"),
    ("t.terminated = t.step == 2", {}, "Set ends_episodes = True"),
    ("t.obs *= 0.5", {"ends_episodes": True}, "Make two wrappers"),
    ("memory['other'] = t.reward", COUNT, r"memory\['other'\]"),
    ("memory['count'] = t.obs", COUNT, r"memory\['count'\] with the shape \(3,\)"),
]


@pytest.mark.parametrize(
    ("statement", "members", "message"), MISTAKES, ids=[m[0] for m in MISTAKES]
)
def test_a_mistake_in_apply_is_named_and_ends_the_episodes(statement, members, message):
    envs = mb.make_vec(POINT, 3, wrappers=[running(statement, **members)])

    def play():
        envs.reset(seed=0)
        for _ in range(6):
            envs.step(np.ones((3, 2)))

    with pytest.raises(mb.ConfigError, match=f"Mine.apply .*{message}"):
        play()
    with pytest.raises(mb.ResetNeeded):
        envs.step(np.ones((3, 2)))


def test_an_ending_cannot_be_taken_back():
    with pytest.raises(mb.ConfigError, match="cleared terminated"):
        collect([EndAtRandom(), running("t.terminated[:] = False")])


def test_a_large_table_is_watched_too_and_rounding_is_not_a_mistake():
    wrapper = running("t.reward = (t.obs @ self.weights).mean(axis=1)")
    wrapper.weights = np.random.default_rng(0).normal(size=(4, 10_000)).astype(np.float32)
    collect([wrapper], episodes=5)
    changing = running("self.weights[0, 0] += t.step.any()")
    changing.weights = wrapper.weights
    with pytest.raises(mb.ConfigError, match=r"changed self\.weights"):
        collect([changing])


class Forgetful(Wrapper):
    def __init__(self, limit):
        self.low = -limit

    def apply(self, transition, memory):
        pass


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (Clip, r"missing a required argument: 'limit'. Pass an instance, Clip\(...\)"),
        (type("Empty", (Wrapper,), {}), "must define 'apply'"),
        (lambda transition: None, "is not an mb.wrappers.Wrapper"),
        (made_of(lambda self, transition: None), r"apply\(self, transition, memory\)"),
        (Forgetful(1), "does not keep `limit`"),
        (made_of(__repr__=object.__repr__), "memory address"),
        (made_of(observation_space=spaces.Discrete(2)), "observation_space must be a method"),
        (made_of(observation_space=lambda *_: None), "must return a Gymnasium space, got None"),
        (made_of(memory=lambda *_: {"count": 1}), "must return the shapes"),
        (made_of(lock=threading.Lock()), "Mine cannot be pickled"),
        (made_of(state_dict=lambda self: {"mean": np.zeros(2)}), "JSON can hold"),
        ("not_imported:Clip", "metabench --import not_imported"),
        (f"{OWN}:Clap", "Did you mean 'Clip'"),
        ("os:system", "no subclass of mb.wrappers.Wrapper named 'system'"),
        ({f"{OWN}:Clip": {"limt": 1}}, "takes the options: limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_the_class_is_named_when_a_sampler_is_made(wrapper, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.Sampler(POINT, wrappers=[wrapper])


class Tally:
    def __init__(self, counts=None):
        self.counts = counts or {}


@pytest.mark.parametrize(
    ("value", "save", "load", "restored"),
    [
        (np.float64(0.1), float, float, True),
        (np.ones(2, np.float32), np.ndarray.tolist, lambda x: np.array(x, np.float32), True),
        (Tally({"a": np.int64(1)}), lambda x: 1, lambda n: Tally({"a": n}), True),
        (np.ones(2, np.float32), np.ndarray.tolist, np.array, False),
        (np.ones(2), np.ndarray.tolist, list, False),
        ({7: 1}, dict, dict, False),  # JSON's keys are strings.
        (Tally({"a": 2}), lambda x: 1, lambda n: Tally({"a": n}), False),
        (3, lambda x: None, lambda x: 0, False),
    ],
)
def test_what_learn_changes_must_come_back_from_a_saved_state(value, save, load, restored):
    wrapper = made_of(
        learn=lambda self, memory: setattr(self, "x", value),
        state_dict=lambda self: {"x": save(value)},
        load_state_dict=lambda self, state: setattr(self, "x", load(state["x"])),
    )
    if restored:
        collect([wrapper])
    else:
        with pytest.raises(mb.ConfigError, match=r"learn changed self\.x, which a resumed run"):
            collect([wrapper])


def test_learn_may_not_change_the_name():
    class Decaying(Clip):
        def learn(self, memory):
            self.limit /= 2

    with pytest.raises(mb.ConfigError, match=r"from Decaying\(limit=1\) to Decaying\(limit=0.5\)"):
        collect([Decaying(1)])


def test_a_name_shows_the_arguments_and_nothing_that_differs_between_processes():
    class Wider(Clip):
        def __init__(self, more, **options):
            super().__init__(**options)
            self.more = more

    more = [np.float32(0.5), noise, {"b", "a"}, {"key": object()}, np.arange(2)]
    name = "Wider(more=[0.5, noise, {'a', 'b'}, {'key': <object>}, [0, 1]], limit=1)"
    assert repr(Wider(more, limit=1)) == name
    names = {repr(Clip(np.arange(5000) == at)) for at in (2000, 2000, 2001)}
    assert len(names) == 2
    assert max(map(len, names)) < 50


@dataclasses.dataclass(frozen=True)
class Scale(Wrapper):
    factor: float = 2.0

    def apply(self, transition, memory):
        transition.reward *= self.factor


def test_a_frozen_dataclass_is_a_wrapper_too():
    assert np.array_equal(collect([Scale()]).rewards, 2 * collect([]).rewards)
    assert (
        mb.evaluate(noise, POINT, wrappers=[Scale]).protocol["wrappers"][0] == "Scale(factor=2.0)"
    )
    assert pickle.loads(pickle.dumps(mb.make(POINT, wrappers=[Scale(3)]))).wrappers == (Scale(3),)
