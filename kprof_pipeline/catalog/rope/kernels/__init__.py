"""The shipped kernels for rotary embedding."""
