"""Linear solves on the CPU, by a sparse factorisation that is kept while it preconditions well."""

from collections.abc import Callable, Sequence

import numpy as np

from taichi_sim.solvers.linear.cholesky import Factors, WholeFactors, by_superlu, pruned_factors
from taichi_sim.solvers.linear.matrices import BlockMatrix, Descent, LinearSolver

WORTH_REUSING, EXACT = 1000, 1e-9
"""The number of DOFs from which a full solve reuses a factor too, and its relative error."""
MAX_ROUNDS = 4
"""How many times one solve may run out of its iterations, and start again with a new factor."""


class Factor:
    """The inverse of a matrix's free DOFs, by its sparse factors."""

    def __init__(self, matrix: BlockMatrix, factors: Factors) -> None:
        self.free, self._dofs = matrix.free, np.flatnonzero(matrix.free)
        self._substitute = factors.substitute
        self.cost = 10 + factors.size // (10 * len(self._dofs))
        """About how many CG iterations take as long as making it. It is a count and not a time, so
        that a run repeats to the bit."""
        self.include(matrix.updates)

    def include(self, updates: Sequence[np.ndarray]) -> None:
        """Makes `solve` add these updates of rank one, by Woodbury's formula."""
        self._updates = np.array([each.ravel()[self._dofs] for each in updates])
        if len(updates):
            solved = np.array([self._substitute(each) for each in self._updates])
            self._weights = np.linalg.solve(np.eye(len(solved)) + self._updates @ solved.T, solved)

    def solve(self, right: np.ndarray) -> np.ndarray:
        solution, found = np.zeros(right.size), self._substitute(right.ravel()[self._dofs])
        if len(self._updates):
            found = found - (self._updates @ found) @ self._weights
        solution[self._dofs] = found
        return solution.reshape(right.shape)


class FactorisingSolver(LinearSolver):
    def __init__(self, is_continuum: bool = False) -> None:
        """A solid's Hessian may not be definite, and none of its couplings is weak."""
        self._factorise = WholeFactors() if is_continuum else pruned_factors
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
                self._factor, model = None, convex()
                try:
                    factor = self._factor = Factor(model, self._factorise(model))
                except RuntimeError:
                    return None
                self._spent, is_new = 0, True
            factor.include(matrix.updates)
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
        return self.solve_all(matrix, right[None])[0]

    def solve_all(self, matrix: BlockMatrix, rights: np.ndarray) -> list[np.ndarray | None]:
        """A large system takes CG, with the factor of an earlier one. That fails where the matrix
        is not definite, or is so ill-conditioned that the residual drifts."""
        found: list[np.ndarray | None] = []
        for right in rights if matrix.free.sum() >= WORTH_REUSING else ():
            own = self.descend(matrix, lambda: matrix, right, lambda _: EXACT / 10)
            if not (own and own.downhill is None and self._is_solved(matrix, right, own.step)):
                break
            found.append(own.step)
        if len(found) == len(rights):
            return found
        try:
            factor = Factor(matrix, by_superlu(matrix.as_sparse(), 0.001))
        except RuntimeError:
            return [None] * len(rights)
        rest = map(factor.solve, rights[len(found) :])
        return found + [each if np.isfinite(each).all() else None for each in rest]

    def _is_solved(self, matrix: BlockMatrix, right: np.ndarray, x: np.ndarray) -> bool:
        left = right - matrix @ x
        error = self._factor.solve(left) if self._factor else left
        return bool(np.abs(error).max() <= 10 * EXACT * np.abs(x).max())
