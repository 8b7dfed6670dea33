"""sb3-contrib's RecurrentPPO, unchanged, learns to find the button that pays within a trial.

pip install sb3-contrib
python examples/recurrent_ppo.py
"""

import torch
from sb3_contrib import RecurrentPPO

import metabench as mb
from metabench.sb3 import VecEnv

TRIAL = 4


def train(tasks, steps, num_envs=64, seed=0):
    wrappers = [mb.wrappers.NormalizeObservation(min_std=0.03), "normalize_reward"]
    with mb.make_vec(tasks, num_envs, trial=TRIAL, resample=True, wrappers=wrappers) as envs:
        length = envs.max_path_length  # Each update sees whole trials.
        model = RecurrentPPO(
            "MlpLstmPolicy",
            VecEnv(envs),
            n_steps=length,
            batch_size=num_envs * length // 4,
            n_epochs=4,
            learning_rate=2e-3,
            gamma=0.95,
            gae_lambda=0.8,
            policy_kwargs={"lstm_hidden_size": 64, "net_arch": [64], "log_std_init": -0.5},
            seed=seed,
            device="cpu",
        )
        return model.learn(steps), envs.wrappers


class Policy:
    """The trained network as `mb.evaluate` calls it, on observations `(tasks, envs, obs_dim)`."""

    def __init__(self, network):
        self.network, self.state = network, None

    def reset(self):  # Runs before each trial.
        self.state = None

    def __call__(self, obs, rng):
        rows = obs.reshape(-1, obs.shape[-1])
        actions, self.state = self.network.predict(rows, self.state, deterministic=True)
        return actions.reshape(*obs.shape[:-1], -1)


def evaluate(model, wrappers, tasks):
    # The environment's wrappers hold its statistics, and show the policy each episode's end.
    return mb.evaluate(Policy(model.policy), tasks, trial=TRIAL, wrappers=wrappers, control=True)


if __name__ == "__main__":
    torch.set_num_threads(1)  # The network is small.
    benchmark = mb.ML1("which-button")
    model, wrappers = train(benchmark.train_tasks, steps=300_000)
    print(evaluate(model, wrappers, benchmark.test_tasks))
