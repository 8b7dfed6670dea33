"""The PyTorch example and the manual's own learner learn to adapt."""

import json
import runpy
from pathlib import Path

import numpy as np
import torch

import metabench as mb
from tests.manual import ROOT, blocks

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "maml_torch.py"))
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


def test_the_page_on_your_own_learner_ends_with_a_table(run):
    page = [ROOT / "docs" / "your-own-learner.md"]
    exec("\n".join(blocks("python torch", page)), {})
    command, by_size = blocks("sh", page)
    status, output, _ = run(command.strip().removeprefix("metabench ") + " --json")
    (row,) = json.loads(output)["rows"]
    assert (status, row["run"], row["seeds"], row["verifier"]) == (0, "best place", 3, "OK")
    assert row["mean_return"] > 0.6 * max(row["mean_return_before"], row["mean_return_control"])
    assert "best place" in Path("paper/scores.tex").read_text("utf-8")
    status, output, _ = run(by_size.strip().removeprefix("metabench ") + " --json")
    assert (status, len(json.loads(output)["rows"])) == (0, 3)
    assert list(Path("sizes").glob("train-sizes-*.pdf"))
