"""The local formulas of a step, apart from the stresses.

`offset` is from a particle's nearest node to the particle, in cells. A node at `o` cells from that
node gets `w(o) (q + o M)` from the particle, and gives it `w(o) u`.
"""

import numpy as np

from taichi_sim.engine.law import law
from taichi_sim.engine.symbolic import Matrix, Scalar, Vector


@law
def deposit(
    offset: Vector,
    v: Vector,
    C: Matrix,
    stress: Matrix,
    push: Vector,
    force: Vector,
    mass: Scalar,
    viscosity: Scalar,
    *,
    volume: Scalar,
    dt: Scalar,
    inverse_cell: Scalar,
    cell: Scalar,
) -> tuple[Vector, Matrix]:
    """The momentum q [kg m/s] at the nearest node, and its change M along each axis."""
    stress = stress + viscosity * (C + C.T)
    M = ((mass * cell) * C - (4 * dt * volume * inverse_cell) * stress).T
    return mass * (v + dt * push) + dt * force - offset @ M, M


@law
def node_velocity(
    momentum: Vector, mass: Scalar, gravity: Vector, wind: Vector, drag: Scalar, *, dt: Scalar
) -> Vector:
    """Drag is implicit, so that it never limits the step."""
    u = momentum / mass
    return u + (gravity + drag * (wind - u)) * (dt / (1 + dt * drag))


@law
def velocity_gradient(
    offset: Vector, v: Vector, moments: Matrix, *, inverse_cell: Scalar
) -> Matrix:
    """C [1/s], from v = Σ w u and the moments Σ w o u."""
    return (moments.T - np.outer(v, offset)) * (4 * inverse_cell)


@law
def advect(x: Vector, F: Matrix, v: Vector, C: Matrix, *, dt: Scalar) -> tuple[Vector, Matrix]:
    return x + dt * v, F + (dt * C) @ F
