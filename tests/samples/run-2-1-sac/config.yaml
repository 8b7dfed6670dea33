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
  total_steps: null
  timeout: 600.0
  max_restarts: 10
  num_envs: null
  resample: false
wrappers: [rl2]
environment_parameters: {}
learner:
  name: sac
  total_steps: 64
  discount: 0.99
  max_repeat: 5
  hidden: [4]
  encoder: [3]
  learning_rate: 0.001
  minibatch_size: 256
  updates_per_step: 0.1
  initial_steps: 16
  replay_size: 200000
  target_rate: 0.01
  initial_temperature: 0.1
  repeat_entropy: 0.5
  normalize_rewards: true
  reward_clip: 10.0
evaluation:
  adaptation_steps: 1
  adaptation_episodes: 2
  episodes: 2
  seed: 0
  workers: 0
