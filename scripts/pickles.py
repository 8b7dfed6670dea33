"""Writes a pickle of each kind of public object to a new folder, such as tests/samples/pickles-1.

Run it with a release on the path. Each file holds the object and what it showed or did next, which
every later release must reproduce. It uses the public interface alone.
"""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np

import metabench as mb

WRAPPERS = ["end_on_success", "rl2", "normalize_observation", "normalize_reward"]
LESSONS = mb.Curriculum(
    [
        mb.Lesson("light", mb.Constant(1.0), mb.CompletionCriteria("reward", threshold=1e9)),
        mb.Lesson("heavy", mb.Uniform(1, 2)),
    ]
)


def idle(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def played(env, steps):
    """Everything that some fixed actions bring about."""
    space, seen = copy.deepcopy(env.action_space), []
    space.seed(0)
    for _ in range(steps):
        obs, reward, terminated, truncated, info = env.step(space.sample())
        seen += [obs, reward, terminated, truncated, info["task_id"], info["goal"], info["step"]]
        if np.ndim(truncated) == 0 and (terminated or truncated):
            seen.append(env.reset()[0])
    return seen


def in_mid_episode(env):
    env.reset(seed=1)
    played(env, 3)
    return env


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
    "rollouts": lambda each: [each.obs, each.returns, each.env_info["goal"], each.tasks[0].id],
    "report": merged,
    "verifier": verified,
    "result": lambda result: [result.mean_return, result.task_ids, result.fingerprint],
    "aggregate": lambda each: [each.runs, each.mean.mean_return],
    "env": lambda env: played(env, 8),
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


def behaviour(name, value):
    try:
        return BEHAVIOUR[name.partition("-")[0]](value)
    finally:
        getattr(value, "close", lambda: None)()


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    for name, value in objects():
        stored = pickle.dumps(value)
        (folder / f"{name}.pkl").write_bytes(pickle.dumps((stored, behaviour(name, value))))
