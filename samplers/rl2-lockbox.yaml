# RL² on the small lockbox game, scored on wirings that it has never met.
#
#   metabench train samplers/rl2-lockbox.yaml --out runs/rl2-lockbox
benchmark: Lockbox:small
sampler: {meta_batch_size: 500, envs_per_task: 1}
wrappers: [rl2]
learner:
  name: rl2
  total_steps: 2e6
  episodes: 5
  memory_size: 96
  deterministic_evaluation: true
  learning_rate: 3e-3
  epochs: 2
  discount: 0.97
  gae_lambda: 0.7
  entropy_weight: 0.03
evaluation: {trial: 5}
