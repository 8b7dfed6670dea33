# VariBAD on cheetah-vel, scored in the second episode of a trial.
#
#   metabench train samplers/varibad-cheetah-vel.yaml --out runs/varibad-cheetah-vel
benchmark: {name: "ML1:cheetah-vel", random_init: true}
sampler: {meta_batch_size: 25, envs_per_task: 1}
wrappers: [rl2, normalize_observation, normalize_reward]
learner:
  name: varibad
  total_steps: 4e6
  episodes: 2
  hidden: [64, 64]
  vae_updates: 2
  vae_trials: 10
  vae_learning_rate: 3e-3
  replay_size: 200
  epochs: 4
  minibatch_size: 500
  learning_rate: 1e-3
  initial_std: 0.35        # with wilder actions, the cheetah learns to run on its back
  min_std: 0.15
  mean_penalty: 0.03
  discount: 0.97
  gae_lambda: 0.9
evaluation: {adaptation_steps: 1, adaptation_episodes: 1, episodes: 1, restore_memory: true}
