"""Reading a world's sensors at a frame, and the VJP of that."""

from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.gradients import value_and_grad
from taichi_sim.rollout.frames import StateView
from taichi_sim.scene.numbers import Numbers


class Sensing(NamedTuple):
    """What the sensors are given beside a state."""

    loads: np.ndarray
    earlier: np.ndarray
    """The readings of the frame before."""
    time: float
    span: float
    """The time since that frame [s], or 0 at the start."""

    def readings(self, view: StateView) -> np.ndarray:
        suite = view.world.model.sensors
        fields = self._read(view)
        return suite.readings(fields, view.world.numbers, self.time, self.earlier, self.span)

    def vjp(
        self, view: StateView, grad: np.ndarray, sums: Numbers
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Returns the gradients of the view's series, of `loads` and of `earlier`. It adds those of
        the numbers to `sums`."""
        model, numbers, fields = view.world.model, view.world.numbers, self._read(view)
        varied = {key: numbers[key] for key in model.parameters.keys}

        def pairing(traced: dict[Any, Any]) -> Any:
            own = numbers | {key: traced[key] for key in varied}
            found = model.sensors.readings(traced, own, self.time, traced["earlier"], self.span)
            return anp.sum(found * grad)

        given = dict[Any, Any](varied) | fields | {"earlier": self.earlier}
        grads = value_and_grad(pairing, {name: each for name, each in given.items() if each.size})[
            1
        ]
        sums |= {key: sums.get(key, 0) + grads[key] for key in varied}
        loads = np.zeros(self.loads.shape)
        loads[:, :3] = grads.pop("forces", 0.0)
        return {name: grads[name] for name in fields if name in grads}, loads, grads["earlier"]

    def _read(self, view: StateView) -> dict[str, np.ndarray]:
        return {
            name: np.asarray(self.loads[:, :3] if name == "forces" else view.series(name), float)
            for name in sorted(view.world.model.sensors.series)
        }
