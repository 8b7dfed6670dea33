# A custom benchmark from built-in families: learn to open things, and adapt to closing them.
#
#   metabench show tasks/custom.yaml
#   metabench export tasks/custom.yaml --out open-to-close.json
name: open-to-close
seed: 0
tasks_per_family: 30
train:
  - door-open
  - drawer-open
  - window-open
  - family: reach               # low goals only
    task_space:
      goal:
        sampler_type: uniform
        sampler_parameters: {min_value: [-0.1, 0.8, 0.05], max_value: [0.1, 0.9, 0.15]}
test:
  - door-close
  - drawer-close
  - window-close
  - family: reach               # high goals only
    task_space:
      goal:
        sampler_type: uniform
        sampler_parameters: {min_value: [-0.1, 0.8, 0.2], max_value: [0.1, 0.9, 0.3]}
