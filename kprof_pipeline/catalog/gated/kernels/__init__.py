"""The shipped kernels for a gated activation."""
