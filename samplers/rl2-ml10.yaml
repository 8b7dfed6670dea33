# RL² on ML10.
#
#   metabench train samplers/rl2-ml10.yaml --out runs/rl2-ml10
benchmark: ML10
sampler: {meta_batch_size: 50, envs_per_task: 2}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 14e6
  episodes: 2
  unroll: 25
  minibatch_size: 1000
  epochs: 3
  learning_rate: 1.5e-3
  discount: 0.97
  gae_lambda: 0.9
  entropy_weight: 0.005
evaluation: {adaptation_steps: 1, adaptation_episodes: 1, episodes: 3, restore_memory: true}
