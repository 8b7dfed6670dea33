# RL² on a puzzle. For another one, also set learner.episodes and evaluation.adaptation_steps.
#
#   metabench train samplers/rl2-puzzle.yaml --out runs/rl2-puzzle
benchmark: ML1:which-button
sampler: {meta_batch_size: 50, envs_per_task: 4}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 8e5
  episodes: 4
  unroll: 100
  skip_connection: true
  deterministic_evaluation: true
  minibatch_size: 1000
  learning_rate: 3e-3
  discount: 0.95
  gae_lambda: 0.77
evaluation: {adaptation_steps: 3, adaptation_episodes: 1, episodes: 1, restore_memory: true}
