# A GRU distilled from a puzzle's explorer. For another puzzle, also set evaluation.trial.
# The stored runs on keypad train for twice as long: see KEYPAD in benchmarks/results_rows.py.
#
#   metabench train samplers/distillation-puzzle.yaml --out runs/distillation-keypad
benchmark: ML1:keypad
wrappers: [rl2]
dataset: {policy: explorer, trials: 3000, noise: 0.04}
learner:
  name: distillation
  total_steps: 9e6
  memory_size: 64
  minibatch_size: 3120
  learning_rate: 1.5e-2
evaluation: {trial: 13}
