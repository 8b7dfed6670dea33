# RL² on ML10.
#
#   metabench train samplers/rl2-ml10.yaml --out runs/rl2-ml10
benchmark: ML10
sampler: {meta_batch_size: 50, envs_per_task: 2, action_repeat: 4}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 4e6       # decisions, which are 16 M steps
  episodes: 2
  unroll: 25
  hidden: [64, 64]
  skip_connection: true
  deterministic_evaluation: true
  min_std: 0.2
  mean_penalty: 0.02
  minibatch_size: 1000
  learning_rate: 1.5e-3
  discount: 0.95
  gae_lambda: 0.85
  entropy_weight: 0.01
evaluation: {adaptation_steps: 1, adaptation_episodes: 1, episodes: 1, restore_memory: true}
