"""Simulates experiments whose true scores are known, and prints how often 95% intervals cover them.

An episode's latent score is the sum of its family's, its seed's and its task's effects and of standard
normal noise. It succeeds if that is above zero. With one seed, the truth is that seed's own score.

On a space that is scored whole, the tasks are fixed like families, and what is drawn is their trials.
Seeds share a trial's luck if they are evaluated with one seed, and otherwise each has its own.
"""

import argparse
import dataclasses
import math

import numpy as np
from scipy import optimize, special, stats

from metabench.evaluation import intervals

SEEDS = (1, 3, 5, 10)
RATES = (0.02, 0.5, 0.98)


@dataclasses.dataclass(frozen=True)
class Model:
    """The standard deviations of the effects, and the layout of the experiment."""

    seed: float = 0.0
    task: float = 0.0
    episodes: int = 3
    families: tuple[float, ...] = (0.0,)
    tasks_per_family: int = 50
    shared_tasks: bool = True
    seed_by_family: float = 0.0

    @property
    def spread(self):
        """The standard deviation of all random effects together."""
        return math.hypot(self.seed, self.task, self.seed_by_family)

    def draw(self, rng, seeds, tasks_per_family):
        """The episodes' latent scores around zero, `(seeds, tasks, episodes)`."""
        offsets = np.repeat(self.families, tasks_per_family)[:, None]
        by_seed = rng.normal(0, self.seed, (seeds, 1, 1))
        by_task = rng.normal(0, self.task, (1 if self.shared_tasks else seeds, len(offsets), 1))
        if self.seed_by_family:
            by_family = rng.normal(0, self.seed_by_family, (seeds, len(self.families), 1))
            by_seed = by_seed + by_family.repeat(tasks_per_family, axis=1)
        return offsets + by_seed + by_task + rng.normal(size=(seeds, len(offsets), self.episodes))

    def shift(self, rate):
        """What to add to the latent scores, for this rate of success."""
        spread = np.sqrt(1 + self.spread**2)
        return optimize.brentq(
            lambda x: special.ndtr((x + np.array(self.families)) / spread).mean() - rate, -99, 99
        )


MODELS = {
    "coin flips, 1 episode": Model(episodes=1),
    "coin flips": Model(),
    "tasks differ, 1 episode": Model(task=1, episodes=1),
    "tasks differ": Model(task=1),
    "tasks all but decide": Model(task=5),
    "seeds differ, 1 episode": Model(seed=0.25, episodes=1),
    "seeds differ": Model(seed=0.25),
    "both differ": Model(seed=0.5, task=1),
    "both, 5 families": Model(seed=0.25, task=1, families=(-2, -1, 0, 1, 2)),
    "both, a benchmark seed each": Model(seed=0.25, task=1, shared_tasks=False),
}
FOUR_TASKS, MANY_TASKS = (-1, 0, 0, 1), tuple(np.linspace(-1, 1, 27))
WHOLE = {
    "4 tasks, alike": Model(episodes=1, families=(0,) * 4, tasks_per_family=100),
    "4 tasks, seeds differ": Model(0.25, episodes=1, families=FOUR_TASKS, tasks_per_family=100),
    "4 tasks, one evaluation seed": Model(0.1, 1, families=FOUR_TASKS, tasks_per_family=100),
    "4 tasks, seeds differ by task": Model(
        episodes=1, families=FOUR_TASKS, tasks_per_family=100, seed_by_family=1
    ),
    "27 tasks, seeds differ": Model(0.25, episodes=1, families=MANY_TASKS, tasks_per_family=15),
}
TRAINING = {
    "20 tasks × 10 episodes": Model(0.25, 1, episodes=10, tasks_per_family=20, shared_tasks=False)
}


def scores(model, rng, seeds, measure, tasks_per_family, shift):
    latent = model.draw(rng, seeds, tasks_per_family) + shift
    if measure == "skewed":
        return np.exp(latent / np.sqrt(1 + model.spread**2) / 2).mean(axis=2)
    return (latent if measure == "normal" else latent > 0).mean(axis=2)


def coverage(model, seeds, measure, statistic=intervals.mean, experiments=1500):
    """The share of experiments whose interval holds the truth.

    `measure` is a true rate of success, or "normal" or "skewed" (log-normal) for returns.
    """
    rng, is_rate = np.random.default_rng(0), not isinstance(measure, str)
    model = model if seeds > 1 else dataclasses.replace(model, seed=0.0, seed_by_family=0.0)
    shift = model.shift(measure) if is_rate else 0.0
    # One score for each of very many independent seeds and tasks.
    merged = dataclasses.replace(model, seed=0.0, seed_by_family=0.0, task=model.spread)
    population = scores(merged, rng, 1, measure, 400_000 // len(model.families), shift)[0]
    truth = measure if is_rate else population.mean()
    if statistic is intervals.interquartile_mean:
        truth = stats.trim_mean(population, 0.25)
    families = np.arange(len(model.families)).repeat(model.tasks_per_family)
    covered = 0
    for _ in range(experiments):
        drawn = scores(model, rng, seeds, measure, model.tasks_per_family, shift)
        low, high = statistic(drawn, families, is_rate)[1]
        covered += low <= truth <= high
    return covered / experiments


def learning_band(scores, families, is_rate):
    """A learning curve's band at one point, as a statistic for `coverage`."""
    return scores.mean(), intervals.t_interval(scores.mean(axis=1, keepdims=True), is_rate)[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1500, help="for each figure")
    experiments = parser.parse_args().experiments
    tables = {
        intervals.mean: (*RATES, "normal", "skewed"),
        intervals.interquartile_mean: (0.3, 0.5, "normal", "skewed"),
        learning_band: (*RATES, "normal", "skewed"),
    }
    for statistic, measures in tables.items():
        head = [f"{m} returns" if isinstance(m, str) else f"rate {m:.0%}" for m in measures]
        print(f"\n| {statistic.__name__.replace('_', ' ')} | {' | '.join(head)} |")
        print("|---" * (len(head) + 1) + "|")
        is_band = statistic is learning_band
        counts = SEEDS[1:] if is_band else SEEDS  # One seed has no band.
        models = MODELS | WHOLE if statistic is intervals.mean else MODELS
        for name, model in (TRAINING if is_band else models).items():
            cells = [
                " ".join(
                    f"{100 * coverage(model, n, m, statistic, experiments):.1f}" for n in counts
                )
                for m in measures
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
