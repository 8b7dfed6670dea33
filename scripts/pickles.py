"""`pickles.py FOLDER [NAME ...]` writes the pickles that a folder like tests/samples/pickles-1 lacks.

Run it with a release on the path. Each file holds a public object and what it showed or did next,
which every later release must reproduce. It uses the public interface alone.
"""

import contextlib
import copy
import functools
import importlib.util
import inspect
import operator
import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np

import metabench as mb

WRAPPERS = ["end_on_success", "rl2", "normalize_observation", "normalize_reward"]
LESSONS = mb.Curriculum(
    [
        mb.Lesson("light", mb.Constant(1.0), mb.CompletionCriteria("reward", threshold=1e9)),
        mb.Lesson("heavy", mb.Uniform(1, 2)),
    ]
)
POINTS = mb.ML1("point-nav", horizon=6, tasks_per_family=2).train_tasks


def idle(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def played(env, steps):
    """Everything that some fixed actions bring about."""
    space, seen = copy.deepcopy(env.action_space), []
    space.seed(0)
    for _ in range(steps):
        obs, reward, terminated, truncated, info = env.step(space.sample())
        seen += obs.values() if isinstance(obs, dict) and "pixels" in obs else [obs]
        seen += [reward, terminated, truncated, info["task_id"], info["goal"], info["step"]]
        if np.ndim(truncated) == 0 and (terminated or truncated):
            seen.append(env.reset()[0])
    return seen


def in_mid_episode(env):
    env.reset(seed=1)
    played(env, 3)
    return env


def ended(env):
    """An environment that awaits a reset."""
    try:
        played(env, 1)
    except mb.ResetNeeded as error:
        return [str(error), env.reset()[0], *played(env, 2)]
    raise AssertionError("it stepped")


def closed(env):
    try:
        env.reset()
    except mb.ConfigError as error:
        return [str(error), env.tasks.fingerprint]
    raise AssertionError("it was reset")


def resumed(state):
    with points_sampler() as sampler:
        sampler.load_state_dict(state)
        rollouts = sampler.collect(idle)
        return [rollouts.obs, rollouts.rewards, sampler.report().unique_tasks]


def points_sampler():
    tasks, noise = mb.ML1("point-nav", horizon=3).train_tasks, {"action_noise": LESSONS}
    return mb.Sampler(tasks, 2, 1, seed=3, threads=1, wrappers=WRAPPERS[1:], randomize=noise)


def verified(verifier):
    """The verdicts after one more step of the running episode, which shows another task."""
    task = mb.ML1("point-nav").train_tasks[1]
    verifier.update({"task_id": task.id, "goal": task.goal, "step": 2, "start_id": 1})
    return [verifier.report().unique_tasks, *verifier.report().rules.values()]


def merged(report):
    again = mb.verify([report], mb.ML1("point-nav"))
    return [report.unique_tasks, *report.rules.values(), again.unique_tasks, str(report.violations)]


BEHAVIOUR = {
    "task": lambda task: [task.id, task.goal],
    "tasks": lambda tasks: [tasks.fingerprint, tasks.split, tasks.ids, tasks.goals],
    "benchmark": lambda each: [each.fingerprint, each.seed, each.test_tasks.ids],
    "shared": lambda each: [
        each.notes,
        each.train_tasks.replace(each.test_tasks).notes,
        [str(task.split) for task in each.test_tasks],
    ],
    "tuning": lambda each: [
        each.validation_tasks.fingerprint,
        [str(task.split) for task in each.test_tasks[::7]],
        each.notes,
    ],
    "rollouts": lambda each: [each.obs, each.returns, each.env_info["goal"], each.tasks[0].id],
    "report": merged,
    "verifier": verified,
    "result": lambda result: [result.mean_return, result.task_ids, result.fingerprint],
    "aggregate": lambda each: [each.runs, each.mean.mean_return],
    "env": lambda env: played(env, 8),
    "unreset": ended,
    "closed": closed,
    "registered": lambda env: [*played(env, 8), env.spec.make().reset(seed=0)[0]],
    "metaworld": lambda env: played(env, 8),
    "state": resumed,
    "wrappers": lambda wrappers: played(in_mid_episode(mb.make(POINTS, wrappers=wrappers)), 1),
    "lanes": lambda envs: played(envs, 4)[-7:],
    "experiment": lambda each: [each.seed, each.benchmark.fingerprint, repr(each.to_dict())],
    "expert": lambda expert: [expert(np.full((2, 39), 0.1, np.float32), None)],
    "plain": lambda value: [repr(value)],
}


def objects():
    """Each by the name of its behaviour, and of the file."""
    points = mb.ML1("point-nav", horizon=5)
    yield "task", mb.ML1("bandit", arms=3).train_tasks[0]
    yield "tasks", mb.ML1("push", tasks_per_family=3).test_tasks
    yield "benchmark-suite", mb.ML10(tasks_per_family=1)
    yield "benchmark-custom", mb.Benchmark.from_families(["reach"], ["push"], tasks_per_family=2)
    with mb.Sampler(points.train_tasks, 2, 2, threads=1) as sampler:
        yield "rollouts", (rollouts := sampler.collect(idle))
        yield "report", sampler.report()
    yield "report-broken", mb.verify([rollouts, {"goal": points.test_tasks[0].goal}], points)
    verifier, first = mb.Verifier(points), points.train_tasks[0]
    for step in range(2):
        verifier.update({"task_id": first.id, "goal": first.goal, "step": step, "start_id": 1})
    verifier.update({"goal": points.train_tasks[7].goal})
    yield "verifier", verifier
    results = [mb.evaluate(idle, points.test_tasks[:3], seed=seed) for seed in range(2)]
    yield "result", results[0]
    yield "aggregate", mb.aggregate(results)
    yield "expert", mb.expert(mb.ML1("pick-place").train_tasks[0])
    values = [mb.Gaussian(), mb.LogUniform(1, 2), mb.MultiRangeUniform(), mb.Choice([1, 2])]
    values += [LESSONS, mb.Parameter("push", 1.0), mb.Outcome(1.0), mb.FormatError("cut off")]
    yield "plain", values

    small = {"horizon": 6, "tasks_per_family": 2}
    randomize = {"mass": LESSONS, "friction": mb.Uniform(0.5, 2), "action_noise": 0.1}
    pick = mb.ML1("pick-place", random_init=True, **small).train_tasks
    yield "env-tabletop", in_mid_episode(mb.make(pick, wrappers=WRAPPERS, randomize=randomize))
    suite = mb.MT10(**small).train_tasks
    options = {"resample": True, "threads": 1, "wrappers": ["one_hot", *WRAPPERS]}
    yield "env-vector-suite", in_mid_episode(mb.make_vec(suite, 4, **options))
    yield "env-vector-workers", in_mid_episode(mb.make_vec(pick, 2, workers=2, randomize=randomize))
    for name in ("cheetah-vel", "point-nav", "gridworld", "bandit", "tabular-mdp"):
        tasks = mb.ML1(name, **small).train_tasks
        yield f"env-{name}", in_mid_episode(mb.make(tasks, resample=True))
    ants = mb.ML1("ant-dir", **small).train_tasks
    yield "env-vector-ant", in_mid_episode(mb.make_vec(ants, 2, autoreset_mode="same_step"))
    yield from tabletop_environments()
    yield from other_environments()

    with points_sampler() as sampler:
        sampler.collect(idle)
        yield "state-sampler", sampler.state_dict()
        yield "wrappers", sampler.wrappers
    with contextlib.chdir(Path(__file__).parents[1] / "tests" / "samples"):
        experiment = mb.parse_config("experiment-1.yaml")
    yield "experiment", experiment


def tabletop_environments():
    rules = {"horizon": 6, "tasks_per_family": 1, "random_init": True}
    mechanisms = ["door-open", "dial-turn", "plate-slide", "button-press", "hammer", "stick-pull"]
    mix = mb.Benchmark.from_families(mechanisms, [], **rules).train_tasks
    yield "env-vector-mechanisms", in_mid_episode(mb.make_vec(mix, 6, threads=1))

    # Two threads cut a mix of this size into lanes. Its slots are at different steps.
    envs = mb.make_vec(
        mix[:2], 33, threads=2, resample=True, randomize={"damping": mb.Uniform(1, 3)}
    )
    in_mid_episode(envs).reset(options={"reset_mask": np.arange(33) % 3 == 0})
    yield "lanes", envs

    randomize = {name: mb.Uniform(0.8, 1.2) for name in ("mass", "friction", "damping", "scale")}
    randomize |= {"gravity": mb.Uniform(5, 12), "observation_noise": 0.001}
    tasks = mb.ML1("pick-place", tasks_per_family=1).train_tasks
    env, expert = mb.make(tasks, "rgb_array", randomize=randomize, width=32), mb.expert(tasks[0])
    obs = env.reset(seed=0)[0]
    while obs[env.observation_parts["object.position"]][2] < 0.05:
        obs = env.step(expert(obs, None))[0]
    yield "env-grasping", env

    wrappers = ["one_hot", *WRAPPERS]
    envs = mb.make_vec(mix[:3], 3, 2, wrappers=wrappers, randomize={"mass": LESSONS}, resample=True)
    envs.set_lesson("mass", 1)
    yield "env-vector-workers-wrapped", in_mid_episode(envs)


def other_environments():
    small = {"horizon": 6, "tasks_per_family": 1}
    for name in ("hopper-params", "walker-params", "ant-goal"):
        tasks = mb.ML1(name, random_init=True, **small).train_tasks
        yield (
            f"env-{name}",
            in_mid_episode(mb.make(tasks, randomize={"gravity": mb.Uniform(8, 11)})),
        )
    runners = mb.Benchmark.from_families(["cheetah-vel", "cheetah-dir"], [], **small).train_tasks
    yield "env-vector-two-simulators", in_mid_episode(mb.make_vec(runners, 3, threads=1))

    yield "env-vector-workers-points", in_mid_episode(mb.make_vec(POINTS, 3, 2))
    yield "env-repeat", in_mid_episode(mb.wrappers.ActionRepeat(mb.make(POINTS), 2))
    yield (
        "env-vector-repeat",
        in_mid_episode(mb.wrappers.VectorActionRepeat(mb.make_vec(POINTS, 2))),
    )
    yield (
        "registered",
        in_mid_episode(gymnasium.make("metabench/ML1-train", family="point-nav", **small)),
    )
    env = in_mid_episode(mb.make(POINTS, wrappers=["rl2"]))
    env.set_task(POINTS[1])
    yield "unreset", env
    with mb.make_vec(POINTS, 2) as envs:
        envs.reset()
    yield "closed", envs

    # A hook of our own would put one Python version's bytecode into the sample. This does nothing.
    spec = {"make_env": functools.partial(gymnasium.make, "CartPole-v1"), "set_task": operator.is_}
    mb.from_gymnasium(
        "sampled-pole", task_space={"length": mb.Uniform(0.4, 0.6)}, horizon=6, **spec
    )
    poles = mb.ML1("sampled-pole", tasks_per_family=2).train_tasks
    yield "env-vector-gymnasium", in_mid_episode(mb.make_vec(poles, 2))

    if "action_repeat" in inspect.signature(mb.make).parameters:  # Release 0.1.0 lacks these.
        pushes = mb.ML1("push", horizon=9, tasks_per_family=1).train_tasks
        yield "env-action-repeat", in_mid_episode(mb.make(pushes, action_repeat=2))
        pushes = mb.ML1("push", physics={"mass": mb.LogUniform(0.2, 5)}, **small).train_tasks
        yield "env-physics", in_mid_episode(mb.make(pushes, wrappers=["sparse_reward"]))

    if "physics" in inspect.signature(mb.ML1).parameters:
        heavy = {"family": "push", "physics": {"mass": mb.Uniform(2, 5), "action_noise": 0.1}}
        mix = mb.Benchmark.from_families([heavy, "door-open"], [], **small).train_tasks
        yield "env-vector-physics", in_mid_episode(mb.make_vec(mix, 3, threads=1, resample=True))

        narrow = {**heavy, "task_space": {"goal": mb.Uniform((0, 0.8, 0.015), (0.05, 0.85, 0.015))}}
        yield "tuning-physics", mb.Benchmark.from_families([narrow], ["reach"], **small)
        yield "expert-physics", mb.expert(mix[0])
        noisy = {"family": "point-nav", "physics": {"action_noise": 0.1}}
        for name, both in (("pushes", [heavy, "push"]), ("points", [noisy, "point-nav"])):
            mix = mb.Benchmark.from_families(both, [], **small).train_tasks
            yield (
                f"env-vector-{name}",
                in_mid_episode(mb.make_vec(mix, 4, threads=1, resample=True)),
            )

    if hasattr(mb, "Puzzles"):
        yield "tuning-one-start", mb.ML1("push", vary="goal", **small)
        yield "shared", mb.ML1("cheetah-dir", horizon=5)
        puzzles = mb.Puzzles(tasks_per_family=1).train_tasks
        yield "env-vector-puzzles", in_mid_episode(mb.make_vec(puzzles, 8, threads=1))

    if hasattr(mb, "Lockbox"):
        yield "tuning-cut", mb.ML1("keypad", horizon=40).with_train_size(3)
        for level in ("game", "robot"):
            boxes = mb.Lockbox("small", level=level, train_size=4, test_size=2).train_tasks
            yield f"env-vector-lockbox-{level}", in_mid_episode(mb.make_vec(boxes, 2, threads=1))

    if hasattr(mb.wrappers, "Pixels"):
        cameras = ["wrist", mb.Camera((0.5, 0.3, 0.5), (0, 0.8, 0))]
        pixels, looks = mb.wrappers.Pixels(8, cameras, frames=2), {"color_noise": 0.5}
        env = mb.make(mb.ML1("push", **small).train_tasks, wrappers=[pixels], randomize=looks)
        yield "env-pixels", in_mid_episode(env)
        envs = mb.make_vec(env.tasks, 2, 2, wrappers=[pixels, "rl2"])
        yield "env-vector-workers-pixels", in_mid_episode(envs)

    if "info" in inspect.signature(mb.make).parameters:
        envs = mb.make_vec(POINTS, 2, info="numeric", resample="within_family")
        yield "env-vector-numeric", in_mid_episode(envs)


def metaworld_objects():
    tasks = mb.ML1("metaworld/push-v3").train_tasks[:2]
    envs = in_mid_episode(mb.make_vec(tasks, 2))
    envs.reset(options={"reset_mask": np.array([False, True])})
    yield "metaworld", envs


def behaviour(name, value):
    try:
        return BEHAVIOUR[name.partition("-")[0]](value)
    finally:
        getattr(value, "close", lambda: None)()


if __name__ == "__main__":
    folder, chosen = Path(sys.argv[1]), sys.argv[2:]
    folder.mkdir(exist_ok=True)
    # Meta-World pins a MuJoCo that the native families do not run on.
    for name, value in metaworld_objects() if importlib.util.find_spec("metaworld") else objects():
        stored, path = pickle.dumps(value), folder / f"{name}.pkl"
        expected = behaviour(name, value)
        if (name in chosen or not chosen) and not path.exists():
            path.write_bytes(pickle.dumps((stored, expected)))
