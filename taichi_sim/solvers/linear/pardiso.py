"""Intel's PARDISO as the sparse factorisation, where the package pypardiso is installed."""

import os
import weakref
from typing import Any

import numpy as np
from pypardiso import PyPardisoSolver, ps
from pypardiso.pardiso_wrapper import PyPardisoError
from scipy import sparse
from threadpoolctl import ThreadpoolController

DEFINITE = 2
"""PARDISO's code for a real, symmetric, positive definite matrix."""
ANALYSE, FACTORISE, SUBSTITUTE = 11, 22, 33
OWN_SETTINGS, ORDERING, FILL, PARTS = 1, 2, 18, 34
"""The numbers of some of its settings and results, counted from 1."""
NESTED_DISSECTION = 2
MOST_THREADS = 8
"""The work is always divided as for this many, so that the bits are the same on any number."""
WORTH_THREADS = 200_000
"""The number of a matrix's entries from which it is factorised on several threads."""

# Else idle threads would spin for 0.2 s, on the cores that the kernels need.
os.environ.setdefault("KMP_BLOCKTIME", "0")
# Else each new solver would search all installed packages for the library.
os.environ.setdefault("PYPARDISO_MKL_RT", ps.libmkl._name)


class Pardiso:
    """The Cholesky factor of matrices of one pattern, given by their upper triangles."""

    _libraries = ThreadpoolController().select(internal_api="mkl")

    def __init__(self, upper: sparse.csr_array, threads: int) -> None:
        self._upper, self._solver = upper, PyPardisoSolver(DEFINITE)
        # With its own settings, PARDISO leaves out the refinement that a preconditioner can spare.
        settings = {OWN_SETTINGS: 1, ORDERING: NESTED_DISSECTION, FILL: -1, PARTS: MOST_THREADS}
        for number, value in settings.items():
            self._solver.set_iparm(number, value)
        self._threads = min(threads, MOST_THREADS) if upper.nnz > WORTH_THREADS else 1
        weakref.finalize(self, self._solver.free_memory, everything=True)
        self._run(ANALYSE, np.zeros(upper.shape[0]))
        self.nnz = int(self._solver.get_iparm(FILL))

    def factorise(self, upper: sparse.csr_array) -> None:
        """Raises RuntimeError for a matrix that is not positive definite."""
        self._upper = upper
        self._run(FACTORISE, np.zeros(upper.shape[0]))

    def solve(self, right: np.ndarray) -> np.ndarray:
        return self._run(SUBSTITUTE, right)

    def _run(self, phase: int, right: np.ndarray) -> Any:
        """Its public `solve` would hash the whole matrix in each call."""
        self._solver.set_phase(phase)
        try:
            with self._libraries.limit(limits=self._threads):
                return self._solver._call_pardiso(self._upper, right)
        except PyPardisoError as error:
            raise RuntimeError(str(error)) from error
