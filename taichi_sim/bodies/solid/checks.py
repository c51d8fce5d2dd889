"""The faults of a solid that are found before a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from taichi_sim.bodies.solid.body import SolidBody
from taichi_sim.bodies.subsystem import Fault
from taichi_sim.formulas.symbolic import of_arrays
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.volume_mesh import connected
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

TRIAL = np.array([[1.1, 0.2, -0.1], [0.05, 0.9, 0.15], [-0.1, 0.1, 1.03]])
"""A deformation at which a user's energy is compared with its stress."""


def free_motions(body: SolidBody, held: np.ndarray) -> int:
    """Returns how many rigid motions of its pieces the `held` DOFs leave free."""
    size, labels, count = body.mesh.dimensions, connected(body.mesh.cells), 0
    for nodes in (np.unique(body.mesh.cells[labels == each]) for each in np.unique(labels)):
        arms = in_space(body.positions[nodes] - body.positions[nodes].mean(axis=0))
        turns = [
            np.cross(axis, arms / np.abs(arms).max())
            for axis in np.eye(3)[3 - size * (size - 1) // 2 :]
        ]
        motions = np.array([*(axis + 0 * arms for axis in np.eye(3)[:size]), *turns])[
            :, held[nodes]
        ]
        count += len(motions) - (np.linalg.matrix_rank(motions, 1e-6) if motions.size else 0)
    return int(count)


def find_faults(
    scene: Scene, body: SolidBody, held: np.ndarray, numbers: Numbers
) -> Iterator[Fault]:
    for index, part in enumerate(body.parts):
        if not body.moduli(index, numbers)[0].min() > 0:
            yield Fault((*body.key, "material"), "does not resist shear", "Check its constants.")
        if scene.initial and "relaxation" in part.keys:
            cause = "has a memory, which the `initial` run does not hold"
            yield Fault(part.keys["relaxation"], cause, "Simulate both in one run.")
        if not (part.model.is_built_in or _has_its_stress(part.model, part.constants(numbers))):
            cause = f"the `energy` of '{part.model.name}' does not give its stress"
            yield Fault((*body.key, "material", "model"), cause, "The stress must be ∂W/∂F Fᵀ.")
    for key, wall in body.of_kind("chambers").items():
        moves = any(pin.motion or pin.rotation for pin in body.spec.pins.values()) and len(wall.rim)
        if body.spec.chambers[str(key[-1])].volume is not None and (
            moves or not is_sealed(body, wall.rim, held)
        ):
            cause = (
                "is for a chamber that is closed, or open only where pins that do not move hold it"
            )
            yield Fault((*key, "volume"), cause, "Close it, or give its `pressure`.")


def is_sealed(body: SolidBody, rim: np.ndarray, held: np.ndarray) -> bool:
    """Returns whether pins hold each edge of a rim wholly, or within a plane. A pressure's work on
    the faces inside it then does not depend on their path."""
    size = body.mesh.dimensions
    is_held, extents = held[rim].all(axis=1)[:, :size], np.ptp(body.mesh.nodes[rim], axis=1)
    return bool(
        np.all(is_held.all(axis=1) | (is_held & (extents < 1e-6 * body.spacing)).any(axis=1))
    )


def _has_its_stress(model: Any, constants: dict[str, Any]) -> bool:
    numbers, step = np.reshape([*constants.values()], (-1, 1)), 1e-6 * np.eye(9).reshape(3, 3, 9)
    above, below = (
        of_arrays(model.stored, TRIAL[..., None] + each, numbers) for each in (step, -step)
    )
    stress = model.stress(TRIAL[..., None], np.zeros(1), numbers)[..., 0]
    error = (above - below).reshape(3, 3) / 2e-6 @ TRIAL.T - stress
    return bool(np.abs(error).max() <= 1e-5 * np.abs(stress).max())
