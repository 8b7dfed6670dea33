import copy
import os
import pickle
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.tasks import registry
from metabench.testing import check_contract

POLE = {"length": mb.Uniform(0.25, 1.0), "gravity": mb.Uniform(5.0, 15.0)}


def cartpole(name="cartpole", **extras):
    def set_task(env, task):
        pole = env.unwrapped
        pole.length, pole.gravity = task["length"], task["gravity"]
        pole.polemass_length = pole.masspole * pole.length

    arguments = {"make_env": lambda: gymnasium.make("CartPole-v1"), "set_task": set_task}
    return mb.from_gymnasium(name, **{"task_space": POLE, **arguments, **extras})


def walker(**extras):
    """A noisy walk with a nested Dict observation. The class is local, as a notebook's would be."""

    class Walker(gymnasium.Env):
        action_space = spaces.Box(-1.0, 1.0, (2,))
        observation_space = spaces.Dict(
            position=spaces.Box(-np.inf, np.inf, (2,), np.float64),
            extra=spaces.Dict(steps=spaces.Discrete(99), stride=spaces.Box(0.0, 9.0, (1,))),
        )
        stride = 1.0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.position, self.steps = self.np_random.normal(size=2), 0
            return self.observe(), {}

        def step(self, action):
            self.position += self.stride * action + 0.01 * self.np_random.normal(size=2)
            self.steps += 1
            distance = np.linalg.norm(self.position - self.goal)
            return self.observe(), -distance, False, False, {"near": distance < 0.1}

        def observe(self):
            extra = {"steps": self.steps, "stride": np.array([self.stride], np.float32)}
            return {"position": self.position, "extra": extra}

    return mb.from_gymnasium(
        "walker",
        Walker,
        {"goal": mb.Uniform((-1, -1), (1, 1))},
        lambda env, task: setattr(env, "goal", task["goal"]),
        **{"horizon": 6, **extras},
    )


def trajectory(env, actions):
    return [env.step(action)[:4] for action in actions]


def test_a_task_changes_cartpoles_physics_exactly_as_setting_it_by_hand_does():
    tasks = mb.ML1(cartpole(reset_seed=0)).train_tasks
    env, angles = mb.make(tasks), set()
    assert tasks.horizon == 500
    for task in tasks[:3]:
        plain = gymnasium.make("CartPole-v1").unwrapped
        plain.length, plain.gravity = task.params["length"], task.params["gravity"]
        plain.polemass_length = plain.masspole * plain.length
        obs, info = env.reset(options={"task": task})
        np.testing.assert_array_equal(obs, plain.reset(seed=0)[0])
        np.testing.assert_array_equal(info["goal"], [plain.length, plain.gravity])
        assert "success" not in info
        terminated = False
        while not terminated:
            obs, reward, terminated, truncated, _ = env.step(1)
            np.testing.assert_equal((obs, reward, terminated, truncated), plain.step(1)[:4])
        angles.add(obs[2])
    assert len(angles) == 3


def test_reset_seed_fixes_the_start_unless_random_init():
    name = cartpole(reset_seed=3)
    fixed, free = (mb.make(mb.ML1(name, random_init=flag).train_tasks) for flag in (False, True))
    assert len({fixed.reset(seed=seed)[0].tobytes() for seed in (1, 2, None)}) == 1
    first, second, again = free.reset(seed=1), free.reset(), free.reset(seed=1)
    np.testing.assert_equal(first, again)
    assert first[1]["start_id"] != second[1]["start_id"]


def test_a_fixed_start_does_not_fix_the_noise_that_follows():
    env, still = mb.make(mb.ML1(walker(reset_seed=0)).train_tasks), np.zeros(2)
    rewards = []
    for seed in (1, 2, 1):
        env.reset(seed=seed)
        rewards.append(env.step(still)[1])
    assert rewards[0] == rewards[2] != rewards[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_in_mid_episode_continues_exactly(duplicate):
    env = mb.make(mb.ML1(walker(), random_init=True).train_tasks)
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    env.reset(seed=3)
    trajectory(env, actions[:3])
    twin = duplicate(env)
    np.testing.assert_equal(trajectory(twin, actions[3:]), trajectory(env, actions[3:]))
    np.testing.assert_equal(twin.reset(), env.reset())


def test_an_environment_that_does_not_replay_refuses_to_be_copied():
    def make_env():
        env, unseeded = gymnasium.make("CartPole-v1"), np.random.default_rng()
        return gymnasium.wrappers.TransformObservation(env, lambda o: o + unseeded.random(), None)

    env = mb.make(mb.ML1(cartpole(make_env=make_env)).train_tasks)
    env.reset()
    with pytest.raises(mb.SimulationError, match="cannot be copied"):
        copy.deepcopy(env)


def test_dict_observations_are_float32_dicts_inside_their_space():
    tasks = mb.ML1(walker()).train_tasks
    env = mb.make(tasks)
    obs, _ = env.reset(seed=0)
    assert obs["position"].dtype == np.float32
    assert obs in env.observation_space
    with mb.make_vec(tasks, 3, workers=2, autoreset_mode="same_step") as envs:
        envs.set_task(tasks[0])
        envs.reset(seed=0)
        for _ in range(6):
            batch, *_, info = envs.step(np.ones((3, 2)))
            obs = env.step(np.ones(2))[0]
        assert batch in envs.observation_space
        np.testing.assert_equal(info["final_obs"][0], obs)


def test_dict_rollouts_are_the_same_on_workers_and_survive_a_file(tmp_path):
    tasks = mb.ML1(walker(success="near")).train_tasks
    chosen = list(tasks[:2])
    policies = [lambda obs, rng, goal=task.goal: 0.6 * (goal - obs["position"]) for task in chosen]
    collected = []
    for workers in (0, 2):
        with mb.Sampler(tasks, meta_batch_size=2, envs_per_task=2, workers=workers) as sampler:
            collected.append(sampler.collect(policies, chosen))
            assert sampler.report().ok
    collected[0].save(tmp_path / "run.npz")
    here = collected[0]
    assert here.obs["position"].shape == (2, 2, 6, 2)
    assert here.success.all()
    assert not here.env_info["success"][..., 0].all()
    for other in (collected[1], mb.Rollouts.load(tmp_path / "run.npz")):
        np.testing.assert_array_equal(other.obs["position"], here.obs["position"])
        np.testing.assert_array_equal(other.last_obs["extra"]["steps"], np.full((2, 2), 6))


def test_randomized_parameters_are_applied_and_leave_the_start_id_alone():
    name = walker(
        reset_seed=0,
        parameters={"stride": mb.Parameter("length of a step", 1.0)},
        set_parameters=lambda env, values: setattr(env, "stride", values["stride"]),
    )
    tasks = mb.ML1(name).train_tasks
    plain, plain_info = mb.make(tasks).reset()
    obs, info = mb.make(tasks, randomize={"stride": mb.Uniform(2, 3)}).reset()
    assert plain["extra"]["stride"] == 1
    assert obs["extra"]["stride"] == np.float32(info["parameters"]["stride"])
    assert info["start_id"] == plain_info["start_id"]


def test_get_task_lets_the_verifier_catch_a_task_that_was_not_applied():
    def read(env):
        return {"length": env.unwrapped.length, "gravity": env.unwrapped.gravity}

    def collect(name):
        with mb.Sampler(mb.ML1(name).train_tasks, meta_batch_size=2, envs_per_task=1) as sampler:
            sampler.collect(lambda obs, rng: np.ones(obs.shape[:-1], int))
            return sampler.report()

    assert collect(cartpole(get_task=read)).ok
    with pytest.raises(mb.ProtocolError, match="goal"):
        collect(cartpole(get_task=read, set_task=lambda env, task: None))


def test_the_expert_sees_one_observation_and_its_task():
    name = cartpole(expert=lambda obs, task: int(obs[2] + task["length"] * obs[3] > 0))
    tasks = mb.ML1(name, horizon=60).train_tasks
    with mb.Sampler(tasks, meta_batch_size=2, envs_per_task=2) as sampler:
        chosen = sampler.sample_tasks()
        assert (sampler.collect(mb.expert(chosen), chosen).returns == 60).all()


def test_an_expert_may_read_dict_observations():
    name = walker(
        expert=lambda obs, task: (task["goal"] - obs["position"]) / obs["extra"]["stride"]
    )
    tasks = mb.ML1(name).train_tasks[:3]
    with mb.Sampler(tasks, 3, 2) as sampler:
        reached = sampler.collect(mb.expert(tasks), tasks).last_obs["position"]
    assert np.abs(reached - tasks.goals[:, None]).max() < 0.05
    assert mb.expert(tasks[0])(mb.make(tasks).reset()[0]).shape == (2,)


def test_a_wrapped_environment_keeps_the_contract():
    results = check_contract(cartpole())
    assert results["gymnasium"] == results["copies"] == results["workers"] == "passed"
    assert "no expert" in results["expert"]


def test_discrete_observations_and_the_environments_own_time_limit_pass_through():
    name = mb.from_gymnasium(
        "lake",
        lambda: gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=2),
        {"unused": mb.Uniform(0, 1)},
        lambda env, task: None,
        horizon=10,
    )
    env = mb.make(mb.ML1(name).train_tasks)
    env.reset()
    assert trajectory(env, [2, 2]) == [(1, 0, False, False), (2, 0, False, True)]


def test_an_exception_from_the_factory_in_a_worker_reaches_the_parent():
    parent = os.getpid()

    def make_env():
        if os.getpid() != parent:
            raise KeyError("no licence here")
        return gymnasium.make("CartPole-v1")

    tasks = mb.ML1(cartpole(make_env=make_env)).train_tasks
    with mb.make_vec(tasks, 2, workers=1) as envs, pytest.raises(KeyError, match="no licence"):
        envs.reset()


def test_a_script_may_define_its_family_twice_and_use_it_on_workers():
    script = """
        import gymnasium, metabench as mb
        for gravity in (1.0, 2.0):
            class Pole(gymnasium.Wrapper):
                def step(self, action):
                    return self.env.step(action)[0], gravity, False, False, {}
            mb.from_gymnasium("pole", lambda: Pole(gymnasium.make("CartPole-v1")),
                              {"x": mb.Uniform(0, 1)}, lambda env, task: None)
        with mb.make_vec(mb.ML1("pole").train_tasks, 2, workers=1) as envs:
            envs.reset()
            print(envs.step([0, 0])[1])
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True).strip() == "[2. 2.]"


def test_the_newest_definition_of_a_name_wins_unless_it_is_refused():
    assert cartpole(horizon=7) == cartpole(horizon=9) == "cartpole-v1"
    with pytest.raises(mb.ConfigError):
        cartpole(horizon=0)
    assert mb.ML1("cartpole").train_tasks.horizon == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "reach"}, "is taken"),
        ({"name": "metaworld/reach-v3"}, "Meta-World's own"),
        ({"make_env": "CartPole-v1"}, "make_env must be a function"),
        ({"make_env": lambda: None}, "must return a gymnasium.Env"),
        ({"make_env": lambda env=gymnasium.make("CartPole-v1"): env}, "new environment"),  # noqa: B008
        ({"make_env": lambda: gymnasium.make("Blackjack-v1")}, "FlattenObservation"),
        ({"make_env": lambda: gymnasium.make("CartPole-v1", max_episode_steps=-1)}, "horizon="),
        ({"set_task": None}, "pass set_task= or reset="),
        ({"reset_seed": -1}, "reset_seed must be"),
        ({"task_space": {}}, "task_space must map"),
        ({"task_space": {"length": "long"}}, "distribution"),
        ({"parameters": {"force": mb.Parameter("push", 10.0)}}, "need each other"),
        ({"parameters": {"force": 1}, "set_parameters": print}, "mb.Parameter"),
        ({"parameters": {"length": mb.Parameter("", 1)}, "set_parameters": print}, "'length'"),
    ],
)
def test_a_bad_definition_is_refused(arguments, message):
    with pytest.raises(mb.ConfigError, match=message):
        cartpole(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"set_task": lambda env, task: setattr(env, "length", 1)}, "env.unwrapped.length"),
        ({"reset": lambda env, task, seed: None}, r"must return \(obs, info\)"),
        ({"success": "is_success"}, "not in the environment's info"),
        ({"get_task": lambda env: {"length": 1}}, "'gravity' is part of .* get_task must"),
    ],
)
def test_a_hook_that_cannot_work_is_named_when_it_first_runs(arguments, message):
    env = mb.make(mb.ML1(cartpole(**arguments)).train_tasks)
    with pytest.raises(mb.ConfigError, match=message):
        env.reset(), env.step(0)


def test_without_get_task_no_rule_about_the_tasks_passes(tmp_path):
    tasks = mb.ML1(cartpole(set_task=lambda env, task: None)).train_tasks
    with mb.Sampler(tasks, meta_batch_size=2, envs_per_task=1) as sampler:
        rollouts = sampler.collect(lambda obs, rng: np.ones(obs.shape[:-1], int))
        own = sampler.report()
    rollouts.save(path := tmp_path / "run.npz")
    env = mb.make(tasks)
    reports = [
        own,
        *(mb.verify(data, max_tasks=50) for data in (rollouts, path, env.reset()[1], own)),
    ]
    del registry._classes[tasks[0].family]
    reports += [mb.verify(data, max_tasks=50) for data in (path, mb.Rollouts.load(path))]
    for report in reports:
        assert report.lower_bound
        for rule in ("budget", "membership", "goal", "episode"):
            assert report.rules[rule] == "not checked"
            assert "has no get_task" in report.details[rule]
    assert str(own).startswith("OK (budget not checked)")


def test_choices_among_integers_arrive_as_integers():
    given = []
    space = {
        "count": mb.Choice([1, 2, 3]),
        "cell": mb.Choice([(0, 1), (2, 3)]),
        "size": 5,
        "weight": mb.Choice([1.0, 2.0]),
    }
    cartpole(task_space=space, set_task=lambda env, task: given.append(task))
    (env := mb.make(mb.ML1("cartpole").train_tasks)).reset()
    copy.deepcopy(env)
    for task in given:
        assert [type(task[name]) for name in ("count", "size", "weight")] == [int, int, float]
        assert task["cell"].dtype.kind == "i"
    assert given


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("reset", "step", "sign"),
    [
        (lambda self: np.zeros(2), None, "reset does not take"),
        (lambda self, seed=None, options=None: np.zeros(2), None, "the observation alone"),
        (lambda self, **given: (np.zeros(2), {}), lambda self, a: (a, 0, False, {}), "four values"),
    ],
)
def test_the_old_gym_interface_is_named(reset, step, sign, wrapped):
    box = spaces.Box(-1, 1, (2,))
    members = {"reset": reset, "step": step, "observation_space": box, "action_space": box}
    old = type("Old", (gymnasium.Env,), members)
    make_env = (lambda: gymnasium.wrappers.TimeLimit(old(), 5)) if wrapped else old
    cartpole(make_env=make_env, set_task=lambda env, task: None, horizon=5)
    with (
        mb.Sampler(mb.ML1("cartpole").train_tasks, 1, 1) as sampler,
        pytest.raises(mb.ConfigError, match=f"{sign}.* the old Gym interface"),
    ):
        sampler.collect(lambda obs, rng: obs)


def test_a_mujoco_environment_that_blows_up_has_diverged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    class Explosive(gymnasium.Wrapper):
        def step(self, action):
            self.unwrapped.data.qvel[0] += 1e30 * action[0]
            return self.env.step(action)

    make_env = lambda: Explosive(gymnasium.make("InvertedPendulum-v5"))  # noqa: E731
    cartpole(make_env=make_env, set_task=lambda env, task: None, horizon=3, success=lambda _: True)
    (env := gymnasium.make("metabench/ML1-cartpole-train")).reset()
    infos = [env.step([push])[4] for push in (0, 1)]
    assert [(info["diverged"], info["is_success"]) for info in infos] == [(0, 1), (1, 0)]
    env.reset()
    assert not env.step([0])[4]["diverged"]
    assert not list(tmp_path.iterdir())
