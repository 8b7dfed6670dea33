# Multi-task PPO on MT10: one policy that is told its family and its goal.
#
#   metabench train samplers/ppo-mt10.yaml --out runs/ppo-mt10
benchmark: MT10
sampler: {meta_batch_size: 100, envs_per_task: 2, action_repeat: 3}
wrappers:
  - normalize_observation: {min_std: 0.03}
  - one_hot
  - normalize_reward
learner:
  name: ppo
  total_steps: 13e6      # decisions, which are 39 M steps
  hidden: [128, 128]
  minibatch_size: 1000
  epochs: 5
  learning_rate: 2e-3
  discount: 0.92
  gae_lambda: 0.9
  entropy_weight: 0.03
  initial_std: 0.7
  min_std: 0.03
  max_std: 0.7
  mean_penalty: 0.05
evaluation: {adaptation_steps: 0, episodes: 1}
