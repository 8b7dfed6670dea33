# How many training tasks does learning in context need? Every size gets the same trials and updates.
# The labels are the expert's: the explorer's would carry its knowledge of how boxes are drawn.
#
#   metabench train samplers/distillation-sweep.yaml --out runs/sweep \
#       --train-sizes 16,64,256,1024,4096,16384,65536
#   metabench report runs/sweep --out paper
benchmark: Lockbox:medium
wrappers: [rl2]
dataset: {policy: explorer, labels: expert, trials: 65_536, noise: 0.1}
learner: {name: distillation, total_steps: 3.67e6, memory_size: 96, minibatch_size: 3584}
evaluation: {trial: 8}
validation: {max_tasks: 1000, interval: 3.67e6}
