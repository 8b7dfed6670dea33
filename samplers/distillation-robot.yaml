# A GRU distilled from the explorer at the lockbox's robot level. It learns to steer the hand too.
#
#   metabench train samplers/distillation-robot.yaml --out runs/distillation-robot
benchmark: {name: "Lockbox:small", level: robot}
wrappers: [rl2]
dataset: {policy: explorer, trials: 12_000, noise: 0.03}
learner:
  name: distillation
  total_steps: 11e6
  memory_size: 96
  minibatch_size: 3280
  learning_rate: 5e-3
evaluation: {trial: 5}
validation: {max_tasks: 100, interval: 4e6}
