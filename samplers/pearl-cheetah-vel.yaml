benchmark: {name: "ML1:cheetah-vel", random_init: true}
sampler: {meta_batch_size: 10, envs_per_task: 1}
learner:
  name: pearl
  total_steps: 600_000
  hidden: [96, 96]
  context_size: 32
  prior_episodes: 1
  extra_episodes: 2
  initial_steps: 20_000
  minibatch_size: 256
  reward_scale: 20
  updates_per_step: 0.15
  learning_rate: 1e-3
  target_rate: 0.01
  discount: 0.95
evaluation: {adaptation_steps: 1, adaptation_episodes: 2, episodes: 1}
