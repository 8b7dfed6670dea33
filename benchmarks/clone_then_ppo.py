"""Why PPO fails on a family: clone the expert, and let PPO go on from that policy.

    python benchmarks/clone_then_ppo.py    # every family that PPO failed on, and that is not stored
    python benchmarks/clone_then_ppo.py peg-insert-side shelf-place

If PPO keeps the solution, the family is hard to explore. If it gives the solution up for a higher
return, the reward is flawed. Each family's scores are kept in results/cloned/, for docs/results.md.
"""

import argparse
import json

import jax
import jax.numpy as jnp
import numpy as np
from results_rows import CLONED, ROOT, unsolved_families

import metabench as mb
from metabench._util import files
from metabench.evaluation.result import MEASURES
from metabench.learners import networks
from metabench.learners.loading import new_learner

MIN_STD = 0.01
SETTINGS = [
    "sampler.action_repeat=1",
    f"wrappers=[{{normalize_observation: {{min_std: {MIN_STD}, clip: 1000}}}}, normalize_reward]",
    "learner.total_steps=4e6",
    "learner.discount=0.975",
    "learner.entropy_weight=0",
    "learner.mean_penalty=0",
    "learner.initial_std=0.2",
    "learner.learning_rate=3e-4",
    "+learner.hidden=[128, 128]",
]
DAGGER_ROUNDS, UPDATES, MINIBATCH = 12, 2000, 256
CRITIC_ITERATIONS = 10


@jax.jit
def imitate(state, obs, actions, rate):
    """One step on each minibatch. The loss is L1, because the experts' actions jump."""

    def step(state, batch):
        def loss(actor):
            return jnp.abs(networks.distribution(actor, batch[0]).mean - batch[1]).mean()

        return networks.adam_step(state, jax.grad(loss)(state["params"]), rate), None

    return jax.lax.scan(step, state, (obs, actions))[0]


def with_noise(policy):
    return lambda obs, rng: policy(obs) + 0.2 * rng.standard_normal((*obs.shape[:-1], 4))


def clone(sampler, actor, rng):
    """DAgger (Ross et al., 2011): the expert labels the states that the clone reaches."""
    tasks, normalizer = list(sampler.tasks), sampler.wrappers[0]
    expert = mb.expert(tasks)

    def teacher(obs):
        raw = obs * np.maximum(np.sqrt(normalizer.variance), MIN_STD) + normalizer.mean
        return np.clip(expert(raw), -1, 1).astype(np.float32)

    def student(obs):
        return np.asarray(networks.distribution(state["params"], obs).mean)

    sampler.collect(with_noise(teacher), tasks)
    normalizer.frozen = True
    state, seen, labels = networks.init_adam(actor), [], []
    for done in range(DAGGER_ROUNDS):
        policy = with_noise(student if done > 1 else teacher)
        obs = sampler.collect(policy, tasks, training=False).obs
        seen.append(obs.reshape(-1, obs.shape[-1]))
        labels.append(teacher(obs).reshape(-1, 4))
        rows = rng.integers(len(seen) * len(seen[0]), size=(UPDATES, MINIBATCH))
        rate = 2e-3 * (1 - done / DAGGER_ROUNDS)
        state = imitate(state, np.concatenate(seen)[rows], np.concatenate(labels)[rows], rate)
    return state["params"]


def scores(result):
    return {name: getattr(result, name) for name in MEASURES}


def diagnose(family):
    config = ROOT / "samplers" / "ppo-mt1.yaml"
    with mb.parse_config(config, [f"benchmark=MT1:{family}", *SETTINGS]) as experiment:
        ppo, tasks = new_learner(experiment), experiment.benchmark.train_tasks
        once = {"adaptation_steps": 0, "episodes": 1}
        found = {"expert": scores(mb.evaluate(list(map(mb.expert, tasks)), tasks, **once))}
        actor = clone(ppo.sampler, ppo.state["params"]["actor"], np.random.default_rng(0))

        def restore_actor():
            ppo.state = networks.init_adam(ppo.state["params"] | {"actor": actor})

        for _ in range(CRITIC_ITERATIONS):  # An untrained critic would undo the cloning.
            restore_actor()
            ppo.iterate()
        restore_actor()
        found["clone"] = scores(ppo.evaluate(tasks, **once))
        for _ in ppo.train():
            pass
        return found | {"ppo": scores(ppo.evaluate(tasks, **once))}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY")
    CLONED.mkdir(exist_ok=True)
    stored = {path.stem for path in CLONED.glob("*.json")}
    missing = [row.tasks for row in unsolved_families() if row.tasks not in stored]
    for family in parser.parse_args().families or missing:
        found = diagnose(family)
        files.write_text(CLONED / f"{family}.json", json.dumps({"format": 1} | found) + "\n")
        print(family, found, flush=True)


if __name__ == "__main__":
    main()
