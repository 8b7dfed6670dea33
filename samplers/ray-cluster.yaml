# The same 20 × 10 sampling on Ray. It needs metabench with its `ray` extra on every node.
#
# As it stands, it starts a private instance on this machine. An address takes it to a cluster:
#
#   metabench collect samplers/ray-cluster.yaml --policy random
#   metabench collect samplers/ray-cluster.yaml --policy random sampler.address=auto sampler.workers=20
benchmark: ML1:pick-place
seed: 0

sampler:
  meta_batch_size: 20
  envs_per_task: 10
  backend: ray
  address: null           # `auto` for the cluster that this machine is in, or its head's HOST:PORT
  workers: 2              # actors, each with a CPU and whole tasks; at most meta_batch_size
  timeout: 120            # seconds after which a silent actor is replaced and its share run again
  max_restarts: 10
