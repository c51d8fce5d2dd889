"""The physics kernels, and what runs them forwards and backwards."""

import os

# Both are read when Taichi is imported or started: it would phone home and print to stdout.
os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "False")
