"""The errors for a solid that bursts, or that nothing holds."""

import numpy as np

from taichi_sim.bodies.base import describe_point
from taichi_sim.bodies.solid.body import SolidBody
from taichi_sim.bodies.solid.subsystem import SolidSubsystem
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.nets import norms

BURST = 15
"""A stretch that no rubber survives."""
ASTRAY = 100
"""How far a body may go in one static step, in sizes of the scene."""


def of_step(
    solids: SolidSubsystem, body: SolidBody, first: np.ndarray, q: np.ndarray, time: float
) -> DivergenceError | None:
    """Returns the error if a body has burst or gone astray, between the DOFs `first` and q."""
    size, x = body.mesh.dimensions, q[body.points]
    if solids.scene.integrator == "static" and body.name in solids.loose:
        moved = (x - first[body.points])[:, :size].mean(axis=0)
        if np.linalg.norm(moved) > ASTRAY * np.ptp(solids.system.start.positions, axis=0).max():
            way = describe_point(np.round(moved / np.linalg.norm(moved), 2))
            cause = f"nothing holds it against its loads, which take it along {way}"
            fix = "Hold it by a pin, or use `integrator: implicit`."
            return DivergenceError(body.name, time, f"{cause}, so it has no equilibrium. {fix}")
    ends = body.mesh.cells[:, :2].T
    stretches = norms(np.subtract(*x[ends])) / norms(np.subtract(*body.positions[ends]))
    if stretches.max() < BURST:
        return None
    place = describe_point(body.positions[ends[:, stretches.argmax()]].mean(axis=0))
    pressures = [key for key in solids.driven if key[:2] == body.key and key[-1] == "pressure"]
    fix = "Ease its loads, and check that its moduli are in Pa."
    cause = f"it tears at {place}, which is stretched over {BURST} times. {fix}"
    if pressures:
        names = " or ".join(f"'{key[-2]}'" for key in pressures)
        cause = (
            f"it bursts at {place}, which is stretched over {BURST} times: the pressure of {names} "
            "is past the most that it can bear. Lower that, or give a chamber its `volume`."
        )
    return DivergenceError(body.name, time, cause)
