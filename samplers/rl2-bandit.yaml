# RL² on the bandit of its paper, with 5 arms and 10 pulls.
#
#   metabench train samplers/rl2-bandit.yaml --out runs/rl2-bandit
benchmark: {name: "ML1:bandit", tasks_per_family: 2000, arms: 5, pulls: 10}
sampler: {meta_batch_size: 1000, envs_per_task: 1}
wrappers: [rl2]
learner:
  name: rl2
  total_steps: 5e6
  episodes: 1
  memory_size: 32
  discount: 1
  gae_lambda: 0.5
  learning_rate: 3e-3
  epochs: 2
  entropy_weight: 0.1
evaluation:
  adaptation_steps: 0      # it adapts inside the one episode that is scored
  episodes: 1              # of 10 pulls, as in the paper
