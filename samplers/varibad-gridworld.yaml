# VariBAD on the gridworld of its paper, in trials of four episodes.
#
#   metabench train samplers/varibad-gridworld.yaml --out runs/varibad-gridworld
benchmark: ML1:gridworld
sampler: {meta_batch_size: 21, envs_per_task: 4}
wrappers: [rl2]
learner:
  name: varibad
  total_steps: 8e6
  episodes: 4
  hidden: [64, 64]
  decoder: [32, 32]
  kl_weight: 0.01
  vae_updates: 8
  vae_trials: 16
  vae_learning_rate: 2e-3
  decoded_beliefs: 16
  decoded_steps: 30
  epochs: 2
  minibatch_size: 630
  learning_rate: 2e-3
  entropy_weight: 0.1
  discount: 0.98
  gae_lambda: 0.9
evaluation: {adaptation_steps: 3, adaptation_episodes: 1, episodes: 1, restore_memory: true}
