"""An obstacle as a SIMD packet of points meets it: its surface, its reaction, and the adjoints.

`chosen` is the condition of the lanes that count. The results in other lanes mean nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, named
from taichi_sim.backend.law import as_formula, law
from taichi_sim.backend.packets import ScalarPacket, both, masked
from taichi_sim.contact.kernels.obstacles import laws, surfaces
from taichi_sim.formulas.symbolic import Scalar, Vector, select
from taichi_sim.kernels.launch import NONE


class PacketObstacle:
    def __init__(self, launch: Any, packet: ScalarPacket, partition: Any, index: Any) -> None:
        self._launch, self._packet, self._partition, self._index = launch, packet, partition, index
        self.numbers = as_formula(launch.obstacle(index))
        self.is_curved = named(ti.select(surfaces.is_flat(launch, index), 0, 1))

    def distance(self, x: Vector, chosen: Scalar) -> Scalar:
        """Returns the signed distance [m]."""

        def curved() -> Any:
            if self._launch.setting.sampled:
                return self._each(lambda *given: (_distance(*given),), chosen, x)
            return [laws.exact_distance(x, self.numbers)]

        return self._packet.when(self.is_curved, curved, self.flat_surface(x)[0])[0]

    def flat_surface(self, x: Vector) -> tuple[Scalar, Vector]:
        return laws.flat_surface(x, self.numbers)

    def surface(self, x: Vector, chosen: Scalar) -> tuple:
        """Returns the signed distance [m] and the normal."""

        def curved() -> Any:
            if self._launch.setting.sampled:
                return self._each(_surface, chosen, x)
            return laws.exact_surface(x, self.numbers)

        return self._packet.when(self.is_curved, curved, *self.flat_surface(x))

    def surface_adjoint(self, x: Vector, chosen: Scalar, *grads: Any) -> Vector:
        """Returns the gradient of x, and accumulates that of the obstacle."""

        def through(surface: law) -> list:
            x_grad, own_grad = surface.vjp((x, self.numbers), *grads)
            self.add_grad(masked(both(chosen, self._packet.counts > 0.5), own_grad))
            return [x_grad]

        def curved() -> Any:
            if not self._launch.setting.sampled:
                return through(laws.exact_surface)
            return self._each(
                lambda *given: (_surface_adjoint(self._partition, *given),), chosen, x, *grads
            )

        self._packet.emit([*x, grads[0], *grads[1]])
        found = self._packet.when(self.is_curved, curved, np.zeros(len(x)))
        return self._packet.when(1 - self.is_curved, lambda: through(laws.flat_surface), *found)[0]

    def add_grad(self, grad: Vector) -> None:
        """Adds all lanes' gradients of the obstacle's `numbers`."""
        self._launch.add_obstacle_grad(self._partition, self._index, self._packet.totals(grad))

    def add_reaction(self, x: Vector, force: Vector) -> None:
        """Adds to its force sensor the reactions to its `force` [N] on the material at `x`."""
        launch, force_sensor = self._launch, self._force_sensor()

        def add() -> None:
            totals = map(self._packet.totals, _reaction(x, force, self.numbers))
            first = launch.shared_partition(self._partition) * launch.force_sensor_count
            sums = dict(zip(("force", "torque"), map(assemble, totals), strict=True))
            launch.summed("reactions", first + force_sensor).add(**sums)

        self._packet.when(force_sensor != NONE, add)

    def reaction_adjoint(self, step: Any, x: Vector, force: Vector) -> tuple:
        """Returns the gradients of x and the force, and accumulates that of the obstacle."""
        launch, force_sensor = self._launch, self._force_sensor()

        def pull() -> list:
            load = launch.row("load_grads", step * launch.force_sensor_count + force_sensor)
            *grads, own_grad = _reaction.vjp((x, force, self.numbers), load.force, load.torque)
            self.add_grad(masked(self._packet.counts > 0.5, own_grad))
            return grads

        return self._packet.when(force_sensor != NONE, pull, *np.zeros((2, len(x))))

    def _force_sensor(self) -> Any:
        return self._launch.row("roles", self._index).force_sensor

    def _each(self, function: Callable, chosen: Scalar, *inputs: Any) -> tuple:
        """A distance field is looked up lane by lane."""
        return self._packet.each(
            lambda _, *given: function(self._launch, self._index, *given),
            select(chosen, 1.0, 0.0),
            *inputs,
        )


@law
def _reaction(x: Vector, force: Vector, obstacle: Vector) -> tuple[Vector, Vector]:
    return laws.wrench_of.formula(laws.arm_to.formula(x, obstacle), -force)


@ti.func
def _distance(launch: Ref, index: Index, is_chosen: Ref, x: Ref):
    distance = 0.0
    if is_chosen > 0:
        distance = surfaces.distance_to(launch, index, x)
    return distance


@ti.func
def _surface(launch: Ref, index: Index, is_chosen: Ref, x: Ref):
    distance, normal = 0.0, ti.Vector.zero(float, launch.dimensions)
    if is_chosen > 0:
        distance, normal = surfaces.surface(launch, index, x)
    return distance, normal


@ti.func
def _surface_adjoint(
    partition: Index,
    launch: Ref,
    index: Index,
    is_chosen: Ref,
    x: Ref,
    distance_grad: Ref,
    normal_grad: Ref,
):
    x_grad = ti.Vector.zero(float, launch.dimensions)
    if is_chosen > 0:
        x_grad = surfaces.surface_adjoint(launch, partition, index, x, distance_grad, normal_grad)
    return x_grad
