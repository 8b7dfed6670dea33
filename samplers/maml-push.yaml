# MAML on ML1 push.
#
#   metabench train samplers/maml-push.yaml --out runs/maml-push
benchmark: ML1:push
sampler: {meta_batch_size: 20, envs_per_task: 10}
wrappers:
  - normalize_observation: {min_std: 0.05}
learner:
  name: maml
  total_steps: 16e6
  inner_lr: 0.2
  discount: 0.97
  gae_lambda: 0.9
  max_kl: 0.02
  cg_damping: 0.1
