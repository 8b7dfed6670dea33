# PPO on a puzzle's twin, where the goal is shown and no memory is needed.
#
#   metabench train samplers/ppo-puzzle-twin.yaml --out runs/twin
benchmark: MT1:dial-guess
sampler: {meta_batch_size: 50, envs_per_task: 8}
wrappers:
  - normalize_observation: {min_std: 0.01}
  - normalize_reward
learner:
  name: ppo
  total_steps: 1e6
  minibatch_size: 1000
  epochs: 6
  learning_rate: 2e-3
  discount: 0.95
  gae_lambda: 0.9
  initial_std: 0.7
evaluation: {adaptation_steps: 0, episodes: 1}
