# RL² on ML1 push. All tasks share one start, so only the rewards tell where the goal is.
#
#   metabench train samplers/rl2-push.yaml --out runs/rl2-push
benchmark: {name: "ML1:push", vary: goal}
sampler: {meta_batch_size: 50, envs_per_task: 2, action_repeat: 5}
wrappers:
  - rl2
  - normalize_observation: {min_std: 0.03}
  - normalize_reward
learner:
  name: rl2
  total_steps: 6e6       # decisions, which are 30 M steps
  episodes: 2
  unroll: 40
  hidden: [64, 64]
  skip_connection: true
  deterministic_evaluation: true
  min_std: 0.3
  mean_penalty: 0.02
  entropy_weight: 0.01
  minibatch_size: 1000
  learning_rate: 1.5e-3
  discount: 0.97
  gae_lambda: 0.85
evaluation: {adaptation_steps: 1, adaptation_episodes: 1, episodes: 1, restore_memory: true}
