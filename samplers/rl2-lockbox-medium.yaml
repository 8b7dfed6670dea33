# RL² on the medium lockbox game. It needs a large entropy bonus, or it gives up on hard boxes early.
#
#   metabench train samplers/rl2-lockbox-medium.yaml --out runs/rl2-lockbox-medium
benchmark: Lockbox:medium
sampler: {meta_batch_size: 500, envs_per_task: 1}
wrappers: [rl2]
learner:
  name: rl2
  total_steps: 29.9e6
  episodes: 8
  memory_size: 128
  unroll: 56
  skip_connection: true
  deterministic_evaluation: true
  optimizer: muon
  learning_rate: 7e-3
  epochs: 1
  minibatch_size: 3472
  discount: 0.98
  gae_lambda: 0.7
  entropy_weight: 0.07
evaluation: {trial: 8}
validation: {max_tasks: 1000}
