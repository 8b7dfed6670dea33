# A GRU distilled from the explorer on the medium lockbox game, scored on wirings that it has never met.
#
#   metabench train samplers/distillation-lockbox.yaml --out runs/distillation-lockbox
benchmark: Lockbox:medium
wrappers: [rl2]
dataset: {policy: explorer, trials: 131_072, noise: 0.03}
learner: {name: distillation, total_steps: 7.3e6, minibatch_size: 3584}
evaluation: {trial: 8}
validation: {max_tasks: 1000, interval: 2.5e6}
