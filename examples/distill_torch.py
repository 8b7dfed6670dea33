"""Distillation in PyTorch: a GRU learns to predict a data set's labels, and then plays new lockboxes.

    metabench collect Lockbox:small --dataset data/small --policy explorer --trials 20000 --noise 0.05
    python examples/distill_torch.py data/small

The lockbox's observation shows the last try and its outcome. For a family whose observation does not,
collect and evaluate with the wrapper `rl2`, which appends the previous action and reward.
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader

import metabench as mb


class Model(nn.Module):
    def __init__(self, obs_size, actions, width=96):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(obs_size, width), nn.ReLU())
        self.gru = nn.GRU(width, width, batch_first=True)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, actions))

    def forward(self, obs, memory=None):
        """The logits for observations (trials, steps, obs_size), and the memory after them."""
        features = self.embed(obs)
        remembered, memory = self.gru(features, memory)
        return self.head(torch.cat([remembered, features], dim=-1)), memory


class Policy:
    """Takes the likeliest action. `mb.evaluate` calls `reset` before each trial."""

    def __init__(self, model):
        self.model, self.memory = model, None

    def reset(self):
        self.memory = None

    @torch.no_grad()
    def __call__(self, obs, rng):
        steps = torch.from_numpy(obs).reshape(-1, 1, obs.shape[-1])
        logits, self.memory = self.model(steps, self.memory)
        return logits.argmax(dim=-1).reshape(obs.shape[:-1]).numpy()


def train(data, epochs):
    model = Model(data.observation_space.shape[0], data.action_space.n)
    loader = DataLoader(data, batch_size=32, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, epochs * len(loader))
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in loader:
            logits, _ = model(batch["obs"])
            valid = batch["valid"]  # A trial that ends early is padded.
            loss = nn.functional.cross_entropy(logits[valid], batch["labels"][valid])
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dataset", help="a folder that `metabench collect --dataset` wrote")
    parser.add_argument("--benchmark", default="Lockbox:small")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    torch.manual_seed(0)
    benchmark, data = mb.load(options.benchmark), mb.Dataset(options.dataset)
    if not (report := mb.verify(data, benchmark)).ok:  # Test tasks in the data would be a leak.
        raise SystemExit(f"{report}")
    policy = Policy(train(data, options.epochs))
    result = mb.evaluate(policy, benchmark.test_tasks, trial=data.episodes, control=True)
    print("solved in each episode:", *(f"{each.final_success:.0%}" for each in result.curve))
    print(f"with its memory wiped: {result.control.final_success:.0%}; floor: {result.floor:.0%}")


if __name__ == "__main__":
    main()
