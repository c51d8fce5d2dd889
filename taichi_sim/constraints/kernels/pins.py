"""Pins in an implicit step: where they take their nodes, and the load that they bear."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.constraints.pins import PIN_CHANNELS, PIVOT, SPIN, VELOCITY, PinConstraint
from taichi_sim.formulas.rotations import turn_of, turned
from taichi_sim.formulas.symbolic import Scalar, Vector
from taichi_sim.kernels.energies import Batches
from taichi_sim.kernels.potentials import wrench
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, WRENCH, RuleBatch, rule
from taichi_sim.kernels.step_inputs import StepInputs

PIN: dict[str, Any] = {"pivot": VECTOR, "velocity": VECTOR, "spin": MATRIX, "share": ONE}
LOAD = Record(load=WRENCH)


def pivot_at(it: Any, step: Any, part: Scalar) -> Vector:
    return it.pivot + it.velocity * (part * step.whole)


def carried(it: Any, step: Any, x: Vector) -> Vector:
    """Returns where the pin takes a point that is at x when the substep begins."""
    turn = turn_of(np.eye(3) + it.spin * step.whole)
    arm = turned(turn * -step.start, x - pivot_at(it, step, step.start))
    return pivot_at(it, step, step.stop) + turned(turn * step.stop, arm)


@rule(Record(target=VECTOR), **PIN, old=VECTOR, gradient=VECTOR, mass=ONE)
def hold(it: Any, step: Any) -> dict[str, Vector]:
    """A grip with a slightly lower share would let its vertex give way to its load. That adds
    nothing at a share of 1, but it is the derivative by the share."""
    give = (1 - it.share) * step.h * step.whole * step.dynamic / it.mass
    return {"target": carried(it, step, it.old) - it.gradient * give}


@rule(LOAD, **PIN, X=(1, 3), gradient=(1, 3))
def bear(it: Any, step: Any) -> dict[str, Vector]:
    return {"load": wrench(it.X, -it.gradient, pivot_at(it, step, step.stop))}


class PinIndices:
    """Where a subsystem's pins lie in the step inputs."""

    def __init__(self, at: StepInputs, pins: Sequence[PinConstraint], first_channel: int) -> None:
        self._at, self._pins = at, pins
        self._channels = first_channel + PIN_CHANNELS * np.arange(len(pins))

    def shares(self, controls: np.ndarray) -> np.ndarray:
        """Returns how firmly each pin holds in a step with these controls, from 0 to 1."""
        return controls[self._channels + VELOCITY, 3]

    def of(
        self, pins: np.ndarray, nodes: Any = 0
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Returns the indices of each pin's motion, and of the load on it. If its node among
        `nodes` is a director, the pin only turns that, and bears only a torque."""
        at, is_director = self._at, np.broadcast_to(nodes >= self._at.model.points, len(pins))
        own = at.during[self._channels[pins, None] + np.arange(PIN_CHANNELS)]
        own[is_director, PIVOT : VELOCITY + 1, :3] = at.zeros[:3]
        motion = {
            "pivot": own[:, PIVOT, :3],
            "velocity": own[:, VELOCITY, :3],
            "spin": own[:, SPIN : SPIN + 3, :3],
            "share": own[:, VELOCITY, 3],
        }
        keys = self._at.model.system.force_sensors.keys
        sensors = np.array([keys.index(pin.key) for pin in self._pins], int)
        loads = at.loads[sensors[pins]]
        loads[is_director, :3] = at.unused[:3]
        return motion, {"load": loads}

    def prescribing(
        self,
        nodes: np.ndarray,
        pins: np.ndarray,
        masses: np.ndarray,
        axes: Any = True,
        may_give: Any = True,
    ) -> Batches:
        """Returns the rules by which each of `pins` holds its node along `axes`, (nodes, 3). Unless
        it `may_give`, a node follows its pin at any grip."""
        at, (reads, loads) = self._at, self.of(pins, nodes)
        axes = np.broadcast_to(axes, (len(nodes), 3))
        gradient = np.where(axes, at.gradient[nodes], at.zeros[:3])
        giving = np.where(np.reshape(may_give, (-1, 1)), gradient, at.zeros[:3])
        own = {"old": at.old[nodes], "gradient": giving, "mass": masses[nodes]}
        solved = {"X": at.X[nodes, None], "gradient": gradient[:, None]}
        targets = {"target": np.where(axes, at.target[nodes], at.unused[:3])}
        names = [str(pin.key[-1]) for pin in self._pins]
        return Batches(
            [RuleBatch(at.runtime, hold, len(nodes), reads | own, targets)],
            after=[RuleBatch(at.runtime, bear, len(nodes), reads | solved, loads)],
            held={int(3 * nodes[row] + axis): names[pins[row]] for row, axis in np.argwhere(axes)},
        )
