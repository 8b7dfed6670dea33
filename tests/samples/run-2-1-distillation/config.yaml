format: 1
benchmark:
  name: ML1:point-nav
  horizon: 4
  tasks_per_family: 3
  seed: 0
seed: 0
sampler:
  meta_batch_size: 2
  envs_per_task: 2
  workers: 0
  threads: null
  backend: local
  address: null
  verify: true
  action_repeat: 1
  total_steps: null
  timeout: 600.0
  max_restarts: 10
  num_envs: null
  resample: false
wrappers: [rl2]
environment_parameters: {}
learner:
  name: distillation
  total_steps: 64
  targets: labels
  episodes: 3
  stride: 1
  memory: gru
  memory_size: 2
  layers: 2
  heads: 4
  bins: 3
  minibatch_size: 12
  learning_rate: 0.01
  deterministic_evaluation: true
evaluation:
  adaptation_steps: 1
  adaptation_episodes: 2
  episodes: 2
  seed: 0
  workers: 0
dataset:
  policy: expert
  labels: expert
  trials: 3
  episodes: null
  noise: 0.0
