"""The shipped RMSNorm kernels. Each file works alone as a candidate."""
