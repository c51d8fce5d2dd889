"""The `taichi-sim` command: thin wrappers over the Python interface."""
