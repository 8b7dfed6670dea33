# PPO on any one tabletop family with the goal shown, until it solves 90% of the validation tasks.
#
#   metabench train samplers/ppo-mt1.yaml --out runs/ppo-mt1
benchmark: MT1:push
sampler: {meta_batch_size: 50, envs_per_task: 2, action_repeat: 2}
wrappers:
  - normalize_observation: {min_std: 0.01}
  - normalize_reward
learner:
  name: ppo
  total_steps: 7.5e6     # decisions, which are 15 M steps
  minibatch_size: 500
  epochs: 5
  learning_rate: 1e-3
  discount: 0.95
  gae_lambda: 0.9
  entropy_weight: 0.01
  min_std: 0.2
validation: {interval: 100_000, stop_at: 0.9}
evaluation: {adaptation_steps: 0, episodes: 1}
