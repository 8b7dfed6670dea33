"""Running totals of rollouts, which take no more memory as they grow."""

from __future__ import annotations

from pydantic import BaseModel

from metabench._util.arrays import Bools
from metabench.runtime.rollouts import Rollouts


class Totals(BaseModel):
    """Sums over episodes. The successes are None for families that have no notion of success."""

    steps: int = 0
    episodes: int = 0
    trials: int = 0
    returns: float = 0.0
    successes: int | None = None
    final_successes: int | None = None
    diverged: int = 0

    def plus(self, rollouts: Rollouts) -> Totals:
        return Totals(
            steps=self.steps + int(rollouts.valid.sum()),
            episodes=self.episodes + rollouts.returns.size,
            trials=self.trials + rollouts.returns.size // (rollouts.trial_episodes or 1),
            returns=self.returns + float(rollouts.returns.sum()),
            successes=_count(self.successes, rollouts.success),
            final_successes=_count(self.final_successes, rollouts.final_success),
            diverged=self.diverged + int(rollouts.diverged.sum()),
        )

    def mean(self, total: float | None) -> float | None:
        """One of the sums, for each episode."""
        return None if total is None else total / self.episodes


def _count(before: int | None, solved: Bools | None) -> int | None:
    return None if solved is None else (before or 0) + int(solved.sum())
