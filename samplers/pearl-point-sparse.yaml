benchmark: ML1:point-sparse
sampler: {meta_batch_size: 25, envs_per_task: 1}
learner:
  name: pearl
  total_steps: 400_000
  hidden: [64, 64]
  encoder: [32, 32]
  latent_size: 2
  dense_reward: true
  context_size: 256
  prior_episodes: 5
  posterior_episodes: 10
  extra_episodes: 0
  initial_steps: 10_000
  minibatch_size: 256
  reward_scale: 100
  kl_weight: 1
  updates_per_step: 0.08
  learning_rate: 1e-3
  target_rate: 0.01
  discount: 0.9
evaluation: {adaptation_steps: 4, adaptation_episodes: 5, episodes: 3}
