"""Bonds and touching surfaces in the form that the kernels read."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Shape
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record
from taichi_sim.constraints.bonds import Bond
from taichi_sim.constraints.kernels import step
from taichi_sim.constraints.kernels.layout import (
    BUCKET_HEAD,
    CouplingLaunch,
    argument_types,
    records,
)
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.state import StateLayout
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.inputs import Arrays, Inputs

POINTS_PER_PARTITION, MAX_PARTITIONS = 1000, 4
FIRST_SLOTS = 32


@dataclass(frozen=True)
class CouplingVariant(Variant):
    bonds: tuple[Bond, ...]
    targets: tuple[int, ...]
    """The kinds of contact target, by point count: 1 for spheres, 2 for segments, 3 for faces."""
    wets: bool
    """Whether a surface may lie in a liquid."""

    @property
    def has_ties(self) -> bool:
        return Bond.TIE in self.bonds

    def own_records(self) -> dict[str, Record]:
        return records(self.dimensions, dict(self.common.fields).get("F", (0, 0)))

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        return argument_types(self, real, backward)

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return step.stages(CouplingLaunch(self, arguments))


class CouplingPhysics(Contributor):
    variant: CouplingVariant

    def __init__(self, layout: StateLayout) -> None:
        system, numbers = layout.model.system, layout.model.parameters.numbers
        self._mesh, self._soft = system.collision_mesh, system.soft_points
        self._pulled = (
            system.points + system.director_count if system.director_count else self._soft
        )
        """How many rows of a state may take a force."""
        elements = self._mesh.elements() if self._mesh.is_needed else {}
        targets = tuple(size for size in elements if size > 1 or self._mesh.sphere_crowd)
        wets = any(each.is_wetted for each in self._mesh.surfaces)
        variant = CouplingVariant(layout.common, system.constraints.kinds, targets, wets)
        super().__init__(layout, variant, system.constraints)
        partitions = min(1 << (self._soft // POINTS_PER_PARTITION).bit_length(), MAX_PARTITIONS)
        self._partitions = 1 if self.variant.gpu else partitions
        self.capacities = {"partitions": self._partitions, "slots": FIRST_SLOTS}
        sets, self._bonds = system.constraints.layout(numbers)
        self._widths = np.array([each.points.shape[1] for each in sets for _ in each.points], int)
        self._obstacles = [each.obstacle for each in sets for _ in each.points]
        first_tendon, first_tie = np.searchsorted(
            self._bonds[:, 0], [Bond.TENDON, Bond.TIE]
        ).tolist()
        self.structure = {
            "coupling_partitions": self._partitions,
            "pulled_rows": self._pulled,
            "anchor_count": len(self._widths),
            "first_tendon": first_tendon,
            "first_tie": first_tie,
            "bond_count": len(self._bonds),
        } | (self._search(elements) if targets else {})

    def tables(self) -> dict[str, DeviceTable]:
        bonds = {
            "anchors": DeviceTable(len(self._widths), "anchor_grads", self._partitions + 1),
            "shares": DeviceTable(int(self._widths.sum()), "share_grads"),
            "bonds": DeviceTable(len(self._bonds), "bond_grads"),
        }
        surfaces = {"surfaces": DeviceTable(self._pulled, "point_grads", self._partitions)}
        return (bonds if self.variant.bonds else {}) | (surfaces if self.variant.targets else {})

    def adjoints(self) -> dict[str, Shape]:
        return super().adjoints() | self.shapes_of(point_grads=self._partitions * self._pulled)

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        own, size = inputs[self.subsystem], self.variant.dimensions
        found = (
            {"surfaces": {"numbers": self._by_row(inputs.surfaces)}} if self.variant.targets else {}
        )
        if self.variant.bonds:
            found["anchors"] = {"local": own["anchor_offsets"][:, :size]}
            found["shares"] = {"weight": own["anchor_weights"]}
            found["bonds"] = {
                "stiffness": own["bond_stiffness"],
                "lookahead": own["tie_lookahead"],
                "rest": own["bond_rest"][:, :size],
            }
        return found

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        mesh, stops = self._mesh, np.cumsum(self._widths)
        found: dict[str, Arrays] = {
            "anchors": {"start": stops - self._widths, "stop": stops, "obstacle": self._obstacles},
            "shares": {"point": inputs[self.subsystem].get("anchor_points")},
            "bonds": {"channel": self._bonds[:, 1], "members": self._bonds[:, 2:]},
        }
        if self.variant.targets:
            wetting = {each: each.wetting(inputs) for each in mesh.surfaces}
            found["surfaces"] = {
                "inset": mesh.per_point(lambda each: wetting[each][0]),
                "is_liquid": mesh.per_point(lambda each: wetting[each][1]),
                "gives": mesh.gives_friction(self.model.parameters.numbers),
                "group": mesh.groups,
            }
            found["surfaces"] = {name: self._by_row(own) for name, own in found["surfaces"].items()}
        return found

    def scratch(self) -> dict[str, Shape]:
        shapes = self.shapes_of(
            pull_sums=self._partitions * self._pulled,
            anchor_sums=self._partitions * len(self._widths),
        )
        width = BUCKET_HEAD + self.layout.capacities["slots"]
        return shapes | {
            "cells": Shape(self.structure.get("cell_count", 0) * width, self.runtime.dtype)
        }

    def _by_row(self, values: Any) -> Any:
        """Pads the soft points' values with zeros for the other rows."""
        if not anp.ndim(values):
            return values
        return anp.concatenate(
            [values, np.zeros((self._pulled - self._soft, *anp.shape(values)[1:]))]
        )

    def _search(self, lists: dict[int, np.ndarray]) -> dict[str, Any]:
        mesh, domain, touchers = self._mesh, self.model.scene.domain, lists[1]
        points = np.vstack(
            [each[:, np.minimum([0, 1, 2], size - 1)] for size, each in lists.items()]
        )
        sizes = np.repeat(list(lists), [len(each) for each in lists.values()])
        cell = max([1.5 * mesh.range, *(each.body.spacing / 2 for each in mesh.thin)])
        extent = np.ptp(
            [domain.min, domain.max] if domain else self.model.system.start.positions, axis=0
        )
        wrap = np.minimum(
            2 ** np.ceil(np.log2(extent / cell + 2)),
            2 ** np.ceil(np.log2(len(points) + 1) / len(extent)),
        )
        wrap = np.append(wrap, 1)[: self.variant.dimensions].astype(int)
        return self.buffer_of("targets", len(points), np.int32, points=points, size=sizes) | {
            "toucher_count": len(touchers),
            "first_target": 0 if 1 in self.variant.targets else len(touchers),
            "target_count": len(points),
            "cell_count": int(wrap.prod()),
            "wrap": wrap.tolist(),
            "inverse_touch_cell": 1 / cell,
            "touch_range": mesh.range,
            "touch_radius": max(each.largest_radius for each in mesh.spheres),
        }
