# MAML on the 2D navigation of its paper, scored after one, two and three steps.
#
#   metabench train samplers/maml-point-nav.yaml --out runs/maml-point-nav
benchmark: {name: "ML1:point-nav", tasks_per_family: 500}
sampler: {meta_batch_size: 20, envs_per_task: 20}
learner:
  name: maml
  total_steps: 3e6
  activation: relu
  inner_lr: 0.5
  later_inner_lr: 0.25
evaluation:
  adaptation_steps: 3
  adaptation_episodes: 40  # up to 4,000 steps for each update, as in the paper
  episodes: 3
