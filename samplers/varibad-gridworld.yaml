benchmark: ML1:gridworld
sampler: {meta_batch_size: 21, envs_per_task: 4}
wrappers: [rl2]
learner:
  name: varibad
  total_steps: 6e6
  episodes: 4
  hidden: [64, 64]
  decoder: [32, 32]
  kl_weight: 0.01
  vae_updates: 3
  vae_trials: 25
  vae_learning_rate: 2e-3
  decoded_beliefs: 16
  decoded_steps: 60
  epochs: 2
  minibatch_size: 630
  learning_rate: 2e-3
  entropy_weight: 0.02
  discount: 0.97
  gae_lambda: 0.9
evaluation: {adaptation_steps: 3, adaptation_episodes: 1, episodes: 1, restore_memory: true}
