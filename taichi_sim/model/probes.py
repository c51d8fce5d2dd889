"""Named points that follow the material: markers, and each body's centre of mass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from scipy.sparse import csr_array

from taichi_sim.model.body import Body, describe_bounds
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


class Material(NamedTuple):
    """What the probes follow, or its cotangents. With velocities for x, they give velocities."""

    x: np.ndarray
    mass: np.ndarray
    arms: np.ndarray | None = None
    F: np.ndarray | None = None
    """Cloth and rope have none, so there the arms do not turn."""


class Probes:
    """A marker is Σ weight (x + F arm) over the nearest points: exact for an affine motion."""

    def __init__(self, scene: Scene, bodies: Sequence[Body]) -> None:
        self.bodies, self.markers = {body.name: body for body in bodies}, list(scene.markers)
        self.names = [*self.markers, *self.bodies]
        ties = [self._attach(scene, name) for name in self.markers]
        owners = np.repeat(np.arange(len(ties)), [len(near) for near, _ in ties])
        self._points = np.concatenate([owners[:0], *(near for near, _ in ties)])
        weights = np.concatenate([[], *(weights for _, weights in ties)])
        self._mix = csr_array((weights, (owners, np.arange(len(owners)))), (len(ties), len(owners)))

        at = np.reshape([each.at for each in scene.markers.values()], (-1, scene.dimensions))[
            owners
        ]
        near = np.vstack([body.positions for body in bodies])[self._points]
        self._arms = at - near
        self._followers = [
            (own[:, None], body.rest.follower(at), body.rest.follower(near))
            for body in bodies
            if (
                own := (body.points.start <= self._points) & (self._points < body.points.stop)
            ).any()
            and body.rest.differs
        ]

    def arms(self, numbers: Numbers) -> Any:
        """At rest, from each point that a marker follows to that marker [m]."""
        changes = (
            anp.where(own, at(numbers) - near(numbers), 0.0) for own, at, near in self._followers
        )
        return sum(changes, self._arms)

    def locate(self, material: Material) -> np.ndarray:
        """(probes, dimensions)"""
        x, mass, arms, F = material
        if F is not None and arms is not None:
            arms = np.einsum("pij,pj->pi", F[self._points], arms)
        markers = self._mix @ (x[self._points] + (0.0 if arms is None else arms))
        centers = [_center(x[body.points], mass[body.points]) for body in self.bodies.values()]
        return np.vstack([markers, centers])

    def pull_back(self, cotangents: np.ndarray, material: Material, bars: Material) -> None:
        """Add the adjoint of `locate` to `bars`."""
        x, mass, arms, F = material
        shares = self._mix.T @ cotangents[: len(self.markers)]
        np.add.at(bars.x, self._points, shares)
        if F is not None and arms is not None and bars.F is not None:
            np.add.at(bars.F, self._points, np.einsum("pi,pj->pij", shares, arms))
            shares = np.einsum("pij,pi->pj", F[self._points], shares)
        if bars.arms is not None:
            bars.arms[...] += shares
        for body, cotangent in zip(
            self.bodies.values(), cotangents[len(self.markers) :], strict=True
        ):
            if cotangent.any():
                own, pull = body.points, cotangent / mass[body.points].sum()
                bars.x[own] += np.outer(mass[own], pull)
                bars.mass[own] += np.einsum("pi,i->p", x[own] - _center(x[own], mass[own]), pull)

    def _attach(self, scene: Scene, name: str) -> tuple[np.ndarray, np.ndarray]:
        body, at = self.bodies[scene.markers[name].body], np.array(scene.markers[name].at)
        (near, weights), (low, high) = body.nearest(at), body.rest.bounds
        distance = np.linalg.norm(at - weights @ body.positions[near])
        if distance > max(4 * body.spacing, np.max(high - low) / 2):
            cause = f"is {distance:.3g} m from '{body.name}' ({describe_bounds(low, high)})"
            raise scene.source.error(("markers", name, "at"), cause, "Put it in or near the body.")
        return near + body.points.start, weights


def _center(x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    # Not `@`: BLAS would wake its own threads, which then spin on the cores that the engine needs.
    return np.einsum("p,pi->i", mass, x) / mass.sum()
