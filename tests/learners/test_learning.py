"""One short seeded run for each learner. The bars are out of reach without learning.

Training differs between CPUs as it does between seeds, so each run is set to clear its bar widely
with any of the Sampler's seeds 0 to 9.
"""

import numpy as np

import metabench as mb
from metabench.datasets.collecting import Collection, collect_dataset
from metabench.learners import MAML, PEARL, PPO, RL2, SAC, Distillation, VariBAD


def trained(kind, benchmark, sampling, **options):
    with mb.Sampler(benchmark.train_tasks, threads=1, **sampling) as sampler:
        learner = kind(sampler, **options)
        rows = list(learner.train())
        assert sampler.report().ok
    return learner, rows


def staying_put(tasks):
    """The return of point-nav's best policy that never finds out the goal."""
    return -tasks.horizon * np.mean([np.linalg.norm(task.goal) for task in tasks])


def test_maml_learns_to_adapt_in_one_step():
    benchmark = mb.ML1("point-nav", horizon=15, tasks_per_family=1000)
    sampling = {"meta_batch_size": 20, "envs_per_task": 20}
    options = {"hidden": (16,), "inner_lr": 0.3, "max_kl": 0.05, "total_steps": 400_000}
    options["min_std"] = 1.0  # Without noise, the unadapted policy would tie with staying put.
    learner, _ = trained(MAML, benchmark, sampling, **options)
    before, after = learner.evaluate(benchmark.test_tasks, adaptation_episodes=20).curve
    assert before.mean_return < staying_put(benchmark.test_tasks)
    assert after.mean_return > 0.75 * staying_put(benchmark.test_tasks)


def test_rl2_beats_thompson_sampling_on_a_bandit():
    benchmark = mb.ML1("bandit", pulls=10, tasks_per_family=1000)
    sampling = {"meta_batch_size": 500, "envs_per_task": 1, "wrappers": ["rl2"]}
    options = {"episodes": 1, "memory_size": 16, "learning_rate": 1e-2, "minibatch_size": 1000}
    learner, _ = trained(RL2, benchmark, sampling, gae_lambda=0.5, total_steps=200_000, **options)
    result = learner.evaluate(benchmark.test_tasks, adaptation_steps=0, episodes=1)
    assert result.mean_return > 5.9  # Random pulls earn 5.0, and Thompson sampling 5.7.


def test_rl2_carries_what_it_found_into_the_next_episode():
    benchmark = mb.ML1("point-nav", horizon=8, tasks_per_family=200)
    sampling = {"meta_batch_size": 200, "envs_per_task": 1}
    sampling["wrappers"] = ["rl2", "normalize_observation"]
    options = {"memory_size": 16, "learning_rate": 1e-2, "minibatch_size": 800, "gae_lambda": 0.7}
    learner, _ = trained(RL2, benchmark, sampling, total_steps=400_000, **options)
    first, second = learner.evaluate(benchmark.test_tasks, adaptation_episodes=1, episodes=1).curve
    assert second.mean_return > 0.7 * staying_put(benchmark.test_tasks)
    assert second.mean_return > 0.9 * first.mean_return


def test_ppo_learns_to_walk_to_a_goal_that_it_sees():
    benchmark = mb.MT1("point-nav", horizon=20)
    sampling = {"meta_batch_size": 50, "envs_per_task": 2}
    options = {"hidden": (16,), "learning_rate": 1e-2, "minibatch_size": 500}
    learner, _ = trained(PPO, benchmark, sampling, total_steps=80_000, **options)
    result = learner.evaluate(benchmark.train_tasks, adaptation_steps=0)
    assert result.mean_return > 0.3 * staying_put(benchmark.train_tasks)


def test_sac_learns_through_its_encoder_and_reward_normaliser():
    benchmark = mb.MT1("point-nav", horizon=20)
    options = {"hidden": (32,), "encoder": (32, 16), "normalize_rewards": True, "discount": 0.8}
    options |= {"initial_steps": 2000, "total_steps": 15_000, "learning_rate": 3e-3}
    sampling = {"meta_batch_size": 50, "envs_per_task": 1}
    learner, rows = trained(
        SAC, benchmark, sampling, minibatch_size=64, updates_per_step=0.3, **options
    )
    result = learner.evaluate(benchmark.train_tasks, adaptation_steps=0)
    assert result.mean_return > 0.4 * staying_put(benchmark.train_tasks)
    assert rows[-1]["mean_repeat"] > 1

    untrained = SAC(learner.sampler, **options).state["critic"]["params"]["encoder"]
    assert not np.allclose(learner.state["critic"]["params"]["encoder"][0]["w"], untrained[0]["w"])


def test_a_transformer_beats_thompson_sampling_on_a_bandit():
    benchmark = mb.ML1("bandit", pulls=10, tasks_per_family=1000)
    sampling = {"meta_batch_size": 500, "envs_per_task": 1, "wrappers": ["rl2"]}
    options = {"memory": "transformer", "memory_size": 16, "layers": 1, "heads": 2, "unroll": 10}
    options |= {"episodes": 1, "learning_rate": 7e-3, "minibatch_size": 500, "gae_lambda": 0.3}
    options["entropy_weight"] = 0.03
    learner, _ = trained(RL2, benchmark, sampling, total_steps=400_000, **options)
    result = learner.evaluate(benchmark.test_tasks, adaptation_steps=0, episodes=1)
    assert result.mean_return > 5.9


def test_varibad_walks_to_the_goal_that_its_belief_holds():
    benchmark = mb.ML1("point-nav", horizon=8, tasks_per_family=200)
    sampling = {"meta_batch_size": 200, "envs_per_task": 1}
    sampling["wrappers"] = ["rl2", "normalize_observation"]
    options = {"hidden": (32, 32), "learning_rate": 5e-3, "minibatch_size": 800, "gae_lambda": 0.7}
    options |= {"memory_size": 16, "latent_size": 5, "decoder": (32,), "vae_learning_rate": 1e-2}
    options |= {"vae_updates": 20, "vae_trials": 30, "decoded_beliefs": 8, "decoded_steps": 16}
    options |= {"kl_weight": 0.01, "initial_std": 0.5}
    learner, _ = trained(VariBAD, benchmark, sampling, total_steps=350_000, **options)
    result = learner.evaluate(benchmark.test_tasks, adaptation_episodes=1, episodes=1)
    assert result.mean_return > 0.85 * staying_put(benchmark.test_tasks)
    assert result.mean_return > result.control.mean_return


def test_pearl_walks_to_the_goal_that_its_context_shows():
    # Few, large iterations: a policy that has learned to stay put gathers no context worth reading.
    benchmark = mb.ML1("point-nav", horizon=8, tasks_per_family=500)
    options = {"hidden": (32, 32), "encoder": (32,), "latent_size": 4, "context_size": 32}
    options |= {"next_obs_in_context": True, "prior_episodes": 4, "extra_episodes": 1}
    options |= {"reward_scale": 50.0, "learning_rate": 5e-3, "target_rate": 0.05, "discount": 0.5}
    options |= {"minibatch_size": 128, "initial_steps": 3000, "updates_per_step": 0.12}
    sampling = {"meta_batch_size": 500, "envs_per_task": 1}
    learner, _ = trained(PEARL, benchmark, sampling, total_steps=50_000, **options)
    result = learner.evaluate(benchmark.test_tasks, adaptation_episodes=2)
    assert result.mean_return > 0.85 * staying_put(benchmark.test_tasks)
    assert result.control.mean_return < staying_put(benchmark.test_tasks)


def test_distillation_opens_new_lockboxes_by_remembering_earlier_episodes(tmp_path):
    benchmark, path = mb.Lockbox("small"), tmp_path / "data"
    collection = Collection(policy="explorer", trials=2000, noise=0.05)
    collect_dataset(path, benchmark.train_tasks, collection, {})
    options = {"memory_size": 32, "minibatch_size": 800, "learning_rate": 2e-2, "dataset": path}
    learner, _ = trained(
        Distillation, benchmark, {"wrappers": ["rl2"]}, total_steps=200_000, **options
    )
    result = learner.evaluate(benchmark.test_tasks, trial=5)
    assert result.control.final_success <= result.floor < 0.25
    assert result.final_success > 0.7
