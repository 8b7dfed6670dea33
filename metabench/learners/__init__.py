"""Reference learners, one in each file. They need the extra `learn`.

from metabench.learners import MAML

with mb.Sampler(benchmark.train_tasks, wrappers=["normalize_observation"]) as sampler:
    learner = MAML(sampler, inner_lr=0.1, total_steps=5_000_000)
    for metrics in learner.train():
        print(metrics["final_success"])
    print(learner.evaluate(benchmark.test_tasks))
"""

from metabench._util import resources as _extras

for _module in ("jax", "optax"):
    _extras.require(_module, "learn")

from metabench.learners.distillation import Distillation  # noqa: E402
from metabench.learners.loading import load  # noqa: E402
from metabench.learners.maml import MAML  # noqa: E402
from metabench.learners.pearl import PEARL  # noqa: E402
from metabench.learners.ppo import PPO  # noqa: E402
from metabench.learners.rl2 import RL2  # noqa: E402
from metabench.learners.sac import SAC  # noqa: E402
from metabench.learners.varibad import VariBAD  # noqa: E402

__all__ = ["MAML", "PEARL", "PPO", "RL2", "SAC", "Distillation", "VariBAD", "load"]
