"""The backward pass through a whole run, from the gradients of its recorded series."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from taichi_sim.backend.buffers import editable
from taichi_sim.model.model import Model
from taichi_sim.model.objectives.terms import Series
from taichi_sim.model.objectives.windows import Windows
from taichi_sim.model.parameters import Values
from taichi_sim.rollout.adjoint import Adjoint
from taichi_sim.rollout.driver import StepGroup
from taichi_sim.rollout.frames import StateView
from taichi_sim.rollout.sensing import Sensing
from taichi_sim.rollout.world import HostFields, World


def reads_loads(model: Model, series: Iterable[str]) -> bool:
    """Returns whether the gradients of these series, or of the sensors, may reach the loads."""
    return "forces" in model.sensors.series or not {"forces", "torques"}.isdisjoint(series)


class BackwardPass(Adjoint):
    def __init__(
        self, worlds: Sequence[World], windows: Mapping[int, Windows], seeds: Mapping[int, Series]
    ) -> None:
        """Only the worlds in `seeds` take part."""
        solver, model = worlds[0].solver, worlds[0].model
        super().__init__(solver, worlds, solver.zero_states(len(worlds)))
        self._windows = {at: each for at, each in windows.items() if at in seeds}
        self._seeds = {at: dict(each) for at, each in seeds.items()}
        for at in self._windows:  # The resets add to these.
            self._seeds[at]["probes"] = seeds[at]["probes"].copy()
        shape = len(model.schedule.frame_times), len(worlds)
        self._actions = np.zeros((*shape, model.action_space.size))
        """The gradients of the actions that led to each frame, (frames, worlds, actions)."""
        self._loads = None
        """Those of the loads, (frames, worlds, force_names, 6), if the loss reads any."""
        self._readings = np.zeros((len(worlds), model.sensors.size))
        """Those of the sensors' readings at the frame that the pass has reached."""
        if reads_loads(model, chain(*seeds.values())):
            self._loads = np.zeros((*shape, len(model.system.force_sensors.force_names), 6))
        for at, own in seeds.items():
            self._actions[:, at] = own["actions"][..., 0] if "actions" in own else 0
            for name, start in (("forces", 0), ("torques", 3)):
                if self._loads is not None and (seed := own.get(name)) is not None:
                    self._loads[:, at, : seed.shape[1], start : start + seed.shape[2]] = seed
        self._later: StepGroup | None = None
        """The steps after the frame that the pass has reached."""

    @property
    def state_grads(self) -> HostFields:
        return HostFields(self._solver, self.rows)

    def through_frame(self, frame: int, states: HostFields, sensing: Mapping[int, Sensing]) -> None:
        """Adds the gradients of all that the loss, the windows and the policies read of a frame."""
        seen = {}
        if self._later:
            seen = self.through_policies(self._later, states, self._actions[frame + 1], self._seeds)
        if cut := [at for at in self._seeds if self._is_cut(at, frame)]:
            self.rows = editable(self.rows)
            self.rows[cut] = 0
        for at, windows in self._windows.items():
            if frame in windows.starts:
                grads = StateView(self._worlds[at], self.state_grads, at)
                self._seeds[at]["probes"][frame - 1 : frame + 1] += windows.vjp(
                    frame, grads.__getitem__
                )
        read = {
            at: {name: each[frame] for name, each in own.items()} for at, own in self._seeds.items()
        }
        self.through_readings(states, read)
        seen = {at: own for at, own in seen.items() if at not in cut}
        self.through_readings(states, seen)
        if sensing:
            self._readings[cut] = 0
            for at, own in (*read.items(), *seen.items()):
                self._readings[at] += np.ravel(own.get("readings", 0.0))
            loads, self._readings = self.through_sensors(states, sensing, self._readings)
            if self._loads is not None:
                self._loads[frame] += loads

    def through_steps_to(self, frame: int, group: StepGroup, saved: Iterator) -> None:
        loads = None if self._loads is None else self._loads[frame]
        wanted = np.isin(range(len(self._worlds)), [*self._seeds])
        before, after = self.through_steps(group, saved, loads, wanted)
        self._actions[frame] += after
        for at in (at for at in self._seeds if frame and not self._is_cut(at, frame - 1)):
            self._actions[frame - 1, at] += before[at]
        self._later = group

    def gradients(self) -> dict[int, Values]:
        """Returns the parameters' gradients, once the pass has reached the start."""
        found, starts = self.collect(), self.state_grads
        return {
            at: found[at].to_parameters(world, StateView(world, starts, at), self._actions[0, at])
            for at, world in enumerate(self._worlds)
            if at in self._seeds
        }

    def _is_cut(self, at: int, frame: int) -> bool:
        span, fps = self._worlds[at].continuation.truncate, self._solver.model.scene.fps
        return bool(span and frame and frame % max(round(span * fps), 1) == 0)
