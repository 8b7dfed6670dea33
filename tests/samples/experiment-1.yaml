format: 1
benchmark:
  name: ML1:point-nav
  seed: 3
  horizon: 4
  tasks_per_family: 3
seed: 5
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
wrappers:
- rl2
- normalize_observation
- normalize_reward:
    gamma: 0.9
environment_parameters:
  action_noise:
    curriculum:
    - name: exact
      completion_criteria:
        measure: reward
        threshold: -100
        min_lesson_length: 4
        signal_smoothing: true
      value: 0
    - name: noisy
      value:
        sampler_type: uniform
        sampler_parameters:
          min_value: 0.1
          max_value: 0.2
learner:
  own_option: 0.5
evaluation:
  adaptation_steps: 1
  adaptation_episodes: 2
  episodes: 2
  seed: 0
  workers: 0
