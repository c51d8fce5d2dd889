"""The potentials on a solid's faces: layers, threads and pressures."""

from functools import cache
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.bodies.solid.kernels.elements import regularised
from taichi_sim.constraints.kernels.laws import TAUTENING
from taichi_sim.contact.kernels.penalty import ramp, ramp_integral
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    cross,
    gradient,
    gram,
    scale_gradient,
    select,
    sqrt,
)
from taichi_sim.geometry.simplices import FACE_RULE, GAUSS, shape_slopes, shape_values
from taichi_sim.kernels.rules import ONE, Rule, rule
from taichi_sim.kernels.terms import Potential, lag_of, mixed, stretched, tensioned, term

SPAN_NODES = 12


@cache
def membrane(size: int) -> Rule:
    """Returns the term of a layer on a face of `size` dimensions: linear in Green's strain."""
    slopes, count = shape_slopes(GAUSS[size]).astype(object), len(GAUSS[size])
    upper = np.triu_indices(size)
    symmetric = np.array([[0, 1], [1, 2]])[:size, :size]

    def tangents(X: Matrix) -> np.ndarray:
        return np.array([X.T @ own for own in slopes])

    def metrics(own: np.ndarray) -> Vector:
        return np.concatenate([gram(each.T)[upper] for each in own])

    @term(
        3 * size,
        "old",
        inverses=(count, size, size),
        areas=(count,),
        **dict.fromkeys(("stretch_stiffness", "poisson_ratio"), ONE),
        own=mixed(count * 3 * size, count * len(upper[0])),
    )
    def potential(it: Any, step: Any) -> Potential:
        now, ratio = tangents(it.X), it.poisson_ratio
        lags, kept = lag_of(it, step, metrics, now, tangents(it.old))
        seen, energy, forces = (metrics(now) + lags).reshape(count, -1), 0.0, 0.0
        for at, inverse in enumerate(it.inverses):
            strain = (inverse @ seen[at][symmetric] - np.eye(size)) * 0.5
            stress = strain + np.trace(strain) * (ratio / (1 - ratio)) * np.eye(size)
            stress = stress * (it.areas[at] * it.stretch_stiffness / (1 + ratio))
            energy = energy + 0.5 * np.trace(stress @ strain)
            amount = sqrt(np.sum(stress * stress.T) + 1e-30)
            pulls = regularised(now[at] @ (stress @ inverse), now[at] @ inverse, amount, step)
            forces = forces + slopes[at] @ pulls.T
        return Potential(energy, np.asarray(forces), {}, kept)

    return potential


@term(
    SPAN_NODES,
    "old",
    stiffness=ONE,
    rest=ONE,
    own=Record(**tensioned(SPAN_NODES).shapes, weights=(SPAN_NODES,)),
)
def thread(it: Any, step: Any) -> Potential:
    def length(X: Matrix) -> Scalar:
        chord = it.weights @ X
        return sqrt(chord @ chord)

    rate, width = it.stiffness / it.rest, TAUTENING * it.rest
    first = rate * ramp(length(it.old) - it.rest, width)
    return stretched(
        it, step, length, lambda now: rate * ramp_integral(now - it.rest, width), first
    )


def _normals(first: Matrix, second: Matrix) -> Matrix:
    """Returns at the points of `FACE_RULE` what is the normal if both are a face's nodes. It is
    linear in each, and in 2D depends on the first alone."""
    size = len(first) // 3
    at, weights = FACE_RULE[size]
    slopes = shape_slopes(at).astype(object)
    if size == 1:
        normals = [cross(own[:, 0] @ first, np.eye(3)[2]) for own in slopes]
    else:
        normals = [cross(own[:, 0] @ first, own[:, 1] @ second) for own in slopes]
    return np.array(normals) * weights[:, None]


def _values(nodes: int) -> Matrix:
    return shape_values(FACE_RULE[nodes // 3][0]).astype(object)


def _swept(start: Matrix, X: Matrix) -> Scalar:
    """Returns the volume [m³] that a face sweeps outwards on a straight way from `start` to X."""
    moves, middle = X - start, (X + start) * 0.5
    normals = _normals(middle, middle)
    if len(X) == 6:
        normals = normals + _normals(moves, moves) * (1 / 12)
    return np.sum((_values(len(X)) @ moves) * normals)


@cache
def pressure(size: int, is_sealed: bool, is_given: bool) -> Rule:
    """Returns the term of a pressure on a face. Its work is over the way from the step's guess.

    Within a sealed rim that gives the true forces. At a free rim they differ in proportion to the
    way, but have a potential. A `SumSpring` supplies a pressure that is not given, and its work.
    """

    @term(3 * size, "guess", pressure=ONE, ends=(2,), own=Record(share=ONE))
    def potential(it: Any, step: Any) -> Potential:
        X = scale_gradient(it.X, select(step.regularisation > 1, 0.0, 1.0))
        load = it.pressure * it.share
        if is_given:
            # The first Hessian is the last equilibrium's. New loads on old stresses seem unstable.
            before = it.ends[0] + (it.ends[1] - it.ends[0]) * step.start
            before = before * select(step.is_first_load > 0, step.start, 1.0) * it.share
            is_first = select(step.taken < 0, step.searching, 0.0) > 0
            load = select(is_first, before, load * step.loading)
        work = load * _swept(it.guess, X)
        forces = _values(len(X)).T @ _normals(X, X) * load if is_sealed else gradient(work, X)
        return Potential(work * float(is_given), forces)

    return potential


@cache
def added_volume(size: int) -> Rule:
    @rule(Record(volume=ONE), X=(3 * size, 3), rest=(3 * size, 3))
    def added(it: Any, step: Any) -> dict[str, Scalar]:
        return {"volume": -_swept(it.rest, it.X)}

    return added
