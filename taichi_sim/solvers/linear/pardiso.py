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
OWN_SETTINGS, ORDERING, FILL = 1, 2, 18
"""The numbers of some of its settings and results, counted from 1."""
NESTED_DISSECTION = 2

# Else each new solver would search all installed packages for the library.
os.environ.setdefault("PYPARDISO_MKL_RT", ps.libmkl._name)


class Pardiso:
    """The Cholesky factor of matrices of one pattern, given by their upper triangles."""

    _libraries = ThreadpoolController()

    def __init__(self, upper: sparse.csr_array) -> None:
        self._upper, self._solver = upper, PyPardisoSolver(DEFINITE)
        # With its own settings, PARDISO leaves out the refinement that a preconditioner can spare.
        for number, value in ((OWN_SETTINGS, 1), (ORDERING, NESTED_DISSECTION), (FILL, -1)):
            self._solver.set_iparm(number, value)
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
            with self._libraries.limit(limits=1):  # More threads would change the bits.
                return self._solver._call_pardiso(self._upper, right)
        except PyPardisoError as error:
            raise RuntimeError(str(error)) from error
