# MAML on ML10.
#
#   metabench train samplers/maml-ml10.yaml --out runs/maml-ml10
benchmark: ML10
sampler: {meta_batch_size: 20, envs_per_task: 10}
wrappers:
  - normalize_observation: {min_std: 0.05}
learner:
  name: maml
  total_steps: 14e6
  inner_lr: 0.1
  discount: 0.97
  gae_lambda: 0.9
  max_kl: 0.02
  cg_damping: 0.1
