"""The states that a `Simulator` returns. The same code reads NumPy arrays and PyTorch tensors."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from taichi_sim.backend import runtime
from taichi_sim.backend.buffers import Buffer, editable, is_tensor, like, on_host
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.model import Model
from taichi_sim.rollout.driver import Driver
from taichi_sim.rollout.world import BatchState
from taichi_sim.runs.run import require_name, require_reading
from taichi_sim.sensors.forces import KINDS
from taichi_sim.sensors.meshes import COLLIDERS, require_unsteered_colliders
from taichi_sim.sensors.noise import noise_of
from taichi_sim.sensors.probes import first_row


class State:
    """The immutable state of all worlds at one frame. Each array's first axis is the world."""

    _stack: Any = staticmethod(np.stack)

    def __init__(self, driver: Driver, batch_state: BatchState) -> None:
        self._driver, self._batch_state = driver, batch_state
        self._model, self._physics = driver.model, driver.solver.physics
        self._origin = self._physics.origin[: driver.model.dimensions]
        if isinstance(batch_state.rows, Buffer):
            runtime.OUTLIVING.add(batch_state.rows)

    @property
    def time(self) -> float:
        """The simulated time [s]."""
        return self._driver.timeline.time_at(self._batch_state.frames.max())

    @property
    def failures(self) -> dict[int, DivergenceError]:
        """The error of each diverged world, by its index. Such a world keeps its last state."""
        return dict(self._batch_state.failures)

    @property
    def diverged(self) -> np.ndarray:
        """Whether each world has diverged, (worlds,)."""
        return self._batch_state.diverged

    def positions(self, body: str) -> Any:
        """Returns the positions of a body's points [m], (worlds, points, dimensions)."""
        x = self._field("x")[:, self._points(body)]
        return self._shown(x + like(x, self._origin))

    def velocities(self, body: str) -> Any:
        """Returns the velocities of a body's points [m/s], (worlds, points, dimensions)."""
        return self._shown(self._field("v")[:, self._points(body)] + 0)

    def quantity(self, body: str, name: str) -> Any:
        """Returns more of a body's state, as `Run.quantity` does: (worlds, points, ...)."""
        self._points(body)
        rows = slice(*rows_of(self._model, self._physics.quantities, body, name))
        return self._shown(self._field(name)[:, rows] + 0)

    def joint_positions(self, body: str) -> Any:
        """Returns a robot's coordinates [rad or m], (worlds, joints)."""
        return self._of_joints("joint_positions", body)

    def joint_velocities(self, body: str) -> Any:
        return self._of_joints("joint_velocities", body)

    def joint_efforts(self, body: str) -> Any:
        """Returns what the drives gave in the last step [N·m or N], (worlds, joints)."""
        return self._of_joints("joint_efforts", body)

    def marker(self, name: str) -> Any:
        """Returns a marker, a link's origin or a centre of mass [m], (worlds, dimensions)."""
        probes, x = self._model.probes, self._field("x")
        require_name("marker or body", name, probes.names)
        if name in probes.bodies:
            points = self._points(name)
            weights = self._input("mass")[:, points, None]
            found = (weights * x[:, points]).sum(1) / weights.sum(1)
        else:
            own, near, weights = probes.tie(name)
            arms = self._turned(self._input("arms")[:, own], near)
            found = (like(x, weights[:, None]) * (x[:, near.tolist()] + arms)).sum(1)
            found = found + probes.offset(name, self._field, partial(like, x))
        return self._shown(found + like(x, self._origin))

    def force(self, name: str) -> Any:
        """Returns `Run.force`'s force [N], averaged over the last frame: (worlds, dimensions)."""
        return self._shown(self._load("forces", name)[:, : self._model.dimensions] + 0)

    def torque(self, name: str) -> Any:
        """Returns the torque [N·m], averaged like `force`: (worlds, 3), or (worlds,) in 2D."""
        return self._shown(
            self._load("torques", name)[:, slice(3, 6) if self._model.dimensions == 3 else 5] + 0
        )

    def sensor(self, name: str, picture: str | None = None) -> Any:
        """Returns a sensor's latest reading, or a camera's `picture`: (worlds, ...). See `Run`."""
        scene, state = self._model.scene, self._batch_state
        require_reading(scene, name, picture)
        own = state.readings[:, self._model.sensors.columns[name]]
        if picture:
            found = [self._picture(at, name, picture, each) for at, each in enumerate(own)]
            return self._shown(self._stack(found))
        frames = enumerate(np.maximum(state.frames, 0).tolist())
        noise = like(
            own, np.array([noise_of(scene, name, frame, *[at] * (at > 0)) for at, frame in frames])
        )
        return self._shown(own.reshape(noise.shape) + noise)

    def _picture(self, at: int, name: str, kind: str, mount: Any) -> Any:
        model, world = self._model, self._batch_state.worlds[at]
        mesh, rig = model.sensors.mesh, model.sensors.cameras[name]
        require_unsteered_colliders(model.system, rig.key)
        arrays = {
            each: self._field("x" if each == "positions" else each)[at] for each in mesh.series
        }

        def picture(own: Mapping[Any, Any]) -> Any:
            values = {each: own.get((each,), value) for each, value in world.values.items()}
            numbers = model.parameters.numbers_of(values, 1.0)
            poses = mesh.collider_poses(numbers, np.array([self.time]))[0]
            fields = {**own, "positions": own["positions"] + self._origin, COLLIDERS: poses}
            return rig.picture(kind, mesh, fields, own["mount"], numbers)

        return self._through(at, picture, arrays | {"mount": mount})

    def _through(self, world: int, function: Callable, arrays: Mapping[Any, Any]) -> Any:
        """Calls a NumPy function of arrays and of a world's parameters, keyed `(name,)`."""
        return function(arrays)

    def with_positions(self, body: str, positions: Any) -> "State":
        """Returns a copy with the body's points at `positions` [m]. The rest shape is unchanged."""
        return self._with("x", body, positions, self._origin)

    def with_velocities(self, body: str, velocities: Any) -> "State":
        """Returns a copy in which the body's points have these `velocities` [m/s]."""
        return self._with("v", body, velocities, 0 * self._origin)

    def _of_joints(self, name: str, body: str) -> Any:
        joints = self._model.system.joint_columns
        require_name("robot with joints", body, joints)
        return self._shown(self._field(name)[:, joints[body]] + 0)

    def _input(self, name: str) -> Any:
        return like(
            self._batch_state.rows,
            [getattr(each.inputs, name) for each in self._batch_state.worlds],
        )

    def _shown(self, array: Any) -> Any:
        return array.astype(self._driver.solver.runtime.dtype, copy=False)

    def _converted(self, values: Any) -> Any:
        return like(self._batch_state.rows, values)

    def _points(self, body: str) -> slice:
        require_name("body", body, self._model.probes.bodies)
        return self._model.probes.bodies[body].points

    def _load(self, series: str, name: str) -> Any:
        require_name(
            KINDS[series], name, names := self._model.system.force_sensors.names_of(series)
        )
        return self._batch_state.loads[:, names.index(name)]

    def _field(self, name: str) -> Any:
        rows = self._batch_state.rows
        return (
            self._physics.fields[name].of(rows)
            if is_tensor(rows)
            else self._batch_state.on_host[name]
        )

    def _turned(self, arms: Any, points: np.ndarray) -> Any:
        """Transforms a marker's offsets as the material has, as `Probes.positions` does."""
        subsystem = self._model.system.subsystem_of[self._model.body_of(points[0]).name]
        if not subsystem.matrix_field:
            return arms
        size, own = (
            self._model.dimensions,
            (points - first_row(subsystem, self._model.system.subsystems)).tolist(),
        )
        matrices = self._field(subsystem.matrix_field)[:, own][..., :size, :size]
        return (matrices @ arms[..., None])[..., 0]

    def _with(self, name: str, body: str, values: Any, origin: np.ndarray) -> "State":
        rows, points, field = (
            editable(self._batch_state.rows),
            self._points(body),
            self._physics.fields[name],
        )
        require_fitting(body, values, tuple(self._field(name)[:, points].shape))
        field.of(rows)[:, points] = self._converted(values) - like(rows, origin)
        self._physics.follow(rows, name, field.of(rows) - self._field(name))
        changed = copy(self)
        changed._batch_state = replace(self._batch_state, rows=rows)
        return changed


class States(Sequence[State]):
    """The state at each frame. Each array's first axis is the world, and its second the frame."""

    def __init__(self, states: list[State], stack: Callable[[list, int], Any]) -> None:
        self._states, self._stack = states, stack

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, frame: Any) -> Any:
        return self._states[frame]

    @property
    def times(self) -> np.ndarray:
        """The time of each frame [s], (frames,)."""
        return np.array([each.time for each in self._states])

    def positions(self, body: str) -> Any:
        return self._stack([each.positions(body) for each in self._states], 1)

    def velocities(self, body: str) -> Any:
        return self._stack([each.velocities(body) for each in self._states], 1)

    def quantity(self, body: str, name: str) -> Any:
        return self._stack([each.quantity(body, name) for each in self._states], 1)

    def joint_positions(self, body: str) -> Any:
        return self._stack([each.joint_positions(body) for each in self._states], 1)

    def joint_velocities(self, body: str) -> Any:
        return self._stack([each.joint_velocities(body) for each in self._states], 1)

    def joint_efforts(self, body: str) -> Any:
        return self._stack([each.joint_efforts(body) for each in self._states], 1)

    def marker(self, name: str) -> Any:
        return self._stack([each.marker(name) for each in self._states], 1)

    def force(self, name: str) -> Any:
        return self._stack([each.force(name) for each in self._states], 1)

    def torque(self, name: str) -> Any:
        return self._stack([each.torque(name) for each in self._states], 1)

    def sensor(self, name: str, picture: str | None = None) -> Any:
        return self._stack([each.sensor(name, picture) for each in self._states], 1)


def as_numbers(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(on_host(value), dtype=float)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"must be an array of numbers, but is {value!r}", key=key) from None
    if not np.isfinite(array).all():
        raise InputError("holds numbers that are not finite", key=key)
    return array


def require_fitting(key: str, value: Any, shape: tuple[int, ...]) -> None:
    """Raises InputError unless `value` has `shape`, or `shape` without some leading axes."""
    given = tuple(value.shape) if is_tensor(value) else as_numbers(key, value).shape
    if given != shape[max(len(shape) - len(given), 0) :]:
        raise InputError(f"has shape {given}, not {shape} or {shape[1:]}", key=key)


def rows_of(model: Model, quantities: Sequence[str], body: str, name: str) -> tuple[int, int]:
    """Returns where a body's rows of a quantity start and stop."""
    subsystem, points = model.system.subsystem_of[body], model.probes.bodies[body].points
    own = model.scene.bodies[body].quantities
    require_name("quantity", name, [each for each in own if each in quantities])
    kin = model.bodies if subsystem.spec.is_obstacle else subsystem.bodies
    earlier = (each for each in kin if each.points.start < points.start)
    start = sum(len(each.sizes) for each in earlier if name in each.rest.spec.quantities)
    return start, start + points.stop - points.start
