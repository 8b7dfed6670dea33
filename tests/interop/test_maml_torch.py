"""The PyTorch example learns to adapt."""

import runpy
from pathlib import Path

import numpy as np
import torch

import metabench as mb

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "maml_torch.py"))
BENCHMARK = mb.ML1("point-nav", seed=0, horizon=20)
torch.set_num_threads(1)


def test_training_makes_one_gradient_step_go_much_further_on_test_tasks():
    untrained, trained = (
        EXAMPLE["evaluate"](EXAMPLE["train"](BENCHMARK.train_tasks, count), BENCHMARK.test_tasks)
        for count in (0, 30)
    )
    # Without knowing the goal, about the best is to stay in the middle.
    staying = -20 * np.linalg.norm(BENCHMARK.test_tasks.goals, axis=1).mean()
    assert trained.curve[0].mean_return < 0.9 * staying
    assert trained.mean_return > 0.55 * staying
    assert trained.mean_return > 0.75 * untrained.mean_return


def test_the_outer_gradient_passes_through_the_inner_step():
    """A first-order gradient would not match the loss's finite differences."""
    torch.manual_seed(0)
    parameters = EXAMPLE["initial_parameters"](4, 2)
    policy, batch, inner_step = EXAMPLE["Policy"], EXAMPLE["Batch"], EXAMPLE["inner_step"]
    with mb.Sampler(BENCHMARK.train_tasks, 2, 4) as sampler:
        tasks = sampler.sample_tasks()
        before = batch(sampler.collect(policy(parameters), tasks))
        after = batch(sampler.collect(policy(inner_step(parameters, before)), tasks))
    before.obs, after.obs = before.obs.double(), after.obs.double()
    exact = {name: value.detach().double().requires_grad_() for name, value in parameters.items()}

    def loss(bias):
        return EXAMPLE["outer_loss"]({**exact, "bias2": bias}, before, after)

    assert torch.autograd.gradcheck(loss, exact["bias2"])
