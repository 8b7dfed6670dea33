# metabench config upgrade, format 1
environment_parameters:
  mass:
    curriculum:
    - name: Lesson0
      completion_criteria:
        measure: reward
        threshold: 50
        min_lesson_length: 0
        signal_smoothing: true
        behavior: input
      value: 1
    - name: Lesson1
      value: 2
