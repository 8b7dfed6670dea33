format: 1
name: near-to-far
seed: 1
horizon: 4
train:
  - family: point-nav
    tasks: 2
    task_space:
      goal: {sampler_type: uniform, sampler_parameters: {min_value: [0, 0], max_value: [0.2, 0.2]}}
test:
  - {family: point-nav, params: {goal: [0.5, -0.5]}}
