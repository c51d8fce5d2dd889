"""The views of cloth and rope: a sheet or a tube, and their strain and tension."""

from copy import copy
from types import SimpleNamespace
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.cloth_rope import membranes
from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.cloth_rope.shells import signed_areas
from taichi_sim.bodies.rest import layout_of
from taichi_sim.bodies.view import MAX_FACES, BodyFrame, BodyView, Surface
from taichi_sim.geometry.frames import unit
from taichi_sim.geometry.nets import texture_of
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import (
    TUBE_SIDES,
    distinct,
    tube_faces,
    tube_owners,
    tube_vertices,
    vertex_normals,
)
from taichi_sim.scene.numbers import Numbers

CHECKS = 9
"""The number of chequers across a cloth. A rope has four times as many rings."""


def _at_vertices(members: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the mean of the values of the elements around each vertex."""
    sums = np.bincount(members.ravel(), np.repeat(values, members.shape[1]))
    return sums / np.bincount(members.ravel())


class _ThinView(BodyView[ThinBody]):
    is_solid = False

    @property
    def width(self) -> float:
        return 2 * float(self.body.radius(self.numbers))

    def strain(self, frame: BodyFrame) -> np.ndarray:
        """Returns the mean absolute strain of the springs at each vertex, without a grid's
        diagonals, which only shear."""
        strains = self.body.strains(frame.own("positions")[None], self.numbers)[0]
        return _at_vertices(self.body.elements[0].members, np.abs(strains))

    def stiffness(self) -> np.ndarray:
        return sum(self.body.material(self.numbers)["stretch"]) * np.full(len(self.body.sizes), 0.5)


class ClothView(_ThinView):
    stress_unit = "N/m"

    def uvs(self) -> np.ndarray | None:
        """A pattern's are in metres, with u along the warp, and never mirror a print."""
        if not self.body.panels:
            return texture_of(layout_of(self.body.spec), self.body.net)
        flat = self.body.formed(self.numbers).flat
        return flat * np.sign(signed_areas(flat))[:, None, None] ** [0, 1]

    def strain(self, frame: BodyFrame) -> np.ndarray:
        if not self.body.directors:
            return super().strain(frame)
        sizes = np.abs(np.sqrt(1 + self._arcs(frame)[0]) - 1)
        return _at_vertices(self.body.faces, sizes.mean(axis=1))

    def stress(self, frame: BodyFrame) -> np.ndarray:
        if not self.body.directors:
            return super().stress(frame)
        return np.maximum(_at_vertices(self.body.faces, membranes.tensions(*self._arcs(frame))), 0)

    def _arcs(self, frame: BodyFrame) -> tuple[np.ndarray, np.ndarray, SimpleNamespace]:
        """Returns the arguments of `membranes.tensions`."""
        body, rows = self.body.formed(self.numbers), self.subsystem.directors
        it = SimpleNamespace(**body.elements[0].fields(self.subsystem.material(body, self.numbers)))
        x = frame.own("positions").astype(float)
        if len(frame.fields.get("normals", ())) == len(rows.cloths):
            directors = frame.fields["normals"][rows.of[body.name] - rows.cloths.start]
        else:  # A folder of format 1 or 2 has none.
            directors = vertex_normals(x, body.faces)
        arcs = membranes.edge_strains(x[body.faces], directors[body.faces].astype(float), it)
        return arcs, body.flat, it

    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        return Sheet(self.body)


class RopeView(_ThinView):
    stress_unit = "N"

    @property
    def edges(self) -> np.ndarray:
        return self.body.net.edges

    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        rows = self.subsystem.directors.of[self.body.name][: len(self.edges)]
        return Tube(self.body, max(self.width / 2, least_radius), rows)


class Sheet(Surface):
    def __init__(self, body: ThinBody) -> None:
        self._body, self.faces = body, body.faces

    def vertices(self, frame: BodyFrame) -> np.ndarray:
        return frame.own("positions")

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values

    def pattern(self) -> Any:
        """Returns texture coordinates only for flat cloth, since chequers are uneven otherwise."""
        body = self._body
        arms = body.positions - body.positions[0]
        a, b, c = body.positions[body.faces[0]]
        shape = body.spec.shape
        if shape.type == "grid":
            a, b, c = body.positions[[0, 1, shape.resolution[1] + 1]]
        axes = np.linalg.qr(np.array([b - a, c - a]).T, "complete")[0]
        local = np.einsum("pi,ij->pj", arms, axes)
        extent = np.ptp(local, axis=0)
        if extent[2] < 0.05 * extent.max():
            return local[:, :2] * (CHECKS + 0.5) / min(extent.max(), 3 * extent[:2].min()) - 0.25
        return 0.0


class Tube(Surface):
    def __init__(self, body: ThinBody, radius: float, directors: np.ndarray) -> None:
        """`directors` are the rows of a rod's segments in a frame's field of that name."""
        self._sizes, self._radius, self._directors, points = (
            body.sizes,
            radius,
            directors,
            len(body.sizes),
        )
        self._body, self._line = body, np.append(0, body.net.edges[:, 1])
        self.series = ("positions", *["directors"] * bool(len(directors)))
        self._rounds = 2 if points < MAX_FACES / 100 else 0
        rings = len(self._refined(np.zeros(points)))
        self.faces, self._owners = tube_faces(rings), tube_owners(rings)

    def following(self, numbers: Numbers) -> Surface:
        own = copy(self)
        own._radius = self._body.radius(numbers)
        return own

    def welded(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first ring and the last are each one point."""
        count = len(self._owners)
        labels = np.clip(np.arange(count), TUBE_SIDES - 1, count - TUBE_SIDES)
        kept, faces = distinct(labels[:, None], self.faces)
        return kept, faces, 0 * kept

    def vertices(self, frame: BodyFrame) -> np.ndarray:
        sides = None
        if len(self._directors) and "directors" in frame.fields:
            own = unit(frame.fields["directors"][self._directors])
            ends = own[[-1, 0]] if len(own) == len(self._sizes) else own[[0, -1]]
            halves = anp.concatenate([ends[:1], own]) + anp.concatenate([own, ends[1:]])
            sides = self._refined(halves[: len(self._sizes)])
        return tube_vertices(in_space(self._refined(frame.own("positions"))), self._radius, sides)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return self._refined(values)[self._owners]

    def pattern(self) -> Any:
        """A rod has two stripes along it, which show its twist. Other ropes have rings."""
        if len(self._directors):
            around = np.abs(np.arange(len(self._owners)) % TUBE_SIDES / TUBE_SIDES - 0.5)
            return np.outer(around, [2, 0])
        along = (np.cumsum(self._sizes) - self._sizes / 2) / self._sizes.sum()
        return self.spread(np.outer(along, [4 * CHECKS, 0]))

    def _refined(self, line: np.ndarray) -> np.ndarray:
        """Smooths a polyline by Chaikin's corner cutting, which never overshoots."""
        line = line[self._line]
        for _ in range(self._rounds):
            cuts = anp.stack([3 * line[:-1] + line[1:], line[:-1] + 3 * line[1:]], axis=1) / 4
            line = anp.concatenate([line[:1], anp.reshape(cuts, (-1, *line.shape[1:])), line[-1:]])
        return line
