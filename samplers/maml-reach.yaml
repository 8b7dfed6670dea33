# MAML on ML1 reach: 20 tasks with 10 environments each, from one fixed set of 50 goals.
#
#   metabench train samplers/maml-reach.yaml --out runs/reach
#   metabench collect samplers/maml-reach.yaml --batches 5 --policy random
#   metabench config show samplers/maml-reach.yaml sampler.workers=2
benchmark:
  name: ML1:reach
  seed: 0                 # picks the 50 train and 50 test goals
seed: 0                   # picks everything else; null draws a seed and records it

sampler:
  meta_batch_size: 20
  envs_per_task: 10
  workers: 0              # 0 runs on threads; any number of processes gives the same rollouts

wrappers:
  - normalize_observation: {min_std: 0.1}

learner:                  # your own script reads this section as `experiment.learner`
  name: maml
  total_steps: 4.8e6
  hidden: [32, 32]
  inner_lr: 0.5
  gae_lambda: 0.6
  max_kl: 0.02
  cg_damping: 0.3

evaluation:               # likewise, as `experiment.evaluation`
  adaptation_steps: 1
  adaptation_episodes: 10
  episodes: 3
