"""Named points that follow the material: markers, and each body's centre of mass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd import deriv, make_vjp
from scipy.sparse import csr_array

from taichi_sim.bodies.base import describe_bounds
from taichi_sim.bodies.subsystem import Subsystem
from taichi_sim.geometry.solids import in_space
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

Fields = Callable[[str], np.ndarray]
"""Gives a field of a state, or the inputs `mass` and `arms`, by name; or else their gradients."""
_MOTION = ("x", "v", "directors", "director_rates")


class Mark(NamedTuple):
    """A point of a body's material."""

    name: str
    key: Key
    body: str
    at: np.ndarray
    """Its place in the layout [m]."""


class _Carrier(NamedTuple):
    """The arms that one subsystem's points carry along with their material."""

    subsystem: Any
    arms: np.ndarray
    points: np.ndarray
    """The point of each of those arms, as a row of the subsystem's `matrix_field`."""


class Probes:
    """A marker is Σ weight (x + F arm) over the nearest points: exact for an affine motion."""

    def __init__(
        self,
        scene: Scene,
        subsystems: Sequence[Subsystem],
        marks: Sequence[Mark],
        first_arm: int = 0,
    ) -> None:
        self.bodies = {body.name: body for each in subsystems for body in each.bodies}
        self.markers, self._size = [each.name for each in marks], scene.dimensions
        links = {
            each.name: each
            for body in self.bodies.values()
            for each in body.rigid_parts
            if each is not body
        }
        self.names = [*self.markers, *links, *self.bodies]
        """A link stands for the origin of its frame."""
        self.carriers = self.bodies | links
        carriers = [self.carriers[each.body] for each in marks]
        places: list[Any] = [each.at for each in marks]
        ties = [self._attach(scene, *each) for each in zip(marks, carriers, strict=True)]
        ties += [(np.array([link.points.start]), np.ones(1)) for link in links.values()]
        owners = np.repeat(np.arange(len(ties)), [len(near) for near, _ in ties])
        self._points = np.concatenate([owners[:0], *(near for near, _ in ties)])
        weights = np.concatenate([[], *(weights for _, weights in ties)])
        self._mix = csr_array((weights, (owners, np.arange(len(owners)))), (len(ties), len(owners)))
        at = np.reshape([*places, *np.zeros((len(links), 3))], (-1, self._size))[owners]
        self._riders = {
            int(self._mix.indptr[index]): (arm, body.layout_rotation)
            for index, (body, place) in enumerate(
                zip([*carriers, *links.values()], places + [None] * len(links), strict=True)
            )
            if (arm := body.arm_to(place))
        }
        """The arms that lie in a link's frame, with its rotation in the layout, by their row."""
        near = np.vstack([body.positions for body in self.bodies.values()])[self._points]
        self._turning = {
            index: offset
            for index, marker in enumerate(marks)
            for each in subsystems
            for body in each.bodies
            if body.name == marker.body and (offset := each.turning_offset(body, marker.at))
        }
        """The offsets that are no `arms`, by the marker's index. See `Subsystem.turning_offset`."""
        has_arm = ~np.isin(owners, list(self._turning))
        self._arms = (at - near) * has_arm[:, None]
        self._arms[list(self._riders)] = 0
        self.arm_rows = slice(first_arm, first_arm + len(self._arms))
        """Where its `arms` are among the input's."""
        self._has_directors = any(each.reads_directors for each in self._turning.values())
        self._carriers = [
            _Carrier(each, np.flatnonzero(own), self._points[own] - first_row(each, subsystems))
            for each in subsystems
            if each.matrix_field and (own := self._within(each.points)).any()
        ]
        self._followers = [
            (own[:, None], body.rest.follower(at), body.rest.follower(near))
            for body in self.bodies.values()
            if body.rest.differs and (own := self._within(body.points) & has_arm).any()
        ]

    def arms(self, numbers: Numbers) -> Any:
        """Returns the rest offset [m] to each marker from each point that it follows."""
        changes = (
            anp.where(own, at(numbers) - near(numbers), 0.0) for own, at, near in self._followers
        )
        found = sum(changes, self._arms)
        if self._riders:
            rows = np.eye(len(self._arms))[:, list(self._riders)]
            found = found + anp.dot(
                rows, anp.stack([arm(numbers) for arm, _ in self._riders.values()])
            )
        return found

    def tie(self, marker: str) -> tuple[slice, np.ndarray, np.ndarray]:
        """Returns a marker's slice of the `arms`, the points that it follows, and their weights."""
        index = self.names.index(marker)
        own = slice(*self._mix.indptr[index : index + 2])
        return own, self._points[own], self._mix.data[own]

    def offset(self, marker: str, state: Fields, as_array: Callable) -> Any:
        """Returns what a marker adds to its `tie` [m], for fields of any kind of array."""
        own = self._turning.get(self.names.index(marker))
        return (
            own(state("x"), state("directors") if self._has_directors else None, as_array)
            if own
            else 0.0
        )

    def at_rest(self, numbers: Numbers) -> np.ndarray:
        """Returns the probes' positions in the layout [m], with the bodies' centroids."""
        bodies = self.bodies.values()
        x, sizes = (
            np.concatenate([getattr(body, name) for body in bodies])
            for name in ("positions", "sizes")
        )
        arms = self.arms(numbers).copy()
        for row, (_, rotation) in self._riders.items():
            arms[row] = rotation @ arms[row]
        found = self._mixed(x, sizes, arms)
        for index, offset in self._turning.items():
            found[index] += offset.at_rest
        return found

    def positions(self, state: Fields) -> np.ndarray:
        """Returns the markers' positions and then the centres of mass [m], (probes, dimensions)."""
        if not len(self._arms):  # A job without markers asks for this in each frame of each world.
            return self._centers(state("x"), state("mass"))
        found = self._mixed(state("x"), state("mass"), self._levers(state))
        return self._turned(found, self._offsets, ("x", "directors"), state)

    def velocities(self, state: Fields) -> np.ndarray:
        """Returns the probes' velocities [m/s], (probes, dimensions)."""
        turning = np.zeros_like(self._arms)
        for subsystem, arms, points in self._carriers:
            if subsystem.spin_field:
                levers = in_space(self._levers(state)[arms])
                turning[arms] = np.cross(state(subsystem.spin_field)[points], levers)[
                    :, : self._size
                ]
        found = self._mixed(state("v"), state("mass"), turning)
        return self._turned(found, self._offset_rates, _MOTION, state)

    def positions_vjp(self, seed: np.ndarray, state: Fields, grads: Fields) -> None:
        """Adds the VJP of `positions` to `grads`."""
        self._levers_vjp(self._mixed_vjp(seed, "x", state, grads), state, grads)
        self._turned_vjp(seed, self._offsets, ("x", "directors"), state, grads)

    def velocities_vjp(self, seed: np.ndarray, state: Fields, grads: Fields) -> None:
        turning_grads = in_space(self._mixed_vjp(seed, "v", state, grads))
        for subsystem, arms, points in self._carriers:
            if name := subsystem.spin_field:
                levers, lever_grads = in_space(self._levers(state)[arms]), np.zeros_like(self._arms)
                np.add.at(grads(name), points, np.cross(levers, turning_grads[arms]))
                lever_grads[arms] = np.cross(turning_grads[arms], state(name)[points])[
                    :, : self._size
                ]
                self._levers_vjp(lever_grads, state, grads)
        self._turned_vjp(seed, self._offset_rates, _MOTION, state, grads)

    def _offsets(self, fields: dict[str, Any]) -> Any:
        own = fields["x"], fields.get("directors")
        return anp.stack([offset(*own) for offset in self._turning.values()])

    def _offset_rates(self, fields: dict[str, Any]) -> Any:
        def later(time: Any) -> Any:
            moving = (pair for pair in (_MOTION[:2], _MOTION[2:]) if pair[0] in fields)
            return self._offsets(
                {name: fields[name] + time * fields[rate] for name, rate in moving}
            )

        return deriv(later)(0.0)

    def _fields(self, names: Sequence[str], state: Fields) -> dict[str, np.ndarray]:
        return {
            name: state(name).astype(float) for name in names if name in "xv" or self._has_directors
        }

    def _turned(
        self, found: np.ndarray, part: Callable, names: Sequence[str], state: Fields
    ) -> np.ndarray:
        if self._turning:
            found[list(self._turning)] += part(self._fields(names, state))
        return found

    def _turned_vjp(
        self, seed: np.ndarray, part: Callable, names: Sequence[str], state: Fields, grads: Fields
    ) -> None:
        if (own := seed[list(self._turning)]).any():
            for name, grad in make_vjp(part)(self._fields(names, state))[0](own).items():
                grads(name)[...] += grad

    def _mixed(self, values: np.ndarray, mass: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return np.vstack(
            [self._mix @ (values[self._points] + offsets), self._centers(values, mass)]
        )

    def _centers(self, values: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.array([_center(values[b.points], mass[b.points]) for b in self.bodies.values()])

    def _mixed_vjp(self, seed: np.ndarray, name: str, state: Fields, grads: Fields) -> np.ndarray:
        """Adds to the gradients of the field `name` and of the masses, and returns the offsets'."""
        tied = self._mix.shape[0]
        offset_grads, mass = self._mix.T @ seed[:tied], state("mass")
        np.add.at(grads(name), self._points, offset_grads)
        for body, cotangent in zip(self.bodies.values(), seed[tied:], strict=True):
            if cotangent.any():
                own, pull = body.points, cotangent / mass[body.points].sum()
                values = state(name)[own]
                grads(name)[own] += np.outer(mass[own], pull)
                grads("mass")[own] += np.einsum(
                    "pi,i->p", values - _center(values, mass[own]), pull
                )
        return offset_grads

    def _levers(self, state: Fields) -> np.ndarray:
        """Returns the arms as the material has turned and stretched them [m]."""
        return np.einsum("pij,pj->pi", self._matrices(state), state("arms")[self.arm_rows])

    def _levers_vjp(self, lever_grads: np.ndarray, state: Fields, grads: Fields) -> None:
        matrix_grads = np.einsum("pi,pj->pij", lever_grads, state("arms")[self.arm_rows])
        for subsystem, arms, points in self._carriers:
            own = grads(subsystem.matrix_field)[:, : self._size, : self._size]
            np.add.at(own, points, matrix_grads[arms])
        grads("arms")[self.arm_rows] += np.einsum("pij,pi->pj", self._matrices(state), lever_grads)

    def _matrices(self, state: Fields) -> np.ndarray:
        matrices = np.tile(np.eye(self._size), (len(self._arms), 1, 1))
        for subsystem, arms, points in self._carriers:
            matrices[arms] = state(subsystem.matrix_field)[points, : self._size, : self._size]
        return matrices

    def _within(self, points: slice) -> np.ndarray:
        return (points.start <= self._points) & (self._points < points.stop)

    def _attach(self, scene: Scene, mark: Mark, body: Any) -> tuple[np.ndarray, np.ndarray]:
        at = mark.at
        near, weights = body.nearest(at)
        low, high = body.rest.bounds
        distance = np.linalg.norm(at - weights @ body.positions[near])
        whole = self.bodies[body.name.partition(".")[0]]  # A tool may reach far beyond its link.
        size = np.ptp(whole.rest.bounds, axis=0).max()
        if distance > max(4 * body.spacing, size * (2 if whole.rigid_parts else 0.5)):
            cause = f"is {distance:.3g} m from '{body.name}' ({describe_bounds(low, high)})"
            raise scene.source.error(mark.key, cause, "Put it in or near the body.")
        return near + body.points.start, weights


def first_row(subsystem: Subsystem, subsystems: Sequence[Subsystem]) -> int:
    """Returns the point of the first row of a `matrix_field`, which all obstacles share."""
    shares = [each for each in subsystems if each.spec.is_obstacle and subsystem.spec.is_obstacle]
    return (shares or [subsystem])[0].points.start


def _center(x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    # Not `@`: BLAS would wake its own threads, which then spin on the cores that the solver needs.
    return np.einsum("p,pi->i", mass, x) / mass.sum()
