"""The shipped kernels for a linear layer. Those whose stem ends in `_bias` take a bias."""
