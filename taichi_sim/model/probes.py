"""Named points that follow the material: markers, and each body's centre of mass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taichi_sim.model.system import Body, describe_bounds
from taichi_sim.scene.scene import Scene


@dataclass(frozen=True)
class Marker:
    """Σ weight (x + F offset) over the nearest particles, which is exact for an affine motion."""

    particles: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    """From each particle to the marker at rest [m], (particles, dimensions)."""

    def locate(self, x: np.ndarray, F: np.ndarray | None) -> np.ndarray:
        """Cloth and rope have no F, so there the offset does not turn."""
        arms = (
            self.offsets if F is None else np.einsum("pij,pj->pi", F[self.particles], self.offsets)
        )
        return self.weights @ (x[self.particles] + arms)


class Probes:
    def __init__(self, scene: Scene, bodies: Sequence[Body]) -> None:
        self.bodies = {body.name: body for body in bodies}
        self.markers = {name: self._attach(scene, name) for name in scene.markers}
        self.names = [*self.markers, *self.bodies]

    def locate(self, x: np.ndarray, F: np.ndarray | None, mass: np.ndarray) -> np.ndarray:
        """Where every probe is [m], (probes, dimensions)."""
        markers = [marker.locate(x, F) for marker in self.markers.values()]
        centers = [_center(x[body.points], mass[body.points]) for body in self.bodies.values()]
        return np.array(markers + centers)

    def pull_back(
        self,
        cotangents: np.ndarray,
        x: np.ndarray,
        mass: np.ndarray,
        into: tuple[np.ndarray, np.ndarray | None, np.ndarray],
    ) -> None:
        """Add the adjoint of `locate` to the cotangents of x, F and mass."""
        x_bar, F_bar, mass_bar = into
        for name, cotangent in zip(self.names, cotangents, strict=True):
            if not cotangent.any():
                continue
            if marker := self.markers.get(name):
                shares = np.outer(marker.weights, cotangent)
                x_bar[marker.particles] += shares
                if F_bar is not None:
                    F_bar[marker.particles] += shares[:, :, None] * marker.offsets[:, None, :]
            else:
                points = self.bodies[name].points
                pull, arms = (
                    cotangent / mass[points].sum(),
                    x[points] - _center(x[points], mass[points]),
                )
                x_bar[points] += np.outer(mass[points], pull)
                mass_bar[points] += np.einsum("pi,i->p", arms, pull)

    def _attach(self, scene: Scene, name: str) -> Marker:
        body = self.bodies[scene.markers[name].body]
        at = np.array(scene.markers[name].at)
        near, weights = body.nearest(at)
        offsets = at - body.positions[near]
        low, high, distance = (
            body.positions.min(axis=0),
            body.positions.max(axis=0),
            np.linalg.norm(weights @ offsets),
        )
        if distance > max(4 * body.spacing, np.max(high - low) / 2):
            cause = f"is {distance:.3g} m from '{body.name}' ({describe_bounds(low, high)})"
            raise scene.source.error(("markers", name, "at"), cause, "Put it in or near the body.")
        return Marker(near + body.points.start, weights, offsets)


def _center(x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    # Not `@`: BLAS would wake its own threads, which then spin on the cores that the engine needs.
    return np.einsum("p,pi->i", mass, x) / mass.sum()
