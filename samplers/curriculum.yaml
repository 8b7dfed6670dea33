# Two curricula: the block gets heavier as the policy succeeds, and noise grows as the run goes on.
#
#   metabench collect samplers/curriculum.yaml --batches 4
benchmark: ML1:pick-place
seed: 0

sampler:
  total_steps: 200_000    # the budget that `progress` is a share of; one collect takes 40,000

environment_parameters:
  mass:
    curriculum:
      - name: usual
        value: 1
        completion_criteria: {measure: success, threshold: 0.8, min_lesson_length: 200}
      - name: varied
        value:
          sampler_type: uniform
          sampler_parameters: {min_value: 0.5, max_value: 2}
        completion_criteria: {measure: success, threshold: 0.8, min_lesson_length: 400}
      - name: heavy       # the last lesson never ends, so it has no criteria
        value:
          sampler_type: uniform
          sampler_parameters: {min_value: 2, max_value: 4}
  action_noise:
    curriculum:
      - name: exact
        value: 0
        completion_criteria: {measure: progress, threshold: 0.5}
      - name: noisy
        value: 0.1
