"""MAML in PyTorch, with second-order gradients, on the 2D navigation task of its paper.

pip install torch
python examples/maml_torch.py

The inner step is the plain policy gradient, and the outer step is PPO's clipped one. Every parameter
has a leading task axis, so that one forward pass runs the adapted policies of a whole meta-batch.
"""

import numpy as np
import torch

import metabench as mb

TASKS, EPISODES = 20, 20  # In a meta-batch, and for each of its tasks.
HIDDEN = 32
INNER_LR, OUTER_LR = 0.5, 3e-3
OUTER_EPOCHS, CLIP = 3, 0.2
DISCOUNT = 0.9


def initial_parameters(obs_size, action_size):
    parameters = {"log_std": torch.full((1, 1, action_size), -0.5)}
    sizes = [(obs_size, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, action_size)]
    for layer, (ins, outs) in enumerate(sizes):
        gain = 0.1 if layer == 2 else 1.0
        parameters[f"weight{layer}"] = gain * torch.randn(1, ins, outs) / ins**0.5
        parameters[f"bias{layer}"] = torch.zeros(1, 1, outs)
    return {name: value.requires_grad_() for name, value in parameters.items()}


def distribution(parameters, obs):
    """The action distribution for `obs` `(tasks, n, obs_size)`."""
    x = obs
    for layer in range(3):
        x = x @ parameters[f"weight{layer}"] + parameters[f"bias{layer}"]
        x = x.tanh() if layer < 2 else x
    return torch.distributions.Normal(x, parameters["log_std"].exp(), validate_args=False)


class Policy:
    """What the Sampler calls. All noise comes from its `rng`, so that a run can be repeated."""

    def __init__(self, parameters):
        self.parameters = {name: value.detach() for name, value in parameters.items()}

    def __call__(self, obs, rng):  # obs: (tasks, environments, obs_size)
        normal = distribution(self.parameters, torch.from_numpy(obs))
        noise = torch.from_numpy(rng.standard_normal(normal.mean.shape, np.float32))
        actions = normal.mean + normal.stddev * noise
        return actions.numpy(), {"log_prob": normal.log_prob(actions).sum(-1).numpy()}


def flat(array):
    return torch.tensor(array, dtype=torch.float32).flatten(1, 2)


class Batch:
    """Rollouts as tensors `(tasks, episodes × horizon, ...)`, with their advantages."""

    def __init__(self, rollouts):
        to_go = rollouts.rewards.copy()  # (tasks, episodes, horizon), and zero in the padding
        for step in reversed(range(to_go.shape[2] - 1)):
            to_go[..., step] += DISCOUNT * to_go[..., step + 1]
        advantages = (to_go - to_go.mean(axis=1, keepdims=True)) * rollouts.valid
        advantages /= advantages.std(axis=(1, 2), keepdims=True) + 1e-8
        self.obs, self.actions = flat(rollouts.obs), flat(rollouts.actions)
        self.log_prob, self.advantages = flat(rollouts.agent_info["log_prob"]), flat(advantages)
        self.score = rollouts.returns.mean()

    def ratio(self, parameters):
        """How much likelier the actions are under `parameters` than they were when taken."""
        log_prob = distribution(parameters, self.obs).log_prob(self.actions).sum(-1)
        return (log_prob - self.log_prob).exp()


def inner_step(parameters, batch):
    """Each task's adapted parameters, as a differentiable function of the shared ones."""
    own = {name: value.expand(len(batch.obs), -1, -1) for name, value in parameters.items()}
    gain = (batch.ratio(own) * batch.advantages).mean(dim=1).sum()
    gradients = torch.autograd.grad(gain, list(own.values()), create_graph=True)
    return {name: own[name] + INNER_LR * slope for name, slope in zip(own, gradients, strict=True)}


def outer_loss(parameters, before, after):
    ratio = after.ratio(inner_step(parameters, before))
    clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
    return -torch.minimum(ratio * after.advantages, clipped * after.advantages).mean()


def train(tasks, iterations, seed=0):
    torch.manual_seed(seed)
    with mb.Sampler(tasks, meta_batch_size=TASKS, envs_per_task=EPISODES, seed=seed) as sampler:
        sizes = sampler.observation_space.shape[0], sampler.action_space.shape[0]
        parameters = initial_parameters(*sizes)
        optimizer = torch.optim.Adam(parameters.values(), OUTER_LR)
        for iteration in range(iterations):
            meta_batch = sampler.sample_tasks()
            before = Batch(sampler.collect(Policy(parameters), meta_batch))
            after = Batch(sampler.collect(Policy(inner_step(parameters, before)), meta_batch))
            for _ in range(OUTER_EPOCHS):
                optimizer.zero_grad()
                outer_loss(parameters, before, after).backward()
                optimizer.step()
            if iteration % 10 == 0:
                print(f"{iteration:>3}: return {before.score:.2f}, once adapted {after.score:.2f}")
        print(sampler.report())
    return parameters


def evaluate(parameters, tasks):
    def adapt(policy, rollouts):  # One step, so `policy` is still the unadapted one.
        return Policy(inner_step(parameters, Batch(rollouts)))

    return mb.evaluate(Policy(parameters), tasks, adapt, adaptation_episodes=EPISODES)


if __name__ == "__main__":
    benchmark = mb.ML1("point-nav", seed=0, horizon=20)
    print(evaluate(train(benchmark.train_tasks, iterations=50), benchmark.test_tasks))
