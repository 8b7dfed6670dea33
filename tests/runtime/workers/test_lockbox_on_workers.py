"""The lockbox and its explorer on a Sampler's workers. test_ray.py runs this file again on Ray."""

import metabench as mb
from tests.runtime.workers.rigs import digest, in_form


def test_workers_play_the_trials_that_this_process_would(open_sampler, form):
    tasks = mb.Lockbox("small").train_tasks
    policies, sampler = in_form(form, mb.explorer(tasks)), open_sampler(tasks)
    rollouts = sampler.collect(policies, episodes=5)
    with mb.Sampler(tasks, 4, 2) as here:
        assert digest(rollouts) == digest(here.collect(policies, episodes=5))
    assert rollouts.final_success[:, -1].all()
    assert sampler.report().ok
