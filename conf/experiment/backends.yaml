# @package _global_
# A sweep of the shipped RMSNorm kernels over each timer that the device has, with a cold and a warm cache.
defaults:
  - rmsnorm
  - _self_

stages: [trace, dedup, bench, report]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      bench.backend: ${timers:${device}}
      bench.cache: cold,warm
