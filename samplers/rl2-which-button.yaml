# RL² on which-button. No policy without memory can solve more than 25% of its tasks.
#
#   metabench train samplers/rl2-which-button.yaml --out runs/rl2-which-button
benchmark: ML1:which-button
sampler: {meta_batch_size: 4, envs_per_task: 50}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 1.2e6
  episodes: 4
  unroll: 40
  minibatch_size: 1000
  learning_rate: 3e-3
  discount: 0.95
  gae_lambda: 0.77
evaluation: {adaptation_steps: 3, adaptation_episodes: 1, episodes: 100, restore_memory: true}
