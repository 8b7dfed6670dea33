"""Clones the scripted experts of reach and drawer-open from 64 × 64 pictures, by DAgger.

One small network does both. It sees the picture and its own hand, but not the goal's coordinates,
any object's or the family. It is then scored on tasks that it has never seen.

    python examples/clone_from_pixels.py    # needs metabench[learn]; some minutes on two cores
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

import metabench as mb

FAMILIES = ("reach", "drawer-open")
KEYPOINTS, HIDDEN = 16, 128
HAND_MIDDLE, HAND_SPREAD = np.array([[0, 0.7, 0.15, 0.5], [0.1, 0.1, 0.1, 1]])
BATCH, STEP_SIZE = 64, 3e-3
TASKS_PER_ROUND, TRAINING_HORIZON = 200, 100
KEPT_STEPS = np.r_[0:30:2, 30:TRAINING_HORIZON:4]
"""Neighbouring frames are much alike, and late in an episode little moves."""


def shown(task_sets, **rules):
    """These tasks with their goal markers drawn."""
    return mb.TaskSet([task for tasks in task_sets for task in tasks], goal_visible=True, **rules)


def initial_weights(key):
    sizes = {
        "patches": (4 * 4 * 3, 32),
        "heatmaps": (32, KEYPOINTS),
        "hidden": (2 * KEYPOINTS + 8, HIDDEN),
        "second": (HIDDEN, HIDDEN),
        "actions": (HIDDEN, 4),
    }
    draw, keys = jax.nn.initializers.he_normal(), jax.random.split(key, len(sizes))
    return {
        name: (draw(own, size), jnp.zeros(size[1]))
        for (name, size), own in zip(sizes.items(), keys, strict=True)
    }


@jax.jit
def network(weights, pixels, hand):
    """Actions `(n, 4)` by a convolution, a spatial softmax and an MLP."""

    def layer(name, x):
        return x @ weights[name][0] + weights[name][1]

    # A 4 × 4 convolution with stride 2. On a CPU, this is quicker than XLA's own.
    blocks = pixels.reshape(-1, 32, 2, 32, 2, 3).transpose(0, 1, 3, 2, 4, 5).reshape(-1, 32, 32, 12)
    patches = jnp.concatenate([blocks[:, i : i + 31, j : j + 31] for i, j in np.ndindex(2, 2)], -1)
    features = jax.nn.relu(layer("patches", (patches.reshape(-1, 48) - 170.0) / 64))
    heatmaps = jax.nn.softmax(layer("heatmaps", features).reshape(-1, 31 * 31, KEYPOINTS), axis=1)
    places = (np.indices((31, 31)).reshape(2, -1) - 15) / 4
    keypoints = jnp.einsum("npk,cp->nkc", heatmaps, places).reshape(-1, 2 * KEYPOINTS)
    now, before = hand[:, :4], hand[:, 4:]
    inputs = jnp.hstack(
        [keypoints, (now - HAND_MIDDLE) / HAND_SPREAD, 10 * (now - before) / HAND_SPREAD]
    )
    hidden = jax.nn.relu(layer("second", jax.nn.relu(layer("hidden", inputs))))
    return layer("actions", hidden)


def inputs_of(obs):
    """Pictures `(n, 64, 64, 3)`, and the hand now and one step ago, `(n, 8)`. The goal is left out."""
    return obs["pixels"].reshape(-1, 64, 64, 3), obs["state"][..., :8].reshape(-1, 8)


def as_policy(weights):
    def policy(obs, rng):
        actions = network(weights, *inputs_of(obs))
        return np.reshape(actions, (*obs["state"].shape[:-1], 4))

    return policy


def labelled_steps(sampler, weights):
    """The pictures that the network, or at first a noisy expert, runs into; and the expert's actions."""
    tasks = sampler.sample_tasks()
    expert = mb.expert(tasks)

    def policy(obs, rng):
        advice = expert(obs)
        actions = advice if weights is None else as_policy(weights)(obs, rng)
        return actions + rng.normal(0, 0.3, actions.shape), {"expert": advice}

    rollouts = sampler.collect(policy, tasks)
    kept = {name: values[:, :, KEPT_STEPS] for name, values in rollouts.obs.items()}
    return *inputs_of(kept), rollouts.agent_info["expert"][:, :, KEPT_STEPS].reshape(-1, 4)


def train(tasks, rounds, updates, seed):
    optimizer = optax.adam(optax.cosine_decay_schedule(STEP_SIZE, rounds * updates))

    @jax.jit
    def update(weights, state, pixels, hand, actions):
        def loss(weights):
            return optax.huber_loss(network(weights, pixels, hand), actions, delta=0.3).mean()

        value, gradients = jax.value_and_grad(loss)(weights)
        changes, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, changes), state, value

    weights = initial_weights(jax.random.key(seed))
    state, rng, data = optimizer.init(weights), np.random.default_rng(seed), []
    wrappers = [mb.wrappers.Pixels(full_state=True)]  # The expert reads the full state.
    with mb.Sampler(tasks, TASKS_PER_ROUND, 1, seed=seed, wrappers=wrappers) as sampler:
        for number in range(rounds):
            data.append(labelled_steps(sampler, weights if number else None))
            pixels, hand, actions = map(np.concatenate, zip(*data, strict=True))
            losses = []
            for rows in rng.integers(len(pixels), size=(updates, BATCH)):
                weights, state, loss = update(
                    weights, state, pixels[rows], hand[rows], actions[rows]
                )
                losses.append(float(loss))
            print(f"round {number + 1}: {len(pixels):,} pictures, loss {np.mean(losses):.4f}")
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--updates", type=int, default=1400, help="in each round")
    parser.add_argument("--seed", type=int, default=0)
    options, began = parser.parse_args(), time.perf_counter()

    benchmarks = [mb.ML1(family, tasks_per_family=500) for family in FAMILIES]
    tasks = shown([each.train_tasks for each in benchmarks], horizon=TRAINING_HORIZON)
    weights = train(tasks, options.rounds, options.updates, options.seed)
    for family, benchmark in zip(FAMILIES, benchmarks, strict=True):
        held_out = shown([benchmark.test_tasks[:100]])
        settings = {"adaptation_steps": 0, "episodes": 1, "wrappers": ["pixels"]}
        result = mb.evaluate(as_policy(weights), held_out, **settings)
        print(f"{family}: {result.final_success:.0%} of {len(held_out)} held-out tasks end solved")
    print(f"{(time.perf_counter() - began) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
