"""Adapted environments that draw a task or a cue in `reset`, and have an `info` of their own."""

import copy
import random
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import metabench as mb


def aim(draw=lambda env: env.np_random.uniform(-1, 1), lock=False, **extras):
    """Its reset draws a target, unless the options name one."""

    class Aim(gymnasium.Env):
        observation_space = action_space = spaces.Box(-1, 1, (1,))

        def __init__(self):
            self.lock = threading.Lock() if lock else None  # No lock can be pickled.

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.target, self.wind = (options or {}).get("target", draw(self)), 0.0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            reward = -self.weight * abs(action[0] - self.target) + self.wind
            return np.zeros(1, np.float32), reward, False, False, {}

    def set_task(env, task):
        env.target, env.weight = task["target"] / 2, task["weight"]

    space = {"target": mb.Uniform(-2, 2), "weight": mb.Uniform(1, 2)}
    name = mb.from_gymnasium("aim", Aim, space, **{"set_task": set_task, "horizon": 2, **extras})
    return mb.ML1(name).train_tasks


def read(env):
    return {"target": 2 * env.target, "weight": env.weight}


def through(env, task, seed):
    env.weight = task["weight"]
    return env.reset(seed=seed, options={"target": task["target"] / 2})


def after(env, task, seed):
    first = env.reset(seed=seed)
    env.target, env.weight, env.wind = task["target"] / 2, task["weight"], task.get("wind", 0)
    return first


def recall(**extras):
    """One of four cues is shown at the reset, and must be repeated after a wait."""

    class Recall(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(5), spaces.Discrete(4)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue, self.left = int(self.np_random.integers(4)), self.wait
            self.answers = []
            return self.cue, {"left": self.left}

        def step(self, action):
            self.left -= 1
            self.answers.append(int(action))
            right = bool(self.left == 0 and action == self.cue)
            info = {"left": self.left, "right": right, "answers": self.answers, "step": -1}
            if self.left == 0:
                info |= {"said": "done", f"waited_{self.wait}": 0.5}
            return 4, float(right), self.left == 0, False, info

    return mb.from_gymnasium(
        "recall",
        Recall,
        {"wait": mb.Choice(range(2, 8))},
        lambda env, task: setattr(env, "wait", task["wait"]),
        get_task=lambda env: {"wait": env.wait},
        horizon=8,
        **extras,
    )


def blind(obs, rng):
    return np.zeros(obs.shape, int)


def collect(tasks, episodes=1, policy=blind, workers=0):
    with mb.Sampler(tasks, len(tasks), 1, workers=workers, seed=0) as sampler:
        return sampler.collect(policy, tasks, episodes=episodes), sampler.report()


@pytest.mark.parametrize(
    "extras",
    [
        {},
        {"get_task": read},
        {"get_task": read, "lock": True},
        {"draw": lambda env: np.random.uniform(-1, 1)},  # noqa: NPY002
        {"draw": lambda env: random.random()},
    ],
)
def test_a_reset_that_replaces_the_task_is_an_error_that_names_it(extras):
    with pytest.raises(mb.ConfigError, match=r"reset\(\) replaces 'target' after .* reset="):
        mb.make(aim(**extras)).reset()


def test_a_reset_that_replaces_a_parameter_is_an_error_too():
    wind = {"parameters": {"wind": mb.Parameter("added to the reward", 0.0)}}
    tasks = aim(reset=through, set_parameters=lambda env, to: vars(env).update(to), **wind)
    with pytest.raises(mb.ConfigError, match="replaces 'wind'"):
        mb.make(tasks).reset()
    (env := mb.make(aim(set_task=None, reset=after, **wind), randomize={"wind": 9})).reset()
    assert env.step([env.task.params["target"] / 2])[1] == pytest.approx(9)


def test_a_task_that_waits_for_the_reset_is_not_taken_for_a_replaced_one():
    def set_task(env, task):
        env.waiting, env.weight = task["target"] / 2, task["weight"]

    tasks = aim(lambda env: vars(env).pop("waiting"), set_task=set_task, get_task=read)
    assert collect(tasks[:3])[1].rules["goal"] == "passed"


def test_the_check_leaves_the_global_generators_as_they_were():
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    mb.make(aim(reset=after)).reset()
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)  # noqa: NPY002


@pytest.mark.parametrize("reset", [through, after])
def test_the_task_can_be_set_through_or_after_the_reset(reset):
    tasks = aim(set_task=None, reset=reset, get_task=read)[:4]
    rollouts, report = collect(tasks, workers=2)
    target, weight = tasks.goals.T
    np.testing.assert_allclose(rollouts.returns[:, 0], -weight * abs(target), atol=1e-5)
    assert report.rules["goal"] == "passed"
    (env := mb.make(tasks[3:])).reset()
    assert copy.deepcopy(env).step([0.5])[1] == env.step([0.5])[1]


def test_a_blind_policy_scores_chance_unless_one_seed_is_asked_for():
    rollouts, report = collect(mb.ML1(recall(success="right")).train_tasks, 100)
    assert rollouts.success.mean() == pytest.approx(0.25, abs=0.06)
    assert (report.ok, report.rules["start"]) == (True, "not checked")
    assert mb.verify(rollouts, max_tasks=6).rules["start"] == "not checked"
    rollouts, report = collect(mb.ML1(recall(reset_seed=5)).train_tasks, 10)
    assert np.unique(rollouts.obs[..., 0]).tolist() == [np.random.default_rng(5).integers(4)]
    assert report.rules["start"] == "passed"


def test_the_cues_follow_the_seed_and_survive_a_copy():
    env = mb.make(mb.ML1(recall()).train_tasks)
    cues = lambda env: [env.reset()[0] for _ in range(20)]  # noqa: E731
    env.reset(seed=1)
    twin, first = copy.deepcopy(env), cues(env)
    env.reset(seed=1)
    assert first == cues(twin) == cues(env) != cues(env)


def test_the_environments_own_info_arrives_beside_ours():
    tasks = mb.ML1(recall()).train_tasks
    env = mb.make(tasks)
    assert env.reset()[1]["left"] == 2
    first, last = env.step(1)[4], env.step(2)[4]
    assert (first["answers"], last["answers"], last["said"]) == ([1], [1, 2], "done")
    assert (last["step"], last["env_step"]) == (2, -1)
    check_env(env, skip_render_check=True)
    (env := mb.make(tasks, info="numeric")).reset()
    assert env.step(1)[4].keys() & {"left", "answers"} == {"left"}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode)[:2])
def test_a_vector_environment_batches_it_as_gymnasium_does(mode, workers):
    tasks = mb.ML1(recall()).train_tasks[:3]
    theirs = gymnasium.vector.SyncVectorEnv([lambda: mb.make(tasks)] * 3, autoreset_mode=mode)
    theirs.set_attr("task", list(tasks))
    own = lambda info: {k: info[k] for k in ("left", "said", "_said", "answers") if k in info}  # noqa: E731
    with mb.make_vec(tasks, 3, workers, autoreset_mode=mode) as ours:
        np.testing.assert_equal(*(own(envs.reset(seed=0)[1]) for envs in (ours, theirs)))
        for _ in range(6):
            infos = [envs.step(np.ones(3, int))[4] for envs in (ours, theirs)]
            np.testing.assert_equal(*map(own, infos))
            np.testing.assert_equal(*(own(info.get("final_info", {})) for info in infos))


def test_rollouts_keep_its_numbers_on_any_workers(tmp_path):
    tasks = mb.ML1(recall()).train_tasks[:2]
    here, _ = collect(tasks, 2)
    assert here.env_info["left"][:, 1, :3].tolist() == [[1, 0, 0], [2, 1, 0]]
    assert here.env_info["waited_3"][:, 1, :3].tolist() == [[0, 0, 0], [0, 0, 0.5]]
    here.save(tmp_path / "run.npz")
    elsewhere = [collect(tasks, 2, policy, workers=2)[0] for policy in (blind, [blind] * 2)]
    for other in (*elsewhere, mb.Rollouts.load(tmp_path / "run.npz")):
        np.testing.assert_equal((other.obs, dict(other.env_info)), (here.obs, here.env_info))


def test_vary_goal_does_not_take_a_cue_for_a_sign_of_the_task():
    assert len(mb.ML1(recall(), vary="goal").train_tasks) == 6
