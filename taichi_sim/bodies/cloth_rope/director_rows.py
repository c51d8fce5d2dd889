"""The directors of all cloths and ropes, which are rows of a state after the model's points."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.cloth_rope.rods import Rod
from taichi_sim.model.assembly import Assembly
from taichi_sim.model.inputs import Arrays
from taichi_sim.scene.numbers import Numbers

RECORDED = ("directors", "director_rates")
"""The fields of a frame that hold the ropes' directors [m] and their rates [m/s]."""
NORMALS = ("normals", "normal_rates")
"""The fields that hold the shells' directors and their rates, from which strains are drawn."""


class DirectorRows:
    """Those of the ropes come first, then those of the shells, and those of the clamps last."""

    def __init__(self, bodies: list[ThinBody]) -> None:
        self._bodies = own = [body for body in bodies if body.directors]
        ranks = [
            np.repeat([body.is_cloth, 2], [len(body.sizes), len(body.directors.grips)])
            for body in own
            if body.directors
        ]
        rank = np.concatenate([np.zeros(0, int), *ranks])
        self._order = np.argsort(rank, kind="stable")
        stops = np.cumsum(np.bincount(rank, minlength=3)).tolist()
        self.ropes, self.cloths = range(stops[0]), range(stops[0], stops[1])
        self.first_grip, self.count = stops[1], stops[2]
        places = np.split(np.argsort(self._order), np.cumsum([len(each) for each in ranks]))
        self.of = {body.name: np.zeros(0, int) for body in bodies}
        """The index among these of each of a body's directors, by its name."""
        self.of |= {body.name: each for body, each in zip(own, places, strict=False)}
        self.owners = self._joined(
            [body.directors.carriers[:, 0] + body.points.start for body in own if body.directors]
        )
        """A point beside each director."""

    def of_rope(self, body: ThinBody) -> tuple[Any, int]:
        """Returns a rope's unit directors in the layout, or None, and the index of the first."""
        if not isinstance(body.directors, Rod):
            return None, 0
        return body.directors.untwisted(body.positions), int(self.of[body.name][0])

    def inputs(self, formed: list[ThinBody], numbers: Numbers, system: Assembly) -> Arrays:
        if not self.count:
            return {}
        starts, masses = [], []
        for body in formed:
            if own := body.directors:
                material, stored = body.material(numbers), self._stored(body, system.start.stored)
                start = own.at_start(body.positions, system.positions(body), material, stored)
                starts.append(anp.swapaxes(start, 0, 1))
                masses.append(own.masses(body.positions, body.sizes, material))
        both = self._joined(starts)
        return {
            "director_x": both[:, 0],  # [m], (directors, 3)
            "director_v": both[:, 1],  # [m/s], (directors, 3)
            "director_mass": self._joined(masses),  # [kg], (directors,)
        }

    def _stored(self, body: ThinBody, frame: Arrays) -> Arrays:
        """Returns a body's directors in an earlier run's frame, if that had the same ones."""
        names, own = (NORMALS, self.cloths) if body.is_cloth else (RECORDED, self.ropes)
        if len(frame.get(names[0], ())) != len(own):
            return {}
        rows = self.of[body.name][: len(body.sizes)] - own.start
        return {name: frame[field][rows] for name, field in zip(RECORDED, names, strict=True)}

    def held(self, vertices: np.ndarray) -> np.ndarray:
        """Returns a mask of the directors that a pin holds, from that of the model's points."""
        own = [
            body.directors.held(vertices[body.points]) for body in self._bodies if body.directors
        ]
        return self._joined(own)

    def _joined(self, by_body: list[Any]) -> Any:
        return anp.concatenate(by_body)[self._order] if by_body else np.zeros(0, int)
