# PPO on any one tabletop family with the goal shown, until it solves 90% of the validation tasks.
#
#   metabench train samplers/ppo-mt1.yaml --out runs/ppo-mt1
benchmark: MT1:push
sampler: {meta_batch_size: 50, envs_per_task: 2, action_repeat: 3}
wrappers:
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: ppo
  total_steps: 5e6       # decisions, which are 15 M steps
  minibatch_size: 500
  epochs: 5
  learning_rate: 1.5e-3
  discount: 0.95
  gae_lambda: 0.9
  entropy_weight: 0.02
  initial_std: 0.7
  min_std: 0.1
  max_std: 0.7
  mean_penalty: 0.03     # without it, the hand presses what it holds into the table, and never lifts it
validation: {interval: 100_000, stop_at: 0.9}
evaluation: {adaptation_steps: 0, episodes: 1}
