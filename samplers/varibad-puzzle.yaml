# VariBAD on a puzzle. For another one, also set learner.episodes and evaluation.adaptation_steps.
#
#   metabench train samplers/varibad-puzzle.yaml --out runs/varibad-puzzle
benchmark: ML1:which-button
sampler: {meta_batch_size: 50, envs_per_task: 4}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: varibad
  total_steps: 1.5e6
  episodes: 4
  hidden: [64, 64]
  decoder_sees_next_state: false   # its lamps show the reward
  decoded_beliefs: 8
  decoded_steps: 40
  kl_weight: 0.01
  vae_updates: 60
  vae_learning_rate: 3e-3
  minibatch_size: 1000
  learning_rate: 2e-3
  entropy_weight: 0.005
  discount: 0.95
  gae_lambda: 0.77
evaluation: {adaptation_steps: 3, adaptation_episodes: 1, episodes: 1, restore_memory: true}
