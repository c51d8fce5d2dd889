"""What is read from one world's state, and the VJP of that."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from taichi_sim.rollout.world import BatchState, HostFields, World
from taichi_sim.scene.frames import empty_quantities
from taichi_sim.sensors.probes import Fields


class StateView:
    def __init__(self, world: World, states: HostFields, at: int) -> None:
        self.world, self._states, self._at, self._model = world, states, at, world.model
        self._origin = world.solver.physics.origin[: world.model.dimensions]

    def __getitem__(self, name: str) -> np.ndarray:
        """Returns a field of the state, or the input `mass` or `arms`."""
        return (
            getattr(self.world.inputs, name)
            if name in ("mass", "arms")
            else self._states[name][self._at]
        )

    @property
    def positions(self) -> np.ndarray:
        """[m], (points, dimensions)"""
        return self["x"] + self._origin

    @property
    def velocities(self) -> np.ndarray:
        """[m/s], (points, dimensions)"""
        return self["v"]

    @cached_property
    def probes(self) -> np.ndarray:
        """[m], (probes, dimensions)"""
        return self._model.probes.positions(self.__getitem__) + self._origin

    @property
    def probe_velocities(self) -> np.ndarray:
        """[m/s], (probes, dimensions)"""
        return self._model.probes.velocities(self.__getitem__)

    @property
    def sensor_points(self) -> np.ndarray:
        """The points that the sensors follow [m], as `probes` has the markers."""
        return self._model.system.sensor_probes.positions(self.__getitem__) + self._origin

    @property
    def sensor_velocities(self) -> np.ndarray:
        return self._model.system.sensor_probes.velocities(self.__getitem__)

    @property
    def joints(self) -> np.ndarray:
        """The joints' positions and their velocities, (2, joints)."""
        if not self._model.system.joint_names:
            return np.zeros((2, 0))
        return np.stack([self["joint_positions"], self["joint_velocities"]])

    def series(self, name: str) -> np.ndarray:
        """Returns one of the properties or of the bodies' quantities, with a vector in each row."""
        if name in self._states.layout:
            return self[name].reshape(len(self[name]), -1)
        return getattr(self, name)

    def fields(self) -> dict[str, np.ndarray]:
        """Returns copies of what a trajectory keeps of the bodies in each frame."""
        return {
            "positions": self.positions,
            "velocities": self.velocities.copy(),
            "markers": self.probes[: len(self._model.probes.markers)],
            **empty_quantities(self._model.dimensions),
            **{name: self[name].copy() for name in self.world.solver.physics.recorded},
        }

    def vjp(self, seeds: Mapping[str, np.ndarray], grads: Fields) -> None:
        """Adds to `grads` the VJP of `seeds`, the gradients of some `series` by name."""
        probes, others = self._model.probes, self._model.system.sensor_probes
        for name, seed in seeds.items():
            field = {"positions": "x", "velocities": "v"}.get(name, name)
            if field in self._states.layout and seed.any():
                grads(field)[...] += seed.reshape(grads(field).shape)
        for name, vjp in (
            ("probes", probes.positions_vjp),
            ("probe_velocities", probes.velocities_vjp),
            ("sensor_points", others.positions_vjp),
            ("sensor_velocities", others.velocities_vjp),
        ):
            if name in seeds and seeds[name].any():
                vjp(seeds[name], self.__getitem__, grads)


class Frame(StateView):
    """One world at a frame, with what its sensors measured on the way there."""

    def __init__(
        self,
        state: BatchState,
        at: int,
        reports: Sequence[tuple[dict, dict]] = (),
        time: float | None = None,
    ) -> None:
        """Its `time` [s] is by default that of the scene's schedule."""
        super().__init__(state.worlds[at], state.on_host, at)
        self.index = max(int(state.frames[at]), 0)
        self.forces = state.loads[at, :, : self._model.dimensions]
        self.torques = state.loads[at, : len(self._model.system.force_sensors.names), 3:]
        """The mean force [N] and 3D torque [N·m] on each sensor, over the frame that ends here."""
        self.actions = state.actions[at, :, None]
        """The actions that led to this frame."""
        self.readings = state.readings[at, :, None]
        self._reports, self._time = reports, time

    def peak(self, name: str) -> float:
        """Returns the largest value that the frame's steps have reported under `name`."""
        return max(
            (float(own[name][self._at]) for own, _ in self._reports if name in own), default=0.0
        )

    def total(self, name: str) -> float:
        return sum(float(own[name][self._at]) for _, own in self._reports)

    @property
    def time(self) -> float:
        if self._time is not None:
            return self._time
        return float(self._model.schedule.frame_times[self.index])

    def fields(self) -> dict[str, np.ndarray]:
        """Adds the force [N] of each pair that may touch, which a picture may show."""
        both_ways = self.forces[len(self.torques) :]
        return super().fields() | {"contacts": np.split(both_ways, 2)[0].copy()}

    def stored(self) -> dict[str, np.ndarray]:
        """Returns all that a trajectory keeps of this frame."""
        model, fields, pressures = self._model, self.fields(), []
        chambers = model.system.chambers
        for index, key in enumerate((*each.key, "pressure") for each in chambers):
            if not model.system.signals.has(key):  # Its volume is given.
                pressures.append(self["chamber_pressures"][index])
            elif key in model.action_space.columns:
                pressures += [*self.actions[model.action_space.columns[key], 0]]
            else:
                pressures += [
                    *np.ravel(
                        model.system.signals.sample(key, self.world.numbers, np.array([self.time]))
                    )
                ]
        contacts = fields.pop("contacts")
        return {
            "time": np.array(self.time),
            **fields,
            "forces": self.forces[: len(self.torques)],
            "torques": self.torques,
            "contacts": contacts,
            "pressures": np.array(pressures),
            "volumes": np.array([each.volume(fields["positions"]) for each in chambers]),
            **({"actions": self.actions[:, 0]} if len(self.actions) else {}),
            **({"readings": self.readings[:, 0]} if model.scene.sensors else {}),
        }
