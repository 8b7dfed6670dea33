"""Reproduce the baselines of the RL² paper (Duan et al., 2016) on `bandit` and `tabular-mdp`.

    python benchmarks/reproduce.py

Prints two Markdown tables, and counts the figures that are further from the paper's than sampling
error explains. Neither learner sees its task: each has only observations and rewards.
"""

from __future__ import annotations

import argparse
import statistics
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

import metabench as mb

Floats = NDArray[np.float64]

PAPER_TASKS = 1000
"""The paper's figures are means over this many tasks, so they have a sampling error too."""
BANDIT_ARMS = (5, 10, 50)
BANDIT_RANDOM = {10: (5.0, 5.0, 5.1), 100: (49.9, 49.9, 49.8), 500: (249.8, 249.0, 249.6)}
BANDIT_THOMPSON = {10: (5.7, 5.5, 5.2), 100: (74.7, 76.7, 64.5), 500: (402.0, 429.5, 427.2)}
STATES, ACTIONS, STEPS = 10, 5, 10
MDP_RANDOM = {10: 100.1, 25: 250.2, 50: 499.7, 75: 749.9, 100: 999.4}
MDP_POSTERIOR = {10: 138.1, 25: 408.8, 50: 904.4, 75: 1417.1, 100: 1939.5}


class Comparison(NamedTuple):
    """Our total reward on each task, and the paper's mean."""

    totals: Floats
    paper: float

    @property
    def z(self) -> float:
        """The difference of the means, in standard errors of that difference."""
        variance = self.totals.var(ddof=1) * (1 / len(self.totals) + 1 / PAPER_TASKS)
        return float(
            (self.totals.mean() - self.paper) / np.sqrt(variance + 0.1**2 / 12)
        )  # Rounding.

    def __str__(self) -> str:
        return f"{interval(self.totals)} | {self.paper} | {self.z:+.1f}"


def interval(totals: Floats) -> str:
    """The mean, with its 95% interval."""
    margin = stats.t.ppf(0.975, len(totals) - 1) * stats.sem(totals)
    digits = 2 if margin < 0.1 else 1
    return f"{totals.mean():.{digits}f} ± {margin:.{digits}f}"


def one_slot_each(tasks: mb.TaskSet) -> Any:
    envs = mb.make_vec(tasks, num_envs=len(tasks))
    envs.set_task(list(tasks))
    return envs


def play_bandits(tasks: mb.TaskSet, learn: bool, rng: np.random.Generator) -> Floats:
    """Each task's total reward, by Thompson sampling or, without `learn`, at random."""
    envs = one_slot_each(tasks)
    envs.reset(seed=int(rng.integers(2**48)))
    slots, arms = np.arange(len(tasks)), int(envs.single_action_space.n)
    wins, losses = np.zeros((2, len(tasks), arms))
    for _ in range(tasks.horizon):
        if learn:
            pulled = rng.beta(1 + wins, 1 + losses).argmax(axis=1)
        else:
            pulled = rng.integers(arms, size=len(tasks))
        paid = envs.step(pulled)[1]
        wins[slots, pulled] += paid
        losses[slots, pulled] += 1 - paid
    return wins.sum(axis=1)


class PlainMdps:
    """A control: the paper's MDPs straight from NumPy's generator, with no metabench code."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.num_envs, self.rng = count, rng
        self.rewards = rng.normal(1, 1, (count, STATES, ACTIONS))
        self.transitions = rng.dirichlet(np.ones(STATES), (count, STATES, ACTIONS))

    def reset(self, seed: int | None) -> tuple[Floats, None]:
        self.obs = np.eye(STATES)[np.zeros(self.num_envs, int)]
        return self.obs, None

    def step(self, actions: NDArray[np.int64]) -> tuple[Floats, Floats]:
        chosen = (np.arange(self.num_envs), self.obs.argmax(axis=1), actions)
        self.obs = self.rng.multinomial(1, self.transitions[chosen]).astype(float)
        return self.obs, self.rng.normal(self.rewards[chosen])


def play_mdps(envs: Any, episodes: int, learn: bool, rng: np.random.Generator) -> Floats:
    """Returns `(tasks, episodes)`, by posterior sampling or, without `learn`, at random."""
    count = envs.num_envs
    slots, returns = np.arange(count), np.zeros((count, episodes))
    earned, moves = np.zeros((count, STATES, ACTIONS)), np.zeros((count, STATES, ACTIONS, STATES))
    for episode in range(episodes):
        if learn:
            plans = plan_for_posterior_sample(earned, moves, rng)
        else:
            plans = rng.integers(ACTIONS, size=(STEPS, count, STATES))
        obs, _ = envs.reset(seed=None if episode else int(rng.integers(2**48)))
        for plan in plans:
            state = obs[:, :STATES].argmax(axis=1)
            action = plan[slots, state]
            obs, reward, *_ = envs.step(action)
            earned[slots, state, action] += reward
            moves[slots, state, action, obs[:, :STATES].argmax(axis=1)] += 1
            returns[:, episode] += reward
    return returns


def plan_for_posterior_sample(
    earned: Floats, moves: Floats, rng: np.random.Generator
) -> NDArray[np.int64]:
    """The best actions `(steps, tasks, states)` in an MDP drawn from each task's exact posterior."""
    precision = 1 + moves.sum(axis=3)
    rewards = rng.normal((1 + earned) / precision, precision**-0.5)
    transitions = rng.standard_gamma(1 + moves)
    transitions /= transitions.sum(axis=3, keepdims=True)
    values, plans = np.zeros(rewards.shape[:2]), []
    for _ in range(STEPS):
        worth = rewards + np.einsum("nsat,nt->nsa", transitions, values)
        values = worth.max(axis=2)
        plans.append(worth.argmax(axis=2))
    return np.array(plans[::-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tasks", type=int, default=4000, help="tasks for each figure")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.tasks < 2 or args.seed < 0:
        parser.error("--tasks must be at least 2, and --seed at least 0")
    rng, compared = np.random.default_rng(args.seed), []

    def draw(family: str, **options: int) -> mb.TaskSet:
        return mb.ML1(family, args.seed, tasks_per_family=args.tasks, **options).test_tasks

    def print_row(label: str, *cells: Comparison) -> None:
        compared.extend(cells)
        print(f"| {label} | {' | '.join(map(str, cells))} |", flush=True)

    print("| pulls, arms | random | paper | z | Thompson sampling | paper | z |")
    print("|---" * 7 + "|")
    for pulls in BANDIT_RANDOM:
        for column, arms in enumerate(BANDIT_ARMS):
            tasks = draw("bandit", arms=arms, pulls=pulls)
            print_row(
                f"{pulls}, {arms}",
                Comparison(play_bandits(tasks, False, rng), BANDIT_RANDOM[pulls][column]),
                Comparison(play_bandits(tasks, True, rng), BANDIT_THOMPSON[pulls][column]),
            )

    print("\n| episodes | random | paper | z | posterior sampling | paper | z |")
    print("|---" * 7 + "|")
    envs = one_slot_each(draw("tabular-mdp"))
    # Neither learner knows its number of episodes, so a short trial is the start of a long one.
    random, learned = (play_mdps(envs, max(MDP_RANDOM), learn, rng) for learn in (False, True))
    for episodes in MDP_RANDOM:
        print_row(
            str(episodes),
            Comparison(random[:, :episodes].sum(axis=1), MDP_RANDOM[episodes]),
            Comparison(learned[:, :episodes].sum(axis=1), MDP_POSTERIOR[episodes]),
        )

    limit = statistics.NormalDist().inv_cdf(1 - 0.025 / len(compared))
    misses = sum(abs(each.z) > limit for each in compared)
    print(
        f"\n{misses} of {len(compared)} figures are beyond |z| = {limit:.1f} (95% for all at once)."
    )
    control = play_mdps(PlainMdps(5 * args.tasks, rng), 10, True, rng).sum(axis=1)
    print(f"Control, 10 episodes of posterior sampling in plain NumPy MDPs: {interval(control)}")


if __name__ == "__main__":
    main()
