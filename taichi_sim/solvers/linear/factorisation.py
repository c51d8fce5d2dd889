"""Linear solves on the CPU, by a sparse factorisation that is kept while it preconditions well."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from taichi_sim.solvers.linear.matrices import BlockMatrix, Descent, LinearSolver

HAS_PARDISO, LARGE = bool(find_spec("pypardiso")), 6000
"""Whether PARDISO is installed, and the number of DOFs from which it is faster than SuperLU."""
WEAKEST = 0.05
"""A preconditioner leaves out couplings under this fraction of the inertia, which only add fill."""
WORTH_REUSING, EXACT = 1000, 1e-9
"""The number of DOFs from which a full solve reuses a factor too, and its relative error."""
MAX_ROUNDS = 4
"""How many times one solve may run out of its iterations, and start again with a new factor."""


class Factor:
    """The factorisation of a matrix's free DOFs. Raises RuntimeError if it is singular."""

    def __init__(self, matrix: BlockMatrix, is_definite: bool) -> None:
        self.free, self._dofs = matrix.free, np.flatnonzero(matrix.free)
        sparse = matrix.as_sparse(WEAKEST * is_definite)
        if is_definite and len(self._dofs) >= LARGE and HAS_PARDISO:
            from taichi_sim.solvers.linear.pardiso import Pardiso  # slow to load

            factors: Any = Pardiso(sparse)
            self._substitute = factors.solve
        else:
            pivoting, symmetric = 0.0 if is_definite else 0.001, {"SymmetricMode": True}
            factors = splu(sparse, "MMD_AT_PLUS_A", pivoting, panel_size=4, options=symmetric)
            # The matrix is its own transpose, for which SuperLU substitutes faster.
            self._substitute = partial(factors.solve, trans="T")
        self.cost = 10 + factors.nnz // (10 * len(self._dofs))
        """About how many CG iterations take as long as making it. It is a count and not a time, so
        that a run repeats to the bit."""

    def solve(self, right: np.ndarray) -> np.ndarray:
        solution = np.zeros(right.size)
        solution[self._dofs] = self._substitute(right.ravel()[self._dofs])
        return solution.reshape(right.shape)


class FactorisingSolver(LinearSolver):
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._factor: Factor | None = None
        self._spent = 0
        """The iterations that a new factor might have saved."""

    def descend(
        self,
        matrix: BlockMatrix,
        convex: Callable[[], BlockMatrix],
        right: np.ndarray,
        tolerance: Callable[[float], float],
    ) -> Descent | None:
        x, residual = np.zeros(right.shape), right * matrix.free
        if np.abs(residual).max() < 1e-100:  # Its square would underflow.
            return Descent(x)
        factor, is_new = self._factor, False
        if not factor or self._spent > factor.cost or not np.array_equal(factor.free, matrix.free):
            factor = None
        for _ in range(MAX_ROUNDS):
            if not factor:
                try:
                    factor = self._factor = Factor(convex(), is_definite=True)
                except RuntimeError:
                    return None
                self._spent, is_new = 0, True
            direction = factor.solve(residual)
            fit = np.vdot(residual, direction)
            first = np.vdot(right, factor.solve(right)) if x.any() else fit
            for iteration in range(factor.cost * (10 if is_new else 1)):
                image = (matrix @ direction) * matrix.free
                curvature = np.vdot(direction, image)
                if not (fit and np.isfinite(curvature)):
                    return None
                if curvature <= 0:
                    return Descent(x, direction * min(fit / max(-curvature, 1e-300), 1))
                x += (fit / curvature) * direction
                residual -= (fit / curvature) * image
                smoothed, last = factor.solve(residual), fit
                fit = np.vdot(residual, smoothed)
                self._spent += iteration > 2 and not is_new
                if fit <= first * tolerance(float(np.abs(x).max())) ** 2:
                    return Descent(x)
                direction = smoothed + (fit / last) * direction
            if is_new:
                break
            factor = None
        return Descent(x)

    def solve(self, matrix: BlockMatrix, right: np.ndarray) -> np.ndarray | None:
        """A large system takes CG, with the factor of an earlier one. That fails where the matrix
        is not definite, or is so ill-conditioned that the residual drifts."""
        if matrix.free.sum() >= WORTH_REUSING:
            found = self.descend(matrix, lambda: matrix, right, lambda _: EXACT / 10)
            if found and found.downhill is None and self._is_solved(matrix, right, found.step):
                return found.step
        try:
            solution = Factor(matrix, is_definite=False).solve(right)
        except RuntimeError:
            return None
        return solution if np.isfinite(solution).all() else None

    def _is_solved(self, matrix: BlockMatrix, right: np.ndarray, x: np.ndarray) -> bool:
        left = right - matrix @ x
        error = self._factor.solve(left) if self._factor else left
        return bool(np.abs(error).max() <= 10 * EXACT * np.abs(x).max())
