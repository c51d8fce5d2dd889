"""The public Python interface. `taichi_sim` exports its names."""
