# A GRU distilled from the explorer on the medium lockbox game, scored on wirings that it has never met.
#
#   metabench train samplers/distillation-lockbox.yaml --out runs/distillation-lockbox
benchmark: Lockbox:medium
wrappers: [rl2]
dataset: {policy: explorer, trials: 100_000, noise: 0.05}
learner:
  name: distillation
  total_steps: 10e6
evaluation: {trial: 8}
validation: {max_tasks: 1000}
