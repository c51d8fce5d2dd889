"""How kernels are made, scheduled and launched. Only this package uses Taichi's internals."""

import time

IMPORTED = time.time()
"""When the package was first imported. A file changed since may differ from the code in use."""
