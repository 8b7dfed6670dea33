# A benchmark on the family in examples/custom_family.py: train on gentle slopes, test on steep ones.
# A YAML file never runs code, so import the family first:
#
#   metabench --import examples/custom_family.py collect tasks/custom-sled.yaml --split test
name: steep-sled
seed: 0
train:
  - family: sled
    task_space:                 # `goal` is not listed, so it keeps its whole range
      slope:
        sampler_type: uniform
        sampler_parameters: {min_value: -0.1, max_value: 0.1}
test:
  - family: sled
    tasks: 20
    task_space:
      slope:
        sampler_type: multirangeuniform
        sampler_parameters:
          intervals: [[-0.3, -0.2], [0.2, 0.3]]
