# @package _global_
# For CI: exits with 3 if your RMSNorm kernel is wrong, or slower than PyTorch's. Needs candidates=[FILE].
shipped: [rmsnorm]
dataset_solutions: false
fail_on: [incorrect, slower]
bench:
  baseline: torch_rms_norm
