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
FACTORISE, SUBSTITUTE = 12, 33
OWN_SETTINGS, ORDERING, FILL = 1, 2, 18
"""The numbers of some of its settings and results, counted from 1."""
NESTED_DISSECTION = 2

# Else each new solver would search all installed packages for the library.
os.environ.setdefault("PYPARDISO_MKL_RT", ps.libmkl._name)


class Pardiso:
    """A Cholesky factor, with the part of SuperLU's interface that is used. Raises RuntimeError for
    a matrix that is not positive definite."""

    _libraries = ThreadpoolController()

    def __init__(self, matrix: sparse.csc_array) -> None:
        self._upper, self._solver = sparse.triu(matrix, format="csr"), PyPardisoSolver(DEFINITE)
        # With its own settings, PARDISO leaves out the refinement that a preconditioner can spare.
        for number, value in ((OWN_SETTINGS, 1), (ORDERING, NESTED_DISSECTION), (FILL, -1)):
            self._solver.set_iparm(number, value)
        weakref.finalize(self, self._solver.free_memory, everything=True)
        self._run(FACTORISE, np.zeros(matrix.shape[0]))
        self.nnz = int(self._solver.get_iparm(FILL))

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
