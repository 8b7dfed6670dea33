"""`action_repeat=` in environments and Samplers, against holding each action by hand."""

import csv
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import metabench as mb
from metabench.runtime.policies import RandomPolicy, ZeroPolicy

NOISE = {"action_noise": 0.2, "observation_noise": 0.01}


class Blinking(mb.Family):
    """Step n shows n and pays n. Only the step `solved` is a success, and the step `last` ends it."""

    horizon = 8
    task_space = {"solved": mb.Uniform(0, 99), "last": mb.Uniform(0, 99)}
    action_space = spaces.Box(-1.0, 1.0, (1,))
    observation_space = spaces.Box(0.0, 99.0, (1,))

    def start(self, task, draws):
        return {"n": np.zeros(len(task["last"]))}

    def step(self, state, actions, draws):
        state["n"] = n = state["n"] + 1
        return mb.Outcome(n, n == state["solved"], n == state["last"])

    def observe(self, state):
        return state["n"][:, None]


def blinking(*steps):
    """A task for each pair of the step that is solved and the last one."""
    mb.register("blinking")(type("Registered", (Blinking,), {}))
    return mb.TaskSet([mb.Task("blinking", {"solved": at, "last": last}) for at, last in steps])


def hold(env, action, count):
    total, solved = 0.0, False
    for _ in range(count):
        obs, reward, terminated, truncated, info = env.step(action)
        total, solved = total + reward, solved or info.get("success")
        if terminated or truncated:
            break
    info["step"] = -(-info["step"] // count)
    more = {"repeat_success": solved} if "success" in info else {}
    return obs, total, terminated, truncated, info | more


@pytest.mark.parametrize("repeat", [2, 3, 20])
@pytest.mark.parametrize(
    "family", ["pick-place", "door-open", "point-nav", "bandit", "cheetah-vel", "hopper-params"]
)
def test_an_environment_equals_holding_each_action_by_hand(family, repeat):
    tasks = mb.ML1(family, horizon=20, tasks_per_family=1).train_tasks
    noise = {name: NOISE[name] for name in NOISE if name in tasks.definitions[0].parameters}
    held, plain = (mb.make(tasks, randomize=noise, action_repeat=n) for n in (repeat, 1))
    held.action_space.seed(0)
    for seed in (0, None):
        assert np.array_equal(held.reset(seed=seed)[0], plain.reset(seed=seed)[0])
        ended = False
        while not ended:
            outcome = held.step(action := held.action_space.sample())
            assert data_equivalence(outcome, hold(plain, action, repeat), exact=True)
            ended = outcome[2] or outcome[3]


@pytest.mark.parametrize("workers", [0, 2])
def test_slots_that_end_at_different_steps_equal_single_environments(workers):
    tasks = mb.ML1("hopper-params", random_init=True, horizon=40).train_tasks[:4]
    singles = [mb.make(tasks) for _ in tasks]
    with mb.make_vec(tasks, 4, workers, action_repeat=3, autoreset_mode="same_step") as envs:
        envs.reset(seed=5, options={"task": list(tasks)})
        for slot, env in enumerate(singles):
            env.reset(seed=5 + slot, options={"task": tasks[slot]})
        envs.action_space.seed(0)
        endings = set()
        for _ in range(30):
            obs, rewards, terminated, *_ = envs.step(actions := envs.action_space.sample())
            endings.add(int(terminated.sum()))
            for slot, env in enumerate(singles):
                expected, reward, *ends, _ = hold(env, actions[slot], 3)
                assert np.array_equal(obs[slot], env.reset()[0] if any(ends) else expected)
                assert (rewards[slot], terminated[slot]) == (reward, ends[0])
    assert endings - {0, 4}, "some slots ended while the others went on"


def test_a_mixed_batch_of_tabletop_scenes_equals_single_environments():
    tasks = mb.ML10(horizon=7, tasks_per_family=1).train_tasks
    with mb.Sampler(tasks, 10, 1, action_repeat=3) as sampler:
        rollouts = sampler.collect(RandomPolicy(tasks))
    env = mb.make(tasks)
    for part in rollouts:
        env.reset(options={"task": part.tasks[0]})
        obs, rewards, *_ = zip(*(hold(env, action, 3) for action in part.actions[0]), strict=True)
        assert np.array_equal(obs, [*part.obs[0, 1:], part.last_obs[0]])
        assert np.array_equal(rewards, part.rewards[0])


@pytest.mark.parametrize("workers", [0, 2])
def test_rollouts_count_decisions_and_the_last_one_may_be_cut_short(workers):
    tasks = blinking((0, 0), (0, 4), (0, 3), (0, 1))
    with mb.Sampler(tasks, 4, 1, workers, action_repeat=3) as sampler:
        rollouts = sampler.collect([ZeroPolicy(tasks)] * 4, tasks)
    assert rollouts.rewards[:, 0].tolist() == [[6, 15, 15], [6, 4, 0], [6, 0, 0], [1, 0, 0]]
    assert rollouts.env_info["step"][:, 0].tolist() == [[1, 2, 3], [1, 2, 0], [1, 0, 0], [1, 0, 0]]
    assert rollouts.obs[0].ravel().tolist() == [0, 3, 6]
    assert rollouts.last_obs.ravel().tolist() == [8, 4, 3, 1]
    assert rollouts.returns.ravel().tolist() == [36, 10, 6, 1]
    assert np.argwhere(rollouts.truncated[:, 0]).tolist() == [[0, 2]]
    assert np.argwhere(rollouts.terminated[:, 0]).tolist() == [[1, 1], [2, 0], [3, 0]]
    assert sampler.steps == 7
    assert mb.make(tasks, action_repeat=3).max_path_length == 3


def test_a_success_inside_a_held_action_counts_for_any_step_and_not_for_the_last(tmp_path):
    tasks = blinking((2, 0), (3, 0), (7, 0), (8, 0), (9, 0), (5, 4))
    with mb.Sampler(tasks, 6, 1, action_repeat=3) as sampler:
        sampler.collect(ZeroPolicy(tasks), tasks).save(tmp_path / "held.npz")
    rollouts = mb.Rollouts.load(tmp_path / "held.npz")
    assert rollouts.success.ravel().tolist() == [1, 1, 1, 1, 0, 0]
    assert rollouts.final_success.ravel().tolist() == [0, 0, 0, 1, 0, 0]
    assert np.argwhere(rollouts.env_info["success"][:, 0]).tolist() == [[1, 0], [3, 2]]
    within = np.argwhere(rollouts.env_info["repeat_success"][:, 0])
    assert within.tolist() == [[0, 0], [1, 0], [2, 2], [3, 2]]


def test_info_has_repeat_success_only_where_actions_are_held():
    tasks = blinking((2, 0), (3, 0))
    held, plain = (mb.make_vec(tasks, 2, action_repeat=n, wrappers=["rl2"]) for n in (3, 1))
    assert held.reset()[1].keys() - plain.reset()[1].keys() == {"repeat_success", "_repeat_success"}
    info = held.step(np.zeros((2, 1)))[4]
    assert (info["success"].tolist(), info["repeat_success"].tolist()) == ([0, 1], [1, 1])
    dynamic = mb.wrappers.ActionRepeat(mb.make(tasks, action_repeat=3))
    dynamic.reset()
    assert dynamic.step((np.zeros(1), 2))[4]["repeat_success"]


def test_wrappers_see_decisions():
    tasks = blinking((6, 0), (5, 0))
    with mb.Sampler(tasks, 2, 1, wrappers=["end_on_success", "rl2"], action_repeat=3) as sampler:
        rollouts = sampler.collect(ZeroPolicy(tasks), tasks)
    assert rollouts.valid.sum(axis=2).tolist() == [[2], [3]]
    previous_reward = sampler.observation_parts["previous_reward"]
    assert rollouts.obs[1, 0, :, previous_reward].ravel().tolist() == [0, 6, 15]


def test_a_family_that_overwrites_its_actions_is_given_them_anew_in_each_step():
    @mb.register("halving")
    class Halving(Blinking):
        def step(self, state, actions, draws):
            actions /= 2
            return mb.Outcome(actions[:, 0])

    env = mb.make(mb.ML1("halving").train_tasks, action_repeat=4)
    env.reset()
    assert env.step([1.0])[1] == 2


def test_a_reward_that_is_not_a_number_inside_a_held_action_ends_the_episode():
    @mb.register("glitch")
    class Glitch(Blinking):
        def step(self, state, actions, draws):
            state["n"] = state["n"] + 1
            return mb.Outcome(np.where(state["n"] == 2, np.nan, 0))

    env = mb.make(mb.ML1("glitch").train_tasks, action_repeat=3)
    env.reset()
    assert env.step([0.0])[1:4] == (0, False, True)


def test_frames_play_in_real_time_also_in_a_copy():
    tasks = mb.ML1("point-nav").train_tasks
    env = mb.make(tasks, action_repeat=4)
    rates = {each.metadata["render_fps"] for each in (env, pickle.loads(pickle.dumps(env)))}
    assert rates == {mb.make(tasks).metadata["render_fps"] / 4}


@pytest.mark.parametrize("build", [mb.make, mb.make_vec, mb.Sampler])
@pytest.mark.parametrize(
    ("repeat", "message"),
    [(9, "=9 is longer than the horizon, 8"), *((bad, " must be") for bad in (0, 1.5, True, None))],
)
def test_a_bad_action_repeat_is_named(build, repeat, message):
    with pytest.raises(mb.ConfigError, match=f"action_repeat{message}"):
        build(blinking((0, 0)), action_repeat=repeat)


def test_a_samplers_state_continues_only_under_the_same_action_repeat():
    tasks = blinking((0, 0))
    state = mb.Sampler(tasks).state_dict()
    del state["settings"]["action_repeat"]  # As the first release saved it.
    mb.Sampler(tasks).load_state_dict(state)
    with pytest.raises(mb.ConfigError, match=r"action_repeat=1, but .* action_repeat=2"):
        mb.Sampler(tasks, action_repeat=2).load_state_dict(state)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_gymnasium_ids_take_it_and_their_time_limit_counts_decisions(make):
    env = make("metabench/ML1-train", family="point-nav", action_repeat=3, max_episode_steps=2)
    env.reset()
    steps = [env.step(np.full(env.action_space.shape, 0.1, np.float32)) for _ in range(2)]
    assert [np.any(truncated) for *_, truncated, _ in steps] == [False, True]
    assert steps[1][0].ravel()[:2] == pytest.approx([0.06, 0.06])


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize("repeat", [3, 12])
def test_the_verifier_gives_no_false_verdict_on_infos_logs_or_rollouts(tmp_path, mode, repeat):
    tasks = mb.MT1("point-nav", horizon=12, tasks_per_family=4).train_tasks
    envs = mb.make_vec(tasks, 3, autoreset_mode=mode, resample=True, action_repeat=repeat)
    infos = [envs.reset(seed=0)[1], *(envs.step(np.ones((3, 2)))[4] for _ in range(30))]
    names = ("task_id", "start_id", "step", "success", "repeat_success")
    with (tmp_path / "log.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["env", "action_repeat", *names, "goal_x", "goal_y"])
        for info in infos:
            columns = zip(*(info[name] for name in names), *info["goal"].T, strict=True)
            writer.writerows([slot, repeat, *row] for slot, row in enumerate(columns))
    with mb.Sampler(tasks, 4, 2, action_repeat=repeat) as sampler:
        sampler.collect(RandomPolicy(tasks), episodes=2).save(tmp_path / "held.npz")
    for data in (infos, tmp_path / "log.csv", tmp_path / "held.npz"):
        report = mb.verify(data, tasks)
        assert (report.ok, report.unique_tasks, report.notes) == (True, 4, tasks.notes)
        assert {report.rules[rule] for rule in ("membership", "goal", "start")} == {"passed"}
    assert set(report.rules.values()) == {"passed"}


def test_the_verifier_still_finds_a_task_that_changes_between_two_decisions():
    tasks = mb.ML1("point-nav", horizon=12).train_tasks
    env = mb.make(tasks, action_repeat=3)
    infos = [env.reset()[1], *(env.step(np.zeros(2))[4] for _ in range(4))]
    assert mb.verify(infos, tasks).rules["episode"] == "passed"
    infos[3] |= {"task_id": tasks[1].id, "goal": tasks[1].goal}
    assert mb.verify(infos, tasks).rules["episode"] == "broken"
