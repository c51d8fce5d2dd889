"""Sparse Cholesky factors: by PARDISO where that is installed and faster, and else by SuperLU."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from taichi_sim.kernels.launch import NONE
from taichi_sim.solvers.linear.matrices import BlockMatrix

HAS_PARDISO, LARGE, LARGE_SOLID = bool(find_spec("pypardiso")), 6000, 900
"""Whether PARDISO is installed, and the numbers of DOFs from which it is faster than SuperLU."""
WEAKEST = 0.05
"""A preconditioner leaves out couplings under this fraction of the inertia, which only add fill."""


class Factors(NamedTuple):
    substitute: Callable[[np.ndarray], np.ndarray]
    """Solves for a vector of the free DOFs."""
    size: int
    """The number of its entries."""


def by_superlu(matrix: sparse.csc_array, pivoting: float, checks_pivots: bool = False) -> Factors:
    """Raises RuntimeError if it is singular, or with `checks_pivots` if it is not definite."""
    factors = splu(matrix, "MMD_AT_PLUS_A", pivoting, panel_size=4, options={"SymmetricMode": True})
    if checks_pivots and not factors.U.diagonal().min() > 0:
        raise RuntimeError("the matrix is not positive definite")
    # The matrix is its own transpose, for which SuperLU substitutes faster.
    return Factors(partial(factors.solve, trans="T"), factors.nnz)


def _pardiso(upper: sparse.csr_array, threads: int) -> Any:
    from taichi_sim.solvers.linear.pardiso import Pardiso  # slow to load

    return Pardiso(upper, threads)


def pruned_factors(matrix: BlockMatrix) -> Factors:
    """Returns the factors of a positive definite matrix, without its weakest couplings."""
    pruned = matrix.as_sparse(WEAKEST)
    if pruned.shape[0] < LARGE or not HAS_PARDISO:
        return by_superlu(pruned, 0.0)
    factor = _pardiso(upper := sparse.triu(pruned, format="csr"), matrix.runtime.threads)
    factor.factorise(upper)
    return Factors(factor.solve, factor.nnz)


class WholeFactors:
    """Makes exact factors, and raises RuntimeError for a matrix that is not positive definite. It
    keeps the symbolic analysis while the pattern lasts. Each factor replaces the last."""

    def __init__(self) -> None:
        self._pattern: tuple[np.ndarray, np.ndarray] | None = None
        self._factor: Any = None

    def __call__(self, matrix: BlockMatrix) -> Factors:
        if matrix.free.sum() < LARGE_SOLID or not HAS_PARDISO:
            return by_superlu(matrix.as_sparse(), 0.0, checks_pivots=True)
        pattern = np.vstack([each.places for each, _ in matrix.parts]), matrix.free
        if not (self._pattern and all(map(np.array_equal, pattern, self._pattern))):
            self._pattern, self._factor = None, None
            self._lay_out(*pattern)
        self._upper.data = self._gather @ matrix.values().ravel()
        self._factor = self._factor or _pardiso(self._upper, matrix.runtime.threads)
        self._pattern = pattern
        self._factor.factorise(self._upper)
        return Factors(self._factor.solve, self._factor.nnz)

    def _lay_out(self, places: np.ndarray, free: np.ndarray) -> None:
        """Finds the upper triangle's pattern, and the matrix that sums it from the blocks."""
        count = int(free.sum())
        rows, columns = np.where(free, free.cumsum().reshape(-1, 3) - 1, NONE)[places.T]
        rows, columns = rows.repeat(3, axis=1).ravel(), np.tile(columns, 3).ravel()
        used = np.flatnonzero((rows != NONE) & (columns != NONE))
        rows, columns = rows[used], columns[used]
        codes = np.minimum(rows, columns) * count + np.maximum(rows, columns)
        order = codes.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(codes[order], prepend=NONE))
        weights = 1.0 + (rows == columns)[order]  # A block holds half of the diagonal.
        gathering = (
            weights,
            used[order].astype(np.int32),
            np.append(starts, len(used)).astype(np.int32),
        )
        self._gather = sparse.csr_array(gathering, (len(starts), 9 * len(places)))
        rows, columns = np.divmod(codes[order[starts]], count)
        ends = np.searchsorted(rows, np.arange(count + 1))
        layout = np.zeros(len(starts)), columns.astype(np.int32), ends.astype(np.int32)
        self._upper = sparse.csr_array(layout, (count, count))
