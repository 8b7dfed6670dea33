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
wrappers: [rl2, normalize_observation]
environment_parameters: {}
learner:
  name: varibad
  total_steps: 64
  discount: 0.99
  learning_rate: 0.001
  epochs: 4
  minibatch_size: 2000
  gae_lambda: 0.95
  clip: 0.2
  entropy_weight: 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  initial_std: 1.0
  min_std: 0.0
  episodes: 2
  hidden: [4]
  latent_size: 2
  memory_size: 2
  decoder: [3]
  decoder_sees_next_state: true
  kl_weight: 0.1
  vae_learning_rate: 0.001
  vae_updates: 3
  vae_trials: 15
  decoded_beliefs: 32
  decoded_steps: 32
  replay_size: 1000
  deterministic_evaluation: true
evaluation:
  adaptation_steps: 1
  adaptation_episodes: 2
  episodes: 2
  seed: 0
  workers: 0
