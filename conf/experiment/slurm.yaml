# @package _global_
# A trace set in shard.count parts, each a Slurm job. Needs dataset=PATH, and hydra.launcher.gpus_per_node=1 for a GPU.
defaults:
  - override /trace: dataset
  - override /hydra/launcher: submitit_slurm

shard:
  count: 4
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      shard.index: range(${shard.count})
