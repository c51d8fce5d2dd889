"""The contributors of a scene, assembled on one layout of the state."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import Buffers
from taichi_sim.backend.runtime import Runtime
from taichi_sim.backend.worlds import WorldKernel
from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.constraints.kernels.physics import CouplingPhysics
from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.contact.kernels.obstacles.arrays import ObstaclePhysics
from taichi_sim.contact.obstacles import name_of
from taichi_sim.errors import CrossingError, DivergenceError, InstabilityError, forced_through
from taichi_sim.kernels.contributors import Contributor
from taichi_sim.kernels.state import StateLayout
from taichi_sim.model.inputs import Arrays, Inputs
from taichi_sim.model.model import Model
from taichi_sim.multibody.kernels.physics import MultibodyPhysics
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.explicit.step_kernel import Purpose, step_kernel


def merged(mappings: Iterable[Mapping]) -> dict:
    return {name: value for each in mappings for name, value in each.items()}


class Physics(StateLayout):
    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        system, soft = model.system, model.system.soft_subsystems
        self._stepping: list[Contributor] = [CouplingPhysics(self)] if system.is_coupled else []
        self.of_subsystem: dict[object, Any] = {}
        for each in (
            *reversed(soft),
            *(() if system.multibody else system.subsystems[len(soft) :]),
        ):
            own = self.of_subsystem[each] = BODY_KINDS[each.spec.type].load("contributor")(
                self, each
            )
            self._stepping += [own, *own.helpers()]
        if system.multibody:
            self._stepping.append(joined := MultibodyPhysics(self, system.multibody))
            self.of_subsystem |= dict.fromkeys(system.multibody.subsystems, joined)
        self.contributors = [*self._stepping, ObstaclePhysics(self)]
        self.fields |= merged(each.state_fields for each in self.contributors)
        self.capacities |= merged(each.capacities for each in self.contributors)
        self.capacities["partitions"] = max(
            each.capacities.get("partitions", 1) for each in self.contributors
        )
        self.quantities: list[str] = []
        """The fields that frames keep, and that users may read."""
        for each in system.subsystems:
            own = dict.fromkeys(name for body in each.bodies for name in body.rest.spec.quantities)
            count = each.points.stop - each.points.start
            self.fields |= {
                name: self.field_of(name, each.points.start, count)
                for name in own
                if name in self.state.shapes
            }
            self.quantities += [
                name for name in own if name in self.fields and name not in self.quantities
            ]
        self.recorded = [
            *self.quantities,
            *(name for each in self.contributors for name in each.recorded),
        ]
        names = Counter(
            name for each in self.contributors for name in (*each.structure, *each.tables())
        )
        assert all(count == 1 for count in names.values()), f"taken twice: {names.most_common(1)}"
        self.closing_pins = [pin for each in self.contributors for pin in each.closing_pins]

    @property
    def variants(self) -> tuple:
        return self.common, *(each.variant for each in self._stepping)

    def kernel(self, backward: bool, has_load_grads: bool) -> WorldKernel:
        variants = tuple(each.variant for each in self._stepping if each.takes_part)
        purpose = Purpose(self.runtime.precision, backward, has_load_grads)
        return step_kernel(self.common, variants, purpose)

    def initial_fields(self, inputs: Inputs) -> Arrays:
        """Returns the initial value of each state field that has one, by the field's name."""
        found = {
            "x": inputs.positions - self.origin[: self.model.dimensions],
            "v": inputs.velocities,
        }
        stored = self.model.system.start.stored
        found |= {name: stored[name] for name in self.quantities if name in stored}
        for each in self.contributors:
            own = inputs.parts.get(each.subsystem, {})
            found |= {name: own[name] for name in each.state_fields if name in own}
        return found

    def initial_state(self, inputs: Inputs) -> np.ndarray:
        state = self.state.pack(self.rows, self.runtime.dtype)
        for name, values in self.initial_fields(inputs).items():
            self.fields[name].of(state)[...] = values
        return state

    def close(
        self,
        pins: list[PinConstraint],
        numbers: Numbers,
        time: float,
        state: np.ndarray,
        before: Buffers,
    ) -> Buffers:
        """Returns the constants that change when these pins close. See `Contributor.close`."""
        keys = {pin.key for pin in pins}
        return merged(
            each.close(own, numbers, time, state, before)
            for each in self.contributors
            if (own := [pin for pin in each.closing_pins if pin.key in keys])
        )

    def follow(self, states: Any, name: str, change: Any) -> None:
        """Makes the rest of `states` follow a `change` that was made to the points' x or v."""
        for each in self.contributors:
            each.follow(states, name, change)

    def crossing(
        self, report: int, time: float, constants: Buffers, controls: np.ndarray
    ) -> DivergenceError:
        """Returns the error for a `Launch.report_crossing`, in a step with these controls."""
        system = self.model.system
        point, column = divmod(report - 1, system.force_sensors.columns)
        body, other = (
            self.model.body_of(point),
            (*system.soft_bodies, *system.obstacles)[column].key,
        )
        name = "itself" if other == body.key else name_of(other)
        pin = self.of_subsystem[system.subsystem_of[body.name]].pin_on(point, constants, controls)
        if pin and other[0] != "bodies":  # Neither side can give way.
            return forced_through(body.name, time, f"the pin '{pin}'", name)
        return CrossingError(body.name, time, name)

    def failure(self, point: int, fault_kind: int, time: float) -> DivergenceError:
        body = self.model.body_of(point)
        owner = self.of_subsystem[self.model.system.subsystem_of[body.name]]
        error = InstabilityError if fault_kind in owner.unstable_faults else DivergenceError
        named = body.rigid_parts[point - body.points.start] if body.rigid_parts else body
        return error(named.name, time, owner.cause(fault_kind))
