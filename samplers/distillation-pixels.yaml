# A GRU distilled from the explorer on the small lockbox game, which it sees only in pictures.
#
#   metabench train samplers/distillation-pixels.yaml --out runs/distillation-pixels
benchmark: Lockbox:small
wrappers:
  - pixels: {size: 32}
  - rl2
dataset: {policy: explorer, trials: 20_000, noise: 0.05}
learner: {name: distillation, total_steps: 1e6, memory_size: 96, minibatch_size: 1600}
evaluation: {trial: 5}
validation: {max_tasks: 1000, interval: 5e5}
