# @package _global_
# The shipped RMSNorm kernels, on the shapes of a small built-in decoder or, with trace=dataset, of a trace set.
shipped: [rmsnorm]
dataset_solutions: false
