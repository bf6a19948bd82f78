# @package _global_
# Trace the PyTorch program that trace.script names, measure the shipped kernels on its shapes, and run it with the winners.
defaults:
  - override /trace: script

shipped: ["*"]
dataset_solutions: false
dedup:
  share: 0.99
  limit: 3
bench:
  cache: weights
end_to_end:
  rounds: 5
