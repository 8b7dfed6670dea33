# Physics that changes with every episode, while the 50 goals stay fixed.
#
#   metabench collect samplers/randomization.yaml --out run.npz
#   metabench show push        (lists the family's parameters and their limits)
benchmark: ML1:push
seed: 0

# This section has the form that Unity ML-Agents uses. It may also be the name of such a file.
environment_parameters:
  mass:                   # a multiplier: half as heavy is as likely as twice as heavy
    sampler_type: loguniform
    sampler_parameters: {min_value: 0.5, max_value: 2}
  friction:               # a draw outside the family's limits is clipped to them
    sampler_type: gaussian
    sampler_parameters: {mean: 1, st_dev: 0.1}
  gravity:                # m/s²; an interval is chosen in proportion to its width
    sampler_type: multirangeuniform
    sampler_parameters:
      intervals: [[7, 10], [15, 20]]
  scale:
    sampler_type: choice
    sampler_parameters: {values: [0.8, 1, 1.2]}
  action_noise: 0.05      # a bare number is a constant
