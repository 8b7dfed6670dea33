"""A task's physical parameters reach the simulator, and `info` reads them back from it."""

import csv
import json
import pickle

import gymnasium
import numpy as np
import pytest

import metabench as mb
from metabench.families.classic.point import PointNav
from metabench.families.locomotion.variations import CheetahVel
from metabench.runtime.policies import RandomPolicy
from metabench.tasks.registry import family_names, find_family
from tests.families.horizons import short

MASS = {"mass": mb.LogUniform(0.2, 5)}


def collect(tasks, **options):
    with mb.Sampler(tasks, len(tasks), 1, threads=1, **options) as sampler:
        return sampler.collect(RandomPolicy(tasks), tasks)


def live_model(env):
    (simulator,) = env._loop.slots.simulators
    return (simulator.batch_of[0] if hasattr(simulator, "batch_of") else simulator).physics


@pytest.mark.parametrize("name", family_names())
def test_every_parameter_of_every_family_reads_back_exactly(name):
    physics = {
        key: mb.Uniform(0.8 * p.default, 1.2 * p.default or 0.01)
        for key, p in find_family(name).parameters.items()
    }
    tasks = mb.ML1(name, physics=physics, tasks_per_family=3, horizon=short(name, 2)).train_tasks
    rollouts = collect(tasks)
    assert np.array_equal(rollouts.env_info["goal"][:, 0, -1], tasks.goals)
    for key in physics:
        reported = rollouts.env_info[f"parameters/{key}"][:, 0, -1]
        assert reported.tolist() == [task.params[key] for task in tasks]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("push", {"mass": 3, "friction": 0.5, "damping": 2, "gravity": 5, "scale": 1.2}),
        ("hopper-params", {"mass": 2, "friction": 0.5}),
        ("point-nav", {"action_noise": 0.3, "observation_noise": 0.1}),
    ],
)
def test_it_acts_as_the_same_randomized_value_does_and_is_not_observed(name, values):
    settings = {"tasks_per_family": 3, "horizon": 20}
    plain = mb.MT1(name, **settings).train_tasks
    own = collect(mb.MT1(name, physics=values, **settings).train_tasks)
    randomized = collect(plain, randomize=values)
    assert np.array_equal(own.obs, randomized.obs)
    assert np.array_equal(own.rewards, randomized.rewards)
    assert not np.array_equal(own.obs, collect(plain).obs)


def test_a_mixed_set_shares_a_simulator_and_no_task_inherits_anothers_physics():
    choices = [("push", MASS), ("push", {}), ("push", {"scale": 1.5}), ("door-open", MASS)]
    tasks = mb.TaskSet([mb.ML1(n, physics=p).train_tasks[0] for n, p in choices], horizon=8)
    envs, actions = mb.make_vec(tasks, 4), np.full((4, 4), 0.5)
    assert len(envs._loop.slots.simulators) == 1
    for turn in range(4):
        order = np.roll(np.arange(4), turn)
        envs.reset(seed=0, options={"task": [tasks[int(n)] for n in order]})
        obs, *_, info = [envs.step(actions) for _ in range(5)][-1]
        assert np.array_equal(info["goal"], tasks.goals[order])
        scales = np.array([1, 1, 1.5, np.nan])[order]
        assert np.array_equal(info["parameters"]["scale"], scales, equal_nan=True)
        for slot, number in enumerate(order):
            alone = mb.make(tasks[number : number + 1])
            alone.reset(seed=0)
            assert np.array_equal([alone.step(actions[0]) for _ in range(5)][-1][0], obs[slot])


def test_a_task_without_noise_is_untouched_by_the_noise_of_others():
    mb.register("quiet")(type("Quiet", (PointNav,), {"__module__": __name__, "parameters": {}}))
    noise = {"action_noise": 0.5, "observation_noise": 0.5}
    members = [mb.ML1("quiet"), mb.ML1("point-nav"), mb.ML1("point-nav", physics=noise)]
    tasks = mb.TaskSet([each.train_tasks[0] for each in members])
    envs, action = mb.make_vec(tasks, 3), np.array([0.03, -0.02])
    envs.reset(seed=[0] * 3, options={"task": list(tasks)})
    obs, *_, info = envs.step(np.tile(action, (3, 1)))
    assert np.array_equal(info["parameters"]["action_noise"], [np.nan, 0, 0.5], equal_nan=True)
    for slot in range(3):
        alone = mb.make(tasks[slot : slot + 1])
        alone.reset(seed=0)
        assert np.array_equal(alone.step(action)[0], obs[slot])


def test_lanes_and_their_copies_read_back_each_slots_own_value():
    tasks = mb.ML10(physics=MASS, tasks_per_family=4, horizon=3).train_tasks
    envs = mb.make_vec(tasks, 33, threads=2, resample=True)
    envs.reset(seed=0)
    envs.step(actions := np.full((33, 4), 0.5))
    envs.reset(options={"reset_mask": np.arange(33) % 3 == 0})
    twin = pickle.loads(pickle.dumps(envs))
    for _ in range(6):
        (obs, *_, info), (same, *_, copied) = envs.step(actions), twin.step(actions)
        assert np.array_equal(obs, same)
        assert np.array_equal(info["goal"], tasks.goals[info["task_index"]])
        assert np.array_equal(info["goal"], copied["goal"])


def test_rollouts_keep_it_and_the_report_tells_it_from_what_is_randomized(tmp_path):
    tasks = mb.ML1("push", physics=MASS, horizon=3).train_tasks[:3]
    collect(tasks, randomize={"gravity": mb.Uniform(5, 9)}).save(path := tmp_path / "a.npz")
    loaded = mb.Rollouts.load(path)
    assert loaded.tasks == list(tasks)
    assert loaded.to_frame()["parameters/mass"].tolist() == tasks.to_frame()["goal_3"].tolist()
    for report in (mb.verify(path), mb.verify(loaded), mb.verify(path, tasks)):
        assert (report.ok, report.randomized) == (True, ("gravity",))
    assert mb.verify(mb.make(tasks).reset()[1], tasks).randomized == ()


def test_evaluation_can_hide_it_from_adapt():
    def adapt(policy, rollouts):
        assert not {"goal", "parameters/mass"} & set(rollouts.env_info)
        return policy

    tasks = mb.ML1("push", physics=MASS, horizon=3).test_tasks[:2]
    result = mb.evaluate(RandomPolicy(tasks), tasks, adapt, episodes=1, hide_tasks=True)
    assert "mass=LogUniform(0.2, 5.0)" in json.dumps(result.to_dict())


def write_logs(infos, folder):
    rows = [{"task_id": i["task_id"], "step": i["step"], "goal": i["goal"].tolist()} for i in infos]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    np.savez(folder / "log.npz", **{key: [row[key] for row in rows] for key in rows[0]})
    with (folder / "goals.csv").open("w") as file:
        csv.writer(file).writerows([["goal"], *([np.round(row["goal"], 4)] for row in rows)])
    return [infos, *folder.iterdir()]


@pytest.mark.parametrize("when", ["never", "before", "during"])
@pytest.mark.parametrize(
    ("family", "name", "field"),
    [
        ("push", "mass", "body_mass"),
        ("push", "scale", "geom_size"),
        ("door-open", "damping", "dof_damping"),
        ("cheetah-vel", "friction", "pair_friction"),
        ("walker-params", "gravity", "opt.gravity"),
    ],
)
def test_the_verifier_catches_a_model_that_was_changed(
    tmp_path, monkeypatch, family, name, field, when
):
    tasks = mb.ML1(family, physics={name: mb.Uniform(1, 2)}).train_tasks
    env = mb.make(tasks)
    env.reset()
    model = live_model(env)
    scale = model.scale

    def change_one_part():
        model.scaled[field][0, -1] *= 1.5

    if when == "before":
        monkeypatch.setattr(model, "scale", lambda *given: (scale(*given), change_one_part()))
    infos = [env.reset()[1]]
    for step in range(4):
        if (when, step) == ("during", 2):
            change_one_part()
        infos.append(env.step(np.zeros(env.action_space.shape))[4])

    right = [info["parameters"][name] == env.task.params[name] for info in infos]
    assert sum(right) == {"never": 5, "before": 0, "during": 3}[when]
    for data in write_logs(infos, tmp_path):
        report = mb.verify(data, tasks)
        assert report.ok if when == "never" else report.violations


def test_a_collect_stops_at_a_changed_model_and_a_log_without_the_values_cannot_pass():
    tasks = mb.ML1("push", physics=MASS, horizon=4).train_tasks[:2]
    with mb.Sampler(tasks, 2, 1) as sampler:

        def meddler(obs, rng):
            sampler._slots.simulators[0].batch_of[0].physics.scaled["body_mass"][1] *= 1.01
            return np.zeros((*obs.shape[:-1], 4))

        with pytest.raises(mb.ProtocolError, match=f"task {tasks[1].id} has the goal"):
            sampler.collect(meddler, tasks)
    with pytest.raises(mb.ConfigError, match="has 3 of the 4 numbers"):
        mb.verify({"task_id": tasks[0].id, "goal": tasks[0].goal[:3]}, tasks)


@pytest.mark.parametrize("base", [type(find_family("push")), CheetahVel])
def test_a_physical_parameter_in_a_familys_own_task_space_takes_the_same_route(base):
    def register(mass):
        declared = {"task_space": {**base.task_space, "mass": mass}, "__module__": __name__}
        return mb.register("laden")(type("Laden", (base,), declared)).name

    tasks = mb.MT1(register(MASS["mass"]), horizon=10).train_tasks[:3]
    twins = mb.TaskSet([mb.Task(base.name, task.params) for task in tasks], **tasks.rules)
    own, added = collect(tasks), collect(twins)
    assert np.array_equal(own.obs, added.obs)
    assert np.array_equal(own.env_info["goal"], added.env_info["goal"])
    assert tasks.goals[:, -1].tolist() == [task.params["mass"] for task in tasks]
    assert mb.ML1("laden", physics={"gravity": 4}).train_tasks[0].goal[-2] == 4
    with pytest.raises(mb.ConfigError, match=r"between 0\.01 and 100"):
        mb.ML1(register(mb.Uniform(-1, 1)))


def test_a_robots_task_may_be_its_physics_alone():
    @mb.register("laden")
    class Laden(CheetahVel):
        task_space = MASS

        def reward(self, s):
            return s.velocity[:, 0]

    tasks = mb.MT1("laden", horizon=2).train_tasks[:3]
    rollouts = collect(tasks)
    assert rollouts.env_info["goal"][:, 0, 0].tolist() == [[task.params["mass"]] for task in tasks]
    assert rollouts.obs.shape[-1] == 17


class Windy(PointNav):
    parameters = {**PointNav.parameters, "wind": mb.Parameter("drift in each step", 0.0)}

    def goal(self, task):
        return np.column_stack([task[name] for name in self.task_space])

    def step(self, state, actions, draws):
        state["position"] = state["position"] + state["wind"][:, None]
        return super().step(state, actions, draws)


def test_a_numpy_family_finds_it_in_its_state_and_is_caught_changing_it():
    @mb.register("calming")
    class Calming(Windy):
        def step(self, state, actions, draws):
            state["wind"] = state["wind"] / 2
            return super().step(state, actions, draws)

    mb.register("windy")(type("Steady", (Windy,), {"__module__": __name__}))
    physics = {"wind": mb.Uniform(-1, 1)}
    env = mb.make(mb.MT1("windy", physics=physics).train_tasks)
    env.reset()
    x, y, wind = env.task.goal
    assert env.step(np.zeros(2))[0] == pytest.approx([wind, wind, x, y])
    with pytest.raises(mb.ProtocolError, match="has the goal"):
        collect(mb.ML1("calming", physics=physics).train_tasks[:2])


def test_a_numpy_familys_own_task_parameters_stay_its_own():
    @mb.register("own")
    class Own(Windy):
        task_space = {**Windy.task_space, "action_noise": mb.Uniform(1, 2), "wind": 0.25}
        goal = mb.Family.goal

    env = mb.make(mb.ML1("own").train_tasks)
    env.reset()
    obs, *_, info = env.step(np.zeros(2))
    assert (obs[:2].tolist(), len(info["goal"]), "parameters" in info) == ([0.25, 0.25], 2, False)


def cartpole(get_task, applies=True):
    def set_task(env, task):
        (env.unwrapped.gravity,) = task.values()

    def set_parameters(env, values):
        env.unwrapped.force_mag = values["force"] if applies else 10.0

    name = mb.from_gymnasium(
        "cartpole",
        lambda: gymnasium.make("CartPole-v1"),
        {"gravity": mb.Uniform(5, 15)},
        set_task,
        horizon=4,
        get_task=get_task,
        parameters={"force": mb.Parameter("push in N", 10.0, low=0)},
        set_parameters=set_parameters,
    )
    return mb.ML1(name, physics={"force": mb.Uniform(5, 20)}).train_tasks[:2]


def test_a_gymnasium_environment_passes_only_on_what_get_task_shows():
    def get_task(env):
        return {"gravity": env.unwrapped.gravity, "force": env.unwrapped.force_mag}

    def verdict(tasks):
        return mb.verify(collect(tasks, verify=False), tasks).rules["goal"]

    assert verdict(cartpole(get_task)) == "passed"
    assert verdict(cartpole(get_task, applies=False)) == "broken"
    assert verdict(cartpole(None, applies=False)) == "not checked"
    with pytest.raises(mb.ConfigError, match="get_task must also return its value"):
        collect(cartpole(lambda env: {"gravity": env.unwrapped.gravity}))
