# The same 20 × 10 sampling on a Ray cluster. It needs the `ray` extra on every node.
#
#   ray start --head
#   metabench collect samplers/ray-cluster.yaml --policy random --batches 5
#   metabench collect samplers/ray-cluster.yaml --policy random sampler.workers=20
benchmark: ML1:pick-place
seed: 0

sampler:
  meta_batch_size: 20
  envs_per_task: 10
  backend: ray
  address: auto           # the cluster that this machine belongs to; or its head's HOST:PORT
  workers: 2              # actors, each with a CPU and whole tasks; at most meta_batch_size
  timeout: 120            # seconds after which a silent actor is replaced and its share run again
  max_restarts: 10
