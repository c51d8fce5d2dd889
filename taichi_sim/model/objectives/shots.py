"""A run at the times of a recording, and as a camera sees it then."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.errors import DivergenceError
from taichi_sim.model.gradients import recomputed
from taichi_sim.model.interpolation import ORDER, between_frames
from taichi_sim.model.model import Model
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import product
from taichi_sim.scene.document import Source
from taichi_sim.scene.footage import Filmed
from taichi_sim.scene.numbers import Numbers
from taichi_sim.sensors.meshes import COLLIDERS, SceneMesh, require_unsteered_colliders
from taichi_sim.sensors.projection import Projection, projected


def offset_ranges(model: Model, source: Source) -> dict[str, list[float]]:
    """Returns the `time_offset` of each sensor, and any bounds that it has as a parameter."""
    parameters, keys = (
        model.parameters,
        {("sensors", name, "time_offset") for name in model.scene.sensors},
    )
    found = {key[1]: [float(parameters.numbers[key])] for key in keys}
    for name, each in (parameters.bindings | parameters.uncertain).items():
        for key in keys & {target.key for target in each.targets}:
            if not each.spec.bounds:
                cause = "is required for a `time_offset`, to know which frames fall in the run"
                raise source.error(("parameters", name, "bounds"), cause)
            found[key[1]] += [each.low.min(), each.high.max()]
    return found


class Timecode:
    """A recording's clock. Its time plus the sensor's `time_offset` is the scene's."""

    def __init__(self, site: Site, sensor: str, interval: tuple[float, float] | None) -> None:
        self._site, self._key = site, ("sensors", sensor, "time_offset")
        parameters, duration = site.model.parameters, site.model.scene.duration
        self.offset = float(parameters.numbers[self._key])
        """Its value at the start."""
        self._ends = site.offsets[sensor]
        if interval and interval[1] > duration:
            raise site.error("interval", f"is after the scene's end at {duration:g} s")
        self._span = interval or (0.0, duration)

    def rows(self, times: np.ndarray, key: str, hint: str = "") -> np.ndarray:
        """Returns the indices of the times that fall in the run at any offset."""
        (start, end), slack = self._span, 1e-6 * self._span[1]
        is_used = (times + min(self._ends) >= start - slack) & (
            times + max(self._ends) <= end + slack
        )
        if is_used.sum() < min(len(times), 2):
            held = f"it has {times[0]:.13g} to {times[-1]:.13g} s"
            cause = f"has too little within the scene's {start:g} to {end:g} s ({held})"
            raise self._site.error(key, cause, f"{hint}See the sensor's `time_offset`.")
        return np.flatnonzero(is_used)

    def last_frame(self, times: np.ndarray) -> int:
        frames = self._site.model.schedule.frame_times
        return min(
            int(np.searchsorted(frames, times.max() + max(self._ends))) + ORDER, len(frames) - 1
        )

    def resampling(
        self, times: np.ndarray, numbers: Numbers, between: Any = between_frames
    ) -> Callable:
        """Returns the function that takes a series to `times`, differentiable by the offset too."""
        frames, offset = self._site.model.schedule.frame_times, numbers[self._key]
        at = np.clip(times + getval(offset), 0, frames[-1])
        values, rates = (between(frames, at, derivative) for derivative in (0, 1))

        def resampled(series: Any) -> Any:
            flat = anp.reshape(series, (len(frames), -1))
            found = product(values, flat) + (offset - getval(offset)) * product(rates, flat)
            return anp.reshape(found, (len(at), *series.shape[1:]))

        return resampled


class Shot:
    """One moment, as the camera sees it."""

    def __init__(self, shots: "Shots", fields: Mapping[str, Any], numbers: Numbers) -> None:
        self._shots, self.fields = shots, fields
        mount = anp.ravel(fields.get("readings", np.zeros((0, 1)))[shots.mount])
        self.in_own_frame = partial(shots.rig.in_own_frame, mount=mount, numbers=numbers)
        self.points = self.in_own_frame(shots.mesh.vertices(fields, numbers))
        """The mesh's vertices in the camera's frame [m]."""

    def projection(self) -> Projection:
        shots = self._shots
        view = shots.rig.projection(shots.mesh, self.points)
        if not view.has_outline:
            name = shots.mesh.names[shots.mesh.owners[shots.mesh.of_subject.argmax()]]
            cause = f"the camera '{shots.rig.key[1]}' does not see it."
            raise DivergenceError(name, float(getval(self.fields["time"])), cause)
        return view


class Shots:
    def __init__(self, site: Site, spec: Filmed) -> None:
        model, self._site = site.model, site
        self.rig = model.sensors.cameras[
            site.known("sensor", spec.sensor, [*model.sensors.cameras], "camera")
        ]
        names = [site.known("of", each, [*model.probes.carriers], "body") for each in spec.of or ()]
        require_unsteered_colliders(model.system, self.rig.key)
        self.mesh = SceneMesh(model.system, model.parameters.numbers, names)
        self.timecode = Timecode(site, spec.sensor, spec.interval)
        self.mount = model.sensors.columns[spec.sensor]
        self._series = (*self.mesh.series, *["readings"] * bool(self.rig.spec.on))

    def term(
        self, squares: Squares, times: np.ndarray, unit: str, rows: Sequence[int], *more: str
    ) -> Term:
        self._require_equilibria(times)
        last, name = self.timecode.last_frame(times), str(self.rig.key[1])
        return Term(
            (*self._series, *more),
            squares,
            last,
            is_fit=True,
            unit=unit,
            sensor=name,
            rows_per_frame=rows,
        )

    def _require_equilibria(self, times: np.ndarray) -> None:
        scene, first = self._site.model.scene, self._site.model.schedule.frame_times[1]
        is_unloaded = scene.integrator == "static" and not (scene.settle or scene.initial)
        if (
            is_unloaded
            and any(scene.gravity)
            and times.min() + self.timecode.offset < 0.999 * first
        ):
            cause = "starts at t = 0, where a `static` scene does not yet bear its weight"
            raise self._site.error(None, cause, f"Give the scene `settle: {first:.3g}`.")

    def each(
        self,
        times: np.ndarray,
        series: Mapping[str, Any],
        numbers: Numbers,
        function: Callable[..., Any],
        *shared: Any,
    ) -> list[Any]:
        """Returns `function(index, shot, *shared)` at each of the recording's `times`. The backward
        pass takes each shot anew, so the memory is that of one."""
        frames = self._site.model.schedule.frame_times
        whole = {**series, COLLIDERS: self.mesh.collider_poses(numbers, frames), "time": frames}
        resampled = self.timecode.resampling(times, numbers)
        fields = {name: resampled(each) for name, each in whole.items()}
        varied = {key: numbers[key] for key in self._site.model.parameters.keys}

        def at(index: int, own: dict[Any, Any]) -> Any:
            shot = Shot(self, own, numbers | {key: own[key] for key in varied})
            return function(index, shot, *(own[place] for place in range(len(shared))))

        given = dict[Any, Any](varied) | dict(enumerate(shared))
        return [
            recomputed(
                partial(at, index), given | {name: each[index] for name, each in fields.items()}
            )
            for index in range(len(times))
        ]

    def at_rest(self) -> np.ndarray:
        """Returns the mesh's vertices in the camera's frame [m], as the scene lays them out."""
        numbers = self._site.model.parameters.numbers
        return self.rig.in_own_frame(self.mesh.at_rest(numbers), (), numbers)

    def require_in_view(self, first: float) -> None:
        """Raises if the recording starts with the run, and the camera then sees no body."""
        model, points = self._site.model, self.at_rest()
        if (
            model.scene.initial
            or model.scene.settle
            or first + self.timecode.offset > 1 / model.scene.fps
        ):
            return
        own, (low, high) = points[self.mesh.of_subject], self.rig.bounds
        ideal = projected(self.rig.homogeneous(own[own[:, 2] > 0]))
        if not len(ideal):
            where = "behind it"
        elif (ideal.max(axis=0) < low).any() or (ideal.min(axis=0) > high).any():
            x, y = np.median(ideal, axis=0) + self.rig.lens.center
            where = f"outside its picture, at about pixel {x:.0f}, {y:.0f}"
        elif not self.rig.projection(self.mesh, points).has_outline:
            where = "hidden"
        else:
            return
        cause = f"the camera '{self.rig.key[1]}' has no body in view: what it should see is {where}"
        raise self._site.error("sensor", cause, "Check its `position`, `look_at` and `up`.")
