# Hydra's own settings, for new runs and reruns alike. A run keeps its own log and its own copy of the config.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    name: kprof
    chdir: false
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
    subdir: ${hydra.job.num}
