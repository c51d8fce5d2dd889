"""The networks of a scene's `policy` signals, and their adjoint."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.model.actions import ActionSpace
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.numbers import Numbers, width_of
from taichi_sim.scene.policies import GOAL, Clock, Goal, JointReading, Motion, SensorReading
from taichi_sim.sensors.suite import SensorSuite


class _Observations(NamedTuple):
    """Each input is (sensing · sensed - offset) cos(rate t + phase). Only a clock has a rate."""

    sensing: np.ndarray
    offset: np.ndarray
    rates: np.ndarray
    phases: np.ndarray

    def waves(self, time: float) -> np.ndarray:
        return np.cos(self.rates * time + self.phases)


class Network:
    """One policy's MLP. `sensed` holds all probes' positions, their velocities, the goal, and
    then the joints' positions and velocities, and the sensors' readings."""

    def __init__(self, system: System, suite: SensorSuite, key: Key, at_rest: np.ndarray) -> None:
        self._suite = suite
        self._system, self.key, self._at_rest = system, key, at_rest
        spec, scene = system.signals.policies[key], system.scene
        self._layers = spec.layers(scene, width_of(scene, key))
        self._range = system.signals.range_of(key)
        rows = [
            self._with_sensors(each, (*key, "observe", i)) for i, each in enumerate(spec.observe)
        ]
        self._inputs = _Observations(*map(np.concatenate, zip(*rows, strict=True)))

    def act(self, sensed: np.ndarray, time: float, weights: np.ndarray) -> np.ndarray:
        low, high = self._range
        return low + (high - low) * (1 + self._activations(sensed, time, weights)[-1]) / 2

    def vjp(
        self, sensed: np.ndarray, time: float, weights: np.ndarray, grad: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the gradients of `sensed` and of `weights`."""
        activations = self._activations(sensed, time, weights)
        weight_grads = np.zeros_like(weights)
        grad = grad * np.ptp(self._range, axis=0) / 2
        layers = zip(self._split(weights), self._split(weight_grads), strict=True)
        for index, ((matrix, _), (matrix_grad, bias_grad)) in reversed(list(enumerate(layers))):
            bias_grad[...] = grad * (1 - activations[index + 1] ** 2)
            matrix_grad[...] = np.outer(activations[index], bias_grad)
            grad = matrix @ bias_grad
        return grad * self._inputs.waves(time) @ self._inputs.sensing, weight_grads

    def _activations(
        self, sensed: np.ndarray, time: float, weights: np.ndarray
    ) -> list[np.ndarray]:
        found = [(self._inputs.sensing @ sensed - self._inputs.offset) * self._inputs.waves(time)]
        for matrix, bias in self._split(weights):
            found.append(np.tanh(found[-1] @ matrix + bias))
        return found

    def _split(self, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for inputs, outputs in self._layers:
            layer, weights = np.split(weights, [(inputs + 1) * outputs])
            yield layer[:-outputs].reshape(inputs, outputs), layer[-outputs:]

    def _with_sensors(self, seen: Any, key: Key) -> _Observations:
        if not isinstance(seen, SensorReading):
            own = self._whole_rows(seen, key)
            return own._replace(sensing=np.pad(own.sensing, ((0, 0), (0, self._suite.size))))
        first = 2 * self._at_rest.size + self._at_rest.shape[1] + 2 * len(self._system.joint_names)
        columns = self._suite.columns[seen.of]
        rows = np.eye(columns.stop - columns.start, first + self._suite.size, first + columns.start)
        return _Observations(rows / seen.scale, *np.zeros((3, len(rows))))

    def _whole_rows(self, seen: Any, key: Key) -> _Observations:
        names, first = self._system.joint_names, 2 * self._at_rest.size + self._at_rest.shape[1]
        if not isinstance(seen, JointReading):
            own = self._rows(seen, key)
            return own._replace(sensing=np.pad(own.sensing, ((0, 0), (0, 2 * len(names)))))
        if seen.of not in names:
            cause = f"the scene has no joint '{seen.of}'"
            raise self._system.scene.source.error((*key, "of"), cause, suggest(seen.of, names))
        column = first + names.index(seen.of) + len(names) * (seen.type == "joint_velocity")
        return _Observations(
            np.eye(1, first + 2 * len(names), column) / seen.scale, *np.zeros((3, 1))
        )

    def _rows(self, seen: Motion | Clock | Goal, key: Key) -> _Observations:
        count, dimensions = self._at_rest.shape
        if isinstance(seen, Clock):
            sensing = np.zeros((2, 2 * count + 1, dimensions))
            offset = -np.ones(2)
            if seen.times_goal is not None:
                sensing[:, self._goal((*key, "times_goal"))] = seen.times_goal
                offset = 0 * offset
            rates = np.full(2, 2 * np.pi * seen.frequency)
            phases = np.array([-np.pi / 2, 0])
            return _Observations(
                sensing.reshape(2, -1) / seen.scale, offset / seen.scale, rates, phases
            )
        shares = np.zeros(2 * count + 1)
        offset = np.zeros(dimensions)
        if isinstance(seen, Goal):
            shares[self._goal(key)] = 1
        else:
            first = count * (seen.type == "velocity")
            shares[first + self._probe((*key, "of"), seen.of)] = 1
            if seen.relative_to == GOAL and not first and GOAL not in self._system.probes.names:
                shares[self._goal((*key, "relative_to"))] = -1
            else:
                if seen.relative_to:
                    shares[first + self._probe((*key, "relative_to"), seen.relative_to)] -= 1
                offset = shares[:count] @ self._at_rest
        sensing = np.kron(shares, np.eye(dimensions)) / seen.scale
        return _Observations(sensing, offset / seen.scale, 0 * offset, 0 * offset)

    def _probe(self, key: Key, name: str) -> int:
        if name not in (names := self._system.probes.names):
            cause = f"the scene has no marker or body '{name}'"
            raise self._system.scene.source.error(key, cause, suggest(name, names))
        return names.index(name)

    def _goal(self, key: Key) -> int:
        if self._system.scene.goal is None:
            raise self._system.scene.source.error(key, "the scene has no `goal`")
        return -1


class Policies:
    """The scene's policies that no control of the user's replaces. A call acts for one world."""

    def __init__(
        self, system: System, suite: SensorSuite, action_space: ActionSpace, numbers: Numbers
    ) -> None:
        self._suite, self._fps = suite, system.scene.fps
        self._columns = action_space.columns
        self._dimensions = system.scene.dimensions
        signals = system.signals
        keys = [key for key in signals.policies if key not in signals.controlled]
        self.keys: list[Key] = [(*key, "weights") for key in keys]
        """The keys of the numbers that the policies read."""
        self.columns = [
            at for key in keys for at in range(action_space.size)[action_space.columns[key]]
        ]
        """The columns of an action that the policies set."""
        observed = (each for key in keys for each in signals.policies[key].observe)
        self.sensors = [each.of for each in observed if isinstance(each, SensorReading)]
        """The names of the sensors that they observe."""
        self._networks = []
        if keys:
            at_rest = system.probes.at_rest(numbers)
            self._networks = [Network(system, suite, key, at_rest) for key in keys]
            self.keys += [(GOAL,)] * (system.scene.goal is not None)

    def __bool__(self) -> bool:
        return bool(self._networks)

    def act(
        self, state_view: Any, readings: np.ndarray, time: float, action: np.ndarray
    ) -> np.ndarray:
        """Returns `action` with the policies' values, computed from the probes in `state_view`."""
        action, numbers = action.copy(), state_view.world.numbers
        sensed = self._sensed(state_view, readings, time)
        for each in self._networks:
            action[self._columns[each.key]] = each.act(
                sensed, time, numbers[(*each.key, "weights")]
            )
        return action

    def vjp(
        self,
        state_view: Any,
        readings: np.ndarray,
        time: float,
        action_grad: np.ndarray,
        sums: Numbers,
    ) -> dict[str, np.ndarray]:
        """Returns the gradients of what was observed, and adds the numbers' to `sums`."""
        sensed, found = self._sensed(state_view, readings, time), {}
        numbers = state_view.world.numbers
        sensed_grad = np.zeros_like(sensed)
        for each in self._networks:
            key = (*each.key, "weights")
            grad = action_grad[self._columns[each.key]]
            own_grad, found[key] = each.vjp(sensed, time, numbers[key], grad)
            sensed_grad += own_grad
        of_state, of_sensors = np.split(sensed_grad, [len(sensed) - len(readings)])
        of_probes, of_joints = np.split(of_state, [len(of_state) - state_view.joints.size])
        grads = of_probes.reshape(-1, self._dimensions)
        found[GOAL,] = grads[-1]
        sums |= {key: sums.get(key, 0) + found[key] for key in self.keys}
        names = "probes", "probe_velocities", "joint_positions", "joint_velocities", "readings"
        parts = *np.split(grads[:-1], 2), *np.split(of_joints, 2), of_sensors
        return dict(zip(names, parts, strict=True))

    def _sensed(self, state_view: Any, readings: np.ndarray, time: float) -> np.ndarray:
        goal = state_view.world.numbers.get((GOAL,), np.zeros(self._dimensions))
        motion = np.vstack([state_view.probes, state_view.probe_velocities, goal])
        noisy = readings + self._suite.noise(round(time * self._fps))
        return np.concatenate([motion.ravel(), state_view.joints.ravel(), noisy])
