# PEARL on cheetah-vel, scored after two episodes from the prior, as in its paper.
#
#   metabench train samplers/pearl-cheetah-vel.yaml --out runs/pearl-cheetah-vel
benchmark: {name: "ML1:cheetah-vel", random_init: true}
sampler: {meta_batch_size: 10, envs_per_task: 1}
learner:
  name: pearl
  total_steps: 400_000
  hidden: [96, 96]
  context_size: 32
  prior_episodes: 1
  extra_episodes: 2
  initial_steps: 20_000
  minibatch_size: 256
  reward_scale: 10
  kl_weight: 0.3
  updates_per_step: 0.2
  learning_rate: 1e-3
  target_rate: 0.02
  discount: 0.97
evaluation: {adaptation_steps: 1, adaptation_episodes: 2, episodes: 1}
