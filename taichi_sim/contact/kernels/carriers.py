"""The poses of colliders and rigid bodies as nodes of an implicit step.

A carrier is whatever obstacles move with. Its first node is its pivot, and its second the Cayley
vector of its rotation since the step began, times its `lever`. A collider's nodes are prescribed,
so the load on it is minus the potential's gradient there.
"""

from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.obstacles.layout import obstacle_record
from taichi_sim.formulas.rotations import torque_of, turn_of, turned, turned_axes
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector
from taichi_sim.kernels.energies import Batches
from taichi_sim.kernels.rules import MATRIX, VECTOR, WRENCH, RuleBatch, rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.model.channels import MOVER_CHANNELS, SHIFT, TURN
from taichi_sim.model.inputs import Inputs

OBSTACLE = obstacle_record(3)
POSE = (2, 3)


class Pose(NamedTuple):
    """A carrier's pose, within a formula."""

    nodes: Matrix
    rotation: Matrix
    """Its rotation from rest when the step began."""
    lever: Scalar

    @property
    def turn(self) -> Vector:
        return self.nodes[1] * (1 / self.lever)

    def carry(self, arm: Vector) -> Vector:
        """Returns the position of the point that was `arm` from the pivot when the step began."""
        return self.nodes[0] + turned(self.turn, arm)

    def at_rest(self, x: Vector) -> Vector:
        """Returns the arm from the pivot, at rest, of the point that is now at x."""
        return turned(-self.turn, x - self.nodes[0]) @ self.rotation


@rule(
    Record(old=POSE, older=POSE, target=POSE, rotation=MATRIX),
    pivot=VECTOR,
    shifts=(2, 3),
    rotations=(2, 3, 3),
    last=POSE,
)
def _place_collider(it: Any, step: Any) -> dict[str, Any]:
    """Within a scheduled step a collider turns about one axis, and its pivot moves straight."""
    whole = turn_of(it.rotations[1] @ it.rotations[0].T)
    first, second = (
        it.pivot + it.shifts[0] + (it.shifts[1] - it.shifts[0]) * part
        for part in (step.start, step.stop)
    )
    turn = whole * (
        (step.stop - step.start) / (1 + 0.25 * step.start * step.stop * (whole @ whole))
    )
    old = np.array([first, 0 * first])
    return {
        "old": old,
        "older": old - it.last,
        "target": np.array([second, turn]),
        "rotation": turned_axes(whole * step.start, it.rotations[0]),
    }


@rule(Record(last=POSE, load=WRENCH), X=POSE, old=POSE, gradient=POSE)
def _read_collider(it: Any, step: Any) -> dict[str, Any]:
    load = -np.append(it.gradient[0], torque_of(it.X[1], it.gradient[1]))
    return {"last": it.X - it.old, "load": load}


class Carriers:
    """The colliders, then the walls as one, and then the rigid bodies."""

    def __init__(self, at: StepInputs) -> None:
        self._at, system = at, at.model.system
        bodies = system.obstacle_bodies
        keys = list(dict.fromkeys(each.key for each in system.obstacles if not each.is_free))
        self.first_body = len(keys)
        keys += [body.key for body in bodies]
        self.of_obstacle = np.array([keys.index(each.key) for each in system.obstacles], int)
        self.moves = np.array([key in system.obstacles.movers for key in keys], bool)
        self.moves[self.first_body :] = True
        self.levers = np.array([1.0] * self.first_body + [body.bounding_radius for body in bodies])
        """[m], (carriers,)"""
        points = np.array([body.points.start for body in bodies], int)
        axes = np.arange(3) >= (0 if at.model.dimensions == 3 else 2)
        turns = at.nodes(points, axes, lambda inputs: inputs.mass[points] / 2)
        prescribed = at.nodes(np.zeros(2 * self.first_body), False).reshape(-1, 2)
        self.nodes = np.vstack([prescribed, np.column_stack([points, turns])])
        self.rotations = at.reserve(len(keys), 3, 3)
        """The indices of each `Pose.rotation`. A rigid body's kind writes its own."""
        self.shapes = at.constant(self._shapes)
        """The indices of each obstacle's row at rest, measured from its carrier's pivot."""
        self.batches = self._colliders(keys[: self.first_body])

    def arms(self, inputs: Inputs, owners: np.ndarray, local: Any) -> Any:
        """Returns the arms at rest [m] of points that are given in their obstacles' own axes."""
        rows = self._shapes(inputs)
        center, axes = (OBSTACLE.field(rows, name)[owners] for name in ("center", "axes"))
        return center + anp.einsum("pi,pij->pj", local, axes)

    def _pivots(self, inputs: Inputs) -> Any:
        rows = anp.reshape(inputs.obstacles, (-1, OBSTACLE.size))
        return OBSTACLE.field(rows, "pivot")

    def _shapes(self, inputs: Inputs) -> Any:
        placing = OBSTACLE.pack(3, float, center=np.eye(3), pivot=np.eye(3))
        rows = anp.reshape(inputs.obstacles, (-1, OBSTACLE.size))
        return rows - anp.dot(self._pivots(inputs), placing)

    def _colliders(self, keys: list) -> Batches:
        at, system, count = self._at, self._at.model.system, len(keys)
        still = at.constant(lambda _: np.eye(4)[[3, 3, 3, 0, 1, 2]])
        controls = np.tile(still, (count, 2, 1, 1))
        movers, sensors = system.obstacles.movers, system.force_sensors.keys
        for index, key in enumerate(movers):
            first = len(at.now) - MOVER_CHANNELS * (len(movers) - index)
            controls[keys.index(key)] = np.stack([at.during, at.after])[
                :, first : first + MOVER_CHANNELS
            ]
        firsts = np.array([self.of_obstacle.tolist().index(each) for each in range(count)], int)
        last, nodes = at.history(count, *POSE), self.nodes[:count]
        own = {name: getattr(at, name)[nodes] for name in ("X", "old", "older", "target")}
        reads = {
            "pivot": at.constant(lambda inputs: self._pivots(inputs)[firsts] - system.origin),
            "shifts": controls[:, :, SHIFT, :3],
            "rotations": controls[:, :, TURN : TURN + 3, :3],
            "last": last.old,
        }
        placed = own | {"rotation": self.rotations[:count]}
        loads = [at.loads[sensors.index(key)] if key in sensors else at.unused[:6] for key in keys]
        solved = own | {"gradient": at.gradient[nodes]}
        return Batches(
            [RuleBatch(at.runtime, _place_collider, count, reads, placed)],
            after=[
                RuleBatch(
                    at.runtime, _read_collider, count, solved, {"last": last.new, "load": loads}
                )
            ],
        )
