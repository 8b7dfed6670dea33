"""Tasks' physical parameters on a Sampler's workers. test_ray.py runs this file again on Ray."""

import numpy as np

import metabench as mb
from tests.runtime.workers.rigs import digest, in_form, undisturbed


def policy(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 4))


def test_workers_run_each_task_of_a_suite_with_its_hidden_mass(open_sampler, form):
    physics = {"mass": mb.LogUniform(0.2, 5), "action_noise": mb.Uniform(0, 0.2)}
    tasks = mb.ML10(physics=physics, tasks_per_family=2, horizon=6).train_tasks
    options = {"randomize": {"gravity": mb.Uniform(5, 12)}, "action_repeat": 2}
    policies, sampler = in_form(form, policy), open_sampler(tasks, **options)
    collects = [sampler.collect(policies) for _ in range(2)]
    assert list(map(digest, collects)) == undisturbed(tasks, policies, 2, **options)
    for rollouts in collects:
        masses = np.array([task.params["mass"] for task in rollouts.tasks])
        assert (masses == rollouts.env_info["goal"][..., -1].T).all()
    report = sampler.report()
    assert (report.rules["goal"], report.randomized) == ("passed", ("gravity",))
