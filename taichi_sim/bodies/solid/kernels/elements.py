"""The potential of a quadratic element, and its deformation and stress at the nodes.

Rubber keeps its volume so firmly that an element which kept it at every Gauss point would lock. So
the material sees F̃, which has the shape of F but a volume near the element's mean: the F-bar method
(de Souza Neto et al. 1996). Keeping a little of each point's own volume holds off spurious modes.
"""

from functools import cache
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    cross,
    det,
    exp,
    gradient,
    gram,
    log,
    maximum,
    minimum,
    scale_gradient,
    select,
    sqrt,
    stop_gradient,
    with_derivative,
)
from taichi_sim.geometry.simplices import GAUSS, node_coordinates, shape_slopes
from taichi_sim.kernels.potentials import PAST, rate
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, Rule, rule
from taichi_sim.kernels.terms import Potential, lag_of, mixed, term
from taichi_sim.materials import elastic
from taichi_sim.materials.models import MaterialModel

UPPER = np.triu_indices(3)
"""The six entries by which a symmetric matrix is stored."""
_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
EYE = np.eye(3)
CRUSHED = 0.25
"""A Gauss point keeps half of a difference of volume that is this large, and more of a larger."""


def _geometry(size: int) -> dict[str, Any]:
    return {"inverses": (len(GAUSS[size]), size, size), "volumes": (len(GAUSS[size]),)}


def _deformations(it: Any, X: Matrix) -> np.ndarray:
    """Returns F at each Gauss point, (points, dimensions, dimensions)."""
    size = it.inverses.shape[1]
    slopes = shape_slopes(GAUSS[size]).astype(object)
    return np.array(
        [X[:, :size].T @ own @ inverse for own, inverse in zip(slopes, it.inverses, strict=True)]
    )


def _forces(it: Any, stresses: list[Matrix]) -> Matrix:
    """Returns the gradient at the nodes [N], from the first Piola-Kirchhoff stresses [Pa]."""
    size = it.inverses.shape[1]
    points = zip(
        stresses, it.inverses, it.volumes, shape_slopes(GAUSS[size]).astype(object), strict=True
    )
    total = sum(slopes @ (inverse @ (P * volume).T) for P, inverse, volume, slopes in points)
    return np.pad(total, ((0, 0), (0, 3 - size)))


def _in_space(F: Matrix) -> Matrix:
    whole = EYE.astype(object)
    whole[: len(F), : len(F)] = F
    return whole


def _cofactors(F: Matrix) -> Matrix:
    """Returns det(F) F⁻ᵀ of a 3 x 3 matrix."""
    return np.array([cross(F[row - 2], F[row - 1]) for row in range(3)])


def _deviator(A: Matrix) -> Matrix:
    return A - np.trace(A) * (1 / 3) * EYE


def regularised(P: Matrix, F: Matrix, size: Scalar, step: Any) -> Matrix:
    """Returns the stress P, whose derivative by F gains `regularisation` times `size` [Pa]."""
    added = stop_gradient(step.regularisation * size)
    return np.frompyfunc(with_derivative, 2, 1)(P, F * added)


def _norm(A: Matrix) -> Scalar:
    return sqrt(np.sum(A * A) + 1e-30)


@cache
def element(model: MaterialModel, size: int, is_viscous: bool, relaxing: int) -> Rule:
    """Returns an element's term in `size` dimensions, with `relaxing` terms of a Prony series."""
    count, memory = len(GAUSS[size]), (len(GAUSS[size]), (relaxing + 1) * bool(relaxing), 6)

    @term(
        len(node_coordinates(size)),
        *PAST[: 1 + is_viscous],
        **_geometry(size),
        **dict.fromkeys(("mu", "blend", *["viscosity"] * is_viscous), ONE),
        **dict.fromkeys(("fractions", "times"), (relaxing,)),
        constants=(len(model.constants),),
        memory=memory,
        own=mixed(count * size**2, count),
        reports=Record(F=(count, size, size), stress=(count, 6), memory=memory),
    )
    def potential(it: Any, step: Any) -> Potential:
        F, old = _deformations(it, it.X), _deformations(it, it.old)
        J = np.array([det(each) for each in F])
        # The pressure is linear in ln J, so a lag in that keeps the pressure of Newton's model.
        lags, kept = lag_of(it, step, lambda own: [log(det(each)) for each in own], F, old)
        seen = J * [stop_gradient(exp(minimum(maximum(lag, -0.7), 0.7))) for lag in lags]
        stresses, energies = _hyperelastic(it, model, F, J, seen)
        memories = list(it.memory)
        for at, own in enumerate(map(_in_space, F)):
            if is_viscous:
                before = _in_space(old[at]), _in_space(_deformations(it, it.older)[at])
                stress, energy = _viscous(it, step, own, *before)
                stresses[at], energies[at] = stresses[at] + stress, energies[at] + energy
            if relaxing:
                stress, energy, memories[at] = _relaxed(it, step, model, own, it.memory[at])
                stresses[at], energies[at] = stresses[at] + stress, energies[at] + energy
        cauchy = [stress * (1 / own) for stress, own in zip(stresses, J, strict=True)]
        piola = [
            (stress @ _cofactors(_in_space(own)))[:size, :size]
            for stress, own in zip(cauchy, F, strict=True)
        ]
        piola = [
            regularised(P, own, _norm(P) + 0.01 * it.mu, step)
            for P, own in zip(piola, F, strict=True)
        ]
        reports = {"F": F, "stress": [each[UPPER] for each in cauchy], "memory": memories}
        magnitude = 4 * it.mu * np.sum(it.volumes)
        return Potential(it.volumes @ energies, _forces(it, piola), reports, kept, magnitude)

    return potential


def _hyperelastic(
    it: Any, model: MaterialModel, F: np.ndarray, J: Vector, seen: Vector
) -> tuple[list[Matrix], list[Scalar]]:
    """Returns each Gauss point's Kirchhoff stress [Pa], 3 x 3, and its energy [J/m³]. `seen` is J,
    or in a Hessian to search with its lagged value."""
    size, shares = F.shape[1], it.volumes * (1 / np.sum(it.volumes))

    excess = scale_gradient(seen - (mean := shares @ seen))
    kept = [
        own * (it.blend + (1 - it.blend) * own * own / (own * own + CRUSHED**2)) for own in excess
    ]
    volumes, slopes = np.add(kept, mean), gradient(sum(kept), excess)
    # The logarithms make the energy NaN for an element that is inside out.
    scaled = [
        _in_space(own) for own in F * exp((log(volumes) - log(J)) * (1 / size))[:, None, None]
    ]
    stresses = [model.respond(each, 0.0, it.constants).stress for each in scaled]
    means = np.array([np.trace(each[:size, :size]) * (1 / size) for each in stresses])
    pressures = means / volumes
    changes = seen * (pressures * slopes + shares @ (pressures * (1 - slopes))) - means
    return (
        [stress + change * EYE for stress, change in zip(stresses, changes, strict=True)],
        [model.stored(each, it.constants) for each in scaled],
    )


def _viscous(it: Any, step: Any, F: Matrix, old: Matrix, older: Matrix) -> tuple[Matrix, Scalar]:
    """Returns the stress and the potential of η (∇v + ∇vᵀ). It uses the rate of Fᵀ F, which
    no turn changes."""
    growth = rate(gram(F.T), gram(old.T), gram(older.T), step)
    inverse = gram(_cofactors(old).T) * (1 / det(old) ** 2)
    second = inverse @ growth @ inverse * (it.viscosity * step.dynamic)
    return F @ second @ F.T, 0.25 * step.h * np.sum(second * growth)


def _relaxed(
    it: Any, step: Any, model: MaterialModel, F: Matrix, memory: Matrix
) -> tuple[Matrix, Scalar, Matrix]:
    """Returns what a Prony series takes from the stress and the energy, and its next memory.

    The memory is the last sudden stress, and then the part that each term has let go, as second
    Piola-Kirchhoff stresses of the change of shape (Simo 1987).
    """
    shape = F * exp(log(det(F)) * (-1 / 3))
    sudden, inverse = _deviator(model.respond(shape, 0.0, it.constants).stress), _cofactors(shape).T
    second, pasts, shares = (inverse @ sudden @ inverse.T)[UPPER], [], []
    for fraction, time, let_go in zip(it.fractions, it.times, memory[1:], strict=True):
        x = (step.stop - step.start) * step.whole / time
        decay = exp(-x)
        mean = select(x < 1e-4, 1 - x * (0.5 - x * (1 / 6)), (1 - decay) / maximum(x, 1e-4))
        pasts.append(let_go * decay + memory[0] * (fraction * (mean - decay)))
        shares.append(fraction * (1 - mean))
    past, share = np.sum(pasts, axis=0)[_SYMMETRIC], sum(shares)
    return (
        -sudden * share - _deviator(shape @ past @ shape.T),
        -share * model.stored(shape, it.constants) - 0.5 * np.sum(past * gram(shape.T)),
        np.array([second, *(own + second * each for own, each in zip(pasts, shares, strict=True))]),
    )


@cache
def muscle(size: int) -> Rule:
    """Returns a muscle's term in an element. Its energy is its pull times the fibre's length."""

    @term(
        len(node_coordinates(size)),
        **_geometry(size),
        **dict.fromkeys(("strength", "signal"), ONE),
        direction=VECTOR,
        reports=Record(stress=(len(GAUSS[size]), 6)),
    )
    def potential(it: Any, step: Any) -> Potential:
        pull, fibre = it.strength * it.signal * step.loading, it.direction[:size]
        piola, cauchy, lengths = [], [], []
        for F in _deformations(it, it.X):
            lengths.append(length := _norm(F @ fibre))
            P = np.outer(F @ fibre, fibre) * (pull / length)
            piola.append(regularised(P, F, _norm(P), step))
            cauchy.append(elastic.muscle(_in_space(F), it.direction, pull / det(F))[UPPER])
        return Potential(pull * (it.volumes @ lengths), _forces(it, piola), {"stress": cauchy})

    return potential


@cache
def recovery(size: int) -> Rule:
    """Returns the rule that extends an element's Gauss points to its nodes, and adds its share."""
    linear, count = (
        (node_coordinates(size) @ np.linalg.inv(GAUSS[size])).astype(object),
        len(GAUSS[size]),
    )
    nodes = len(linear)
    written = Record(deformations=(nodes, size, size), stresses=(nodes, *MATRIX))

    @rule(written, Record(shares=(nodes,)), F=(count, size, size), stress=(count, 6))
    def recover(it: Any, step: Any) -> dict[str, Any]:
        weights = linear * it.shares[:, None]
        return {
            "deformations": weights @ it.F.reshape(count, -1),
            "stresses": (weights @ it.stress)[:, _SYMMETRIC],
        }

    return recover
