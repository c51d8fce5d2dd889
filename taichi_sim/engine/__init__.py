"""The physics kernels, and what runs them forwards and backwards."""
