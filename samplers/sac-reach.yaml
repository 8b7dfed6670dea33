# SAC with dynamic action repeat on MT1 reach. With learner.max_repeat=1 it is plain SAC.
#
#   metabench train samplers/sac-reach.yaml --out runs/sac-reach
benchmark: MT1:reach
sampler: {meta_batch_size: 10, envs_per_task: 1}
learner:
  name: sac
  total_steps: 100_000
  max_repeat: 5
  discount: 0.95
  normalize_rewards: true
evaluation: {adaptation_steps: 0}
