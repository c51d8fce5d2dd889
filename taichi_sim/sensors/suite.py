"""All of a scene's sensors. At each frame their outputs form one vector, the `readings`."""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.system import System
from taichi_sim.scene.numbers import Numbers
from taichi_sim.sensors.cameras import CameraRig
from taichi_sim.sensors.instruments import Extensometer, InertialUnit, Instrument, Moment, Mount
from taichi_sim.sensors.meshes import SceneMesh
from taichi_sim.sensors.noise import noise_of
from taichi_sim.sensors.tactile import Taxels

_KINDS: dict[str, Any] = {
    "camera": Mount,
    "imu": InertialUnit,
    "tactile": Taxels,
    "strain": Extensometer,
}


class SensorSuite:
    def __init__(self, system: System, numbers: Numbers) -> None:
        self._system, self._numbers, specs = system, numbers, system.scene.sensors
        self.cameras = {
            name: CameraRig(system.scene, name) for name in specs if specs[name].type == "camera"
        }
        self.instruments: dict[str, Instrument] = {
            name: _KINDS[spec.type](system, name, numbers)
            for name, spec in specs.items()
            if spec.on
        }
        ends = list(
            accumulate((each.size + each.memory for each in self.instruments.values()), initial=0)
        )
        self.size = ends[-1]
        self._outputs = [slice(*each) for each in pairwise(ends)]
        self.columns = dict.fromkeys(specs, slice(0, 0)) | {
            name: slice(start, start + each.size)
            for (name, each), start in zip(self.instruments.items(), ends, strict=False)
        }
        """Where each sensor's reading is. A camera's is the motion of what carries it."""
        self.gauges = [name for name in specs if name not in self.cameras]
        self.series = {name for each in self.instruments.values() for name in each.series}
        """The fields of a frame that `readings` needs."""

    @cached_property
    def mesh(self) -> SceneMesh:
        return SceneMesh(self._system, self._numbers)

    def readings(
        self, fields: Mapping[str, Any], numbers: Numbers, time: float, earlier: Any, span: float
    ) -> Any:
        """Returns the vector at a frame, from that of the frame `span` [s] earlier."""
        parts = zip(self.instruments.values(), self._outputs, strict=True)
        own = (each.output(Moment(fields, numbers, time, earlier[at], span)) for each, at in parts)
        return anp.concatenate([np.zeros(0), *own])

    def noise(self, *seed: int) -> np.ndarray:
        """Returns what is added to the readings, for some seeds such as a frame's index."""
        found = np.zeros(self.size)
        for name in self.gauges:
            found[self.columns[name]] = noise_of(self._system.scene, name, *seed).ravel()
        return found
