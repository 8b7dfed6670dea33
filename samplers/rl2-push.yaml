# RL² on ML1 push. It is scored after ten episodes, like MAML, though it trains on trials of two.
#
#   metabench train samplers/rl2-push.yaml --out runs/rl2-push
benchmark: ML1:push
sampler: {meta_batch_size: 50, envs_per_task: 2}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 14e6
  episodes: 2
  unroll: 25
  minibatch_size: 1000
  epochs: 3
  learning_rate: 1.5e-3
  discount: 0.97
  gae_lambda: 0.9
  entropy_weight: 0.005
