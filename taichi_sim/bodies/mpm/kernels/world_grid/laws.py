"""The local formulas of a step, apart from the stresses.

`offset` is from a particle's nearest node to the particle, in cells. A node at `o` cells from that
node gets `w(o) (q + o M)` from the particle, and gives it `w(o) u`. A `field` has the rows q and M.
"""

from functools import partial
from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.backend.packets import masked
from taichi_sim.bodies.mpm.kernels.volume import immersed_laws
from taichi_sim.bodies.mpm.kernels.volume import laws as volume
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, maximum, minimum, select, sqrt
from taichi_sim.materials import elastic

NUMBERS = ("mu", "lam", "mass", "rest_volume", "viscosity")
"""The numbers of a particle's material that the transfers read."""
EMPTY = 1e-30
"""A node with less mass [kg] is out of every particle's reach."""

muscle = law(elastic.muscle)


def particle_to_grid(
    variant: Any,
    offset: Vector,
    v: Vector,
    C: Matrix,
    F: Matrix,
    stress: Matrix,
    push: Vector,
    dipole: Matrix,
    force: Vector,
    numbers: Vector,
    *,
    own: Any,
) -> tuple[Matrix, Matrix]:
    """Returns the field that a particle scatters to the nodes, and what it adds to its cells.

    `numbers` are those of `NUMBERS`. `own` has its volume and traits, and the step's constants.
    """
    *_, mass, _, viscosity = numbers
    virial = own.volume * (stress + viscosity * (C + C.T)) + mass * dipole
    carried = (mass * own.cell) * C.T
    M = carried - (4 * own.dt * own.inverse_cell) * virial.T
    fields = {
        "momentum": np.vstack([mass * (v + own.dt * push) + own.dt * force - offset @ M, M]),
        "carried": np.vstack([mass * v - offset @ carried, carried]),
    }
    uniform, to_cells = {"mass": mass}, np.zeros((2 ** len(v), 0))
    if variant.options.keeps_volume:
        uniform["volume"], uniform["liquid"], to_cells = volume.given(offset, F, C, numbers, own)
    fields |= {name: np.append(each, np.zeros(len(v))) for name, each in uniform.items()}
    present = {name: fields[name] for name in variant.deposited.shapes}
    return variant.deposited.pack(len(v) + 1, object, **present), to_cells


def node_update(
    variant: Any,
    totals: Vector,
    gravity: Vector,
    wind: Vector,
    drag: Scalar,
    *around: Any,
    dt: Scalar,
    cell: Scalar,
) -> tuple[Vector, ...]:
    """Returns what particles gather from a node, and the last results of `immersed_laws.of_node`,
    which takes what is `around` it. Drag is implicit, and so never limits the step."""
    own, fields = variant.deposited.unpack(totals), dict[str, Any]()
    force, others = 0.0, [np.zeros(0)] * 3
    if variant.options.keeps_volume:
        volumes = np.array([own.volume, getattr(own, "liquid", own.volume)])
        weight = own.mass * sqrt(gravity @ gravity + EMPTY)
        found = immersed_laws.of_node(volumes, weight, *around, cell=cell)
        fields["excess"], force, *others = found
    is_full = own.mass > EMPTY
    mass = select(is_full, own.mass, 1.0)
    u = (own.momentum + dt * force) / mass
    fields["velocity"] = masked(is_full, u + (gravity + drag * (wind - u)) * (dt / (1 + dt * drag)))
    if variant.options.blends:
        fields["carried"] = masked(is_full, own.carried / mass)
    return variant.sampled.pack(1, object, **fields)[0], *others


def grid_to_particle(
    variant: Any,
    offset: Vector,
    x: Vector,
    v: Vector,
    C: Matrix,
    F: Matrix,
    numbers: Vector,
    blend_time: Scalar,
    field: Matrix,
    cells: Matrix,
    *,
    own: Any,
) -> tuple[Vector, Vector, Matrix, Matrix]:
    """Returns the next x, v, C and F, from the gathered `field` and the liquid's `cells`.

    In the transfers, particles lose the part of their motion that the grid cannot represent. In a
    step that is shorter than `blend_time`, they get some of that back (Fei et al. 2021), so that
    the damping does not grow as the step shrinks. What was `carried` shows what was lost.
    """
    gathered = partial(variant.sampled.field, field)
    next_v, next_C = moving, straining = _affine(offset, gathered("velocity"), own.inverse_cell)
    if variant.options.keeps_volume:
        drift, dilation = volume.flow(offset, F, numbers, gathered("excess"), cells, own)
        moving = moving + drift
        if variant.has_liquid:  # A liquid's dilation comes from its cells.
            swelling = np.eye(len(x)) * (own.is_liquid * dilation / len(x))
            straining = (1 - own.is_liquid) * straining + swelling
    if variant.options.blends:
        kept = maximum(1 - own.dt / blend_time, 0.0)
        carried_v, carried_C = _affine(offset, gathered("carried"), own.inverse_cell)
        next_v, next_C = next_v + kept * (v - carried_v), next_C + kept * (C - carried_C)
    return x + own.dt * moving, next_v, next_C, F + (own.dt * straining) @ F


def _affine(offset: Vector, field: Matrix, inverse_cell: Scalar) -> tuple[Vector, Matrix]:
    """Returns v [m/s] and C [1/s], from Σ w u and the moments Σ w o u."""
    return field[0], (field[1:].T - np.outer(field[0], offset)) * (4 * inverse_cell)


@law
def anchor(
    x: Vector,
    F: Matrix,
    displacement: Vector,
    mu: Scalar,
    lam: Scalar,
    *,
    drive: Any,
    volume: Scalar,
    cell: Scalar,
) -> tuple[Matrix, Vector]:
    """Returns the stress [Pa] and force [N] of a spring from a material point to its pin.

    At two particles to a cell, a layer of these is as stiff as half a cell of the material.
    """
    arm = F @ drive.offset
    pull = (drive.anchor + displacement - x - arm) * (4 * (lam + 2 * mu) / (cell * cell))
    return -np.outer(pull, arm), volume * pull


@law
def interpolate(at: Vector, *, corners: Vector) -> Scalar:
    """Interpolates multilinearly between the values at the corners of a unit box."""
    values = corners.reshape([2] * len(at))
    for fraction in at:
        values = values[0] + fraction * (values[1] - values[0])
    return values


@law
def held_velocity(u: Vector, imposed: Vector, at: Vector, *, corners: Vector) -> Vector:
    """Returns a node's velocity under a pin, which lets go as its distance goes from 0 to 1."""
    t = minimum(maximum(interpolate.formula(at, corners=corners), 0.0), 1.0)
    hold = (1 - t) * (1 - t) * (1 + 2 * t)
    return imposed + (1 - hold * hold) * (u - imposed)


@law
def off_center(pull: Vector, *, arm: Scalar) -> Matrix:
    """Returns the stress [Pa] of a force on a particle's surface. `arm` is radius over volume."""
    return np.outer(pull, pull) * (arm / sqrt(pull @ pull + 1e-30))
