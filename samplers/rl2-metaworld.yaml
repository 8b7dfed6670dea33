# RL² on Meta-World's own ML1 reach. It needs the extra `metaworld`.
#
#   metabench train samplers/rl2-metaworld.yaml --out runs/rl2-metaworld
benchmark: ML1:metaworld/reach-v3
sampler: {meta_batch_size: 10, envs_per_task: 1, action_repeat: 10}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 2.5e5     # decisions, which are 2.5 M steps
  episodes: 2
  unroll: 25
  hidden: [64, 64]
  skip_connection: true
  deterministic_evaluation: true
  initial_std: 0.5
  min_std: 0.2
  mean_penalty: 0.02
  epochs: 8
  minibatch_size: 250
  learning_rate: 1.5e-3
  discount: 0.9
  gae_lambda: 0.8
validation: {max_tasks: 0}
evaluation: {adaptation_steps: 1, adaptation_episodes: 1, episodes: 1, restore_memory: true}
