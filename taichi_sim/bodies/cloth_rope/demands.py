"""What thin or finely divided obstacles ask of the contact's stiffness and of the step."""

from collections.abc import Sequence

import numpy as np

from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.solids import Kind, Primitive

THIN_WALL = 2.0
"""The factor on the speed that contact must stop where a wall is thinner than what hits it. A
vertex that overshoots its radius there is pushed out on the far side."""
FEW_RIDGES = 16
"""Up to this many ridges on one vertex are like a box's corner, which every step allows for."""


def thinnest_wall(solids: Sequence[Primitive]) -> float:
    """Returns the thickness [m] of the thinnest flat wall. That of an open mesh is 0."""
    walls = [np.inf]
    for solid in solids:
        if isinstance(solid, Sampled) and solid.triangles:
            from taichi_sim.geometry.walls import wall_thickness  # slow to load

            walls.append(wall_thickness(solid.triangles))
        elif solid.kind == Kind.CYLINDER:
            walls.append(2 * solid.half[0])
        elif solid.kind == Kind.BOX and not solid.rounding:
            walls.append(2 * solid.half.min())
    return float(min(walls))


def ridge_crowd(solids: Sequence[Primitive], spacing: float) -> float:
    """Returns the effective number of contacts on a vertex from sampled solids, or 0 if few.

    Contacts that share a load stay on the soft foot of the force's ramp, so their joint stiffness
    grows only as the root of their number. The factors are from impacts on grilles and brushes.
    """
    most = 0
    for solid in (each for each in solids if isinstance(each, Sampled)):
        from taichi_sim.geometry.crowding import count_crowd  # slow to load
        from taichi_sim.geometry.ridges import find_ridges

        vertices, edges = find_ridges(solid)
        most = max(most, count_crowd(vertices[edges], spacing, max(solid.radii) / 2))
    return max(1.5 * most**0.5, most / 40) if most > FEW_RIDGES else 0.0
