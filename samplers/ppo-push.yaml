# Multi-task PPO on MT1 push, where the goal is shown.
#
#   metabench train samplers/ppo-push.yaml --out runs/ppo-push
benchmark: MT1:push
sampler: {meta_batch_size: 50, envs_per_task: 2}
wrappers: [normalize_observation, normalize_reward]
learner:
  name: ppo
  total_steps: 4e6
  minibatch_size: 1000
  epochs: 8
  learning_rate: 1.5e-3
  discount: 0.95
  gae_lambda: 0.9
  entropy_weight: 0.005
evaluation: {adaptation_steps: 0}
