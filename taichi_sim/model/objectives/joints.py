"""The terms that compare a robot with a log of its joints."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.objectives.measurements import within_run
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import product
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.objectives import InverseDynamics, Track
from taichi_sim.scene.tables.signals import joint_dimension
from taichi_sim.scene.tables.table import DataTable, Series

HIGHEST_CUTOFF, LOWEST_CUTOFF = 25.0, 1.0
"""The range of an automatic cutoff [Hz]. Few arms are rigid at higher frequencies."""
ROWS_PER_CYCLE = 5
"""How many filtered rows are kept in a period of the cutoff."""
STANDSTILL = 0.01
"""The share of a joint's RMS speed over which friction changes its direction."""
LONGEST_GAP = 3.5
"""Rows around a gap that is this many times the usual interval are left out."""


class JointLog:
    """A table with the columns `JOINT.position` and `JOINT.effort`."""

    def __init__(self, site: Site, spec: InverseDynamics | Track, table: DataTable) -> None:
        robots = [*site.model.system.joint_columns]
        if spec.of is None and len(robots) != 1:
            raise site.error("of", "must name the robot that the table is of", suggest("", robots))
        self.body: Any = site.model.probes.bodies[
            site.known("of", spec.of or robots[0], robots, "robot")
        ]
        self._site, self._table, self._given = site, table, self.body.rest.spec
        self.names = list(self._given.coordinates)
        self._chosen = [
            site.known("joints", each, self.names, "joint") for each in spec.joints or ()
        ]
        known = {each.lower() for each in self._given.joints}
        for joint, _, quantity in (each.name.rpartition(".") for each in table.columns):
            is_known = joint.removeprefix(f"{self.body.name.lower()}.") in known
            if joint and quantity in ("position", "effort") and not (is_known or self._chosen):
                cause = (
                    f"has the column '{joint}.{quantity}', but '{self.body.name}' has no such joint"
                )
                raise site.error(
                    "data", cause, f"{suggest(joint, self.names)} Or list the `joints` to compare."
                )

    def columns(self, quantity: str) -> dict[str, Series]:
        """Returns the joints that have this quantity, with their rows, in SI and radians."""
        found, titles = {}, {each.name for each in self._table.columns}
        for name, coordinate in self._given.coordinates.items():
            spellings = (
                f"{owner}{name}.{quantity}".lower() for owner in (f"{self.body.name}.", "")
            )
            if title := next((each for each in spellings if each in titles), None):
                rows = self._table.series([title], joint_dimension(coordinate.is_angle, quantity))
                is_there = ~np.isnan(rows.values[:, 0])
                found[name] = Series(rows.times[is_there], rows.values[is_there])
                if is_there.sum() < 2:
                    raise self._site.error("data", f"has too few rows of '{title}'")
                if quantity == "position":
                    found[name] = self._as_positions(name, found[name])
        return found

    def compared(self, quantity: str) -> dict[str, Series]:
        found = self.columns(quantity)
        for name in (
            each for each in self._chosen or [*found][:1] or self.names if each not in found
        ):
            raise self._site.error("data", f"has no column '{name}.{quantity}'")
        return {name: found[name] for name in self._chosen or found}

    def _as_positions(self, name: str, rows: Series) -> Series:
        is_angle, (low, high), _ = self._given.coordinates[name]
        if (worst := np.abs(rows.values - np.clip(rows.values, low, high)).max()) > (
            high - low
        ) / 4:
            cause = f"has '{name}' {worst:.3g} beyond its limits, {low:g} to {high:g}"
            unit = "deg" if is_angle else "mm"
            raise self._site.error(
                "data",
                cause,
                f"Name its unit in the header: `{name}.position ({unit})`.",
            )
        return (
            Series(rows.times, np.unwrap(rows.values, axis=0))
            if is_angle and high - low > 2 * np.pi
            else rows
        )


def track_joints(site: Site, spec: Track, table: DataTable) -> Term:
    for key in ("markers", "axes", "window", "compare", "rotate", "translate", "relative", "holds"):
        if getattr(spec, key) != Track.model_fields[key].default:
            raise site.error(key, "has no effect on a table of joints")
    log = JointLog(site, spec, table)
    first = site.model.system.joint_columns[log.body.name].start
    rows = {
        first + log.names.index(name): within_run(site, spec, name, each, 1)
        for name, each in log.compared("position").items()
    }
    samplers = {column: site.sampler(each.times) for column, each in rows.items()}

    def errors(series: Any, _: Any) -> Any:
        return anp.concatenate(
            [product(samplers[at], series[:, at]) - each.values for at, each in rows.items()]
        )

    last = max(each.indices.max() for each in samplers.values())
    are_angles = all(log.body.rest.spec.coordinates[log.names[at - first]].is_angle for at in rows)
    squares = Squares(errors, 1 / sum(len(each.times) for each in rows.values()), spec.robust)
    return Term("joint_positions", squares, last, is_fit=True, unit="rad" * are_angles)


def inverse_dynamics(site: Site, spec: InverseDynamics) -> Term:
    """Returns the mean over the joints of the squared error, over the mean squared effort."""
    log = LoggedEfforts(site, spec)
    sizes = np.mean(log.efforts**2, axis=0)
    for name in (name for name, size in zip(log.names, sizes, strict=True) if not size):
        raise site.error("data", f"has no effort at all in '{name}'", "Leave it out of `joints`.")

    def errors(_: Any, numbers: Any) -> Any:
        return (log.needed(numbers) - log.efforts) / np.sqrt(sizes)

    return Term(None, Squares(errors, 1 / log.efforts.size), is_fit=True)


class LoggedEfforts:
    """A log's filtered efforts and those that its motion needs, (times, names) each."""

    def __init__(self, site: Site, spec: InverseDynamics) -> None:
        log = JointLog(site, spec, DataTable(spec.data))
        if not log.body.rest.spec.is_mounted or log.body.start.mechanism.tree.free_count:
            raise site.error("of", "has a free joint, whose motion a log of joints does not give")
        for name, joint in log.body.start.mechanism.description.coordinates.items():
            if joint.kind == "ball":
                cause = f"has the ball joint '{name}', which this term does not take"
                raise site.error("of", cause)
        positions, efforts = log.columns("position"), log.compared("effort")
        for name in (name for name in efforts if name not in positions):
            raise site.error("data", f"has no column '{name}.position'")
        motion = _FilteredLog(site, spec, [*positions.values(), *efforts.values()], len(positions))
        self.names, self.times, self.efforts = [*efforts], motion.times, motion.efforts
        logged = np.array([[name == each for each in log.names] for name in positions], float)
        self._motion = [each @ logged for each in (motion.q, motion.v, motion.a, motion.sliding)]
        self._is_still, self._compared = 1 - logged.sum(axis=0), [*map(log.names.index, efforts)]
        self._body = log.body
        self._subsystem: Any = site.model.system.subsystem_of[log.body.name]

    def needed(self, numbers: Any) -> Any:
        q, *rates = self._motion
        still = self._body.start.at(numbers).joints["position"] * self._is_still
        found = self._subsystem.needed_efforts(self._body, numbers, q + still, *rates)
        return found[:, self._compared]


class _FilteredLog:
    """A log's motion and efforts, after one zero-phase filter, (rows, joints) each.

    Differences magnify noise, and noise in an acceleration would make every inertia come out low.
    """

    def __init__(
        self, site: Site, spec: InverseDynamics, columns: list[Series], count: int
    ) -> None:
        start, stop = spec.interval or (-np.inf, np.inf)
        start = max(start, *(each.times[0] for each in columns))
        stop = min(stop, *(each.times[-1] for each in columns))
        self._step = step = float(np.median(np.diff(columns[0].times)))
        times = np.arange(start, stop + step / 2, step)
        if len(times) < 40:
            raise site.error(
                "interval" if spec.interval else "data",
                f"leaves {len(times)} rows, which are too few to filter",
            )
        from scipy.interpolate import CubicSpline  # slow to load

        values = np.hstack([CubicSpline(each.times, each.values)(times) for each in columns])
        if spec.cutoff and spec.cutoff >= 0.5 / step:
            raise site.error("cutoff", f"must be under {0.5 / step:g} Hz, half the table's rate")
        cutoff = spec.cutoff or self._best_cutoff(values[:, :count])
        q, efforts = np.hsplit(self._filtered(values, cutoff), [count])
        v = np.gradient(q, step, axis=0)
        a = np.diff(q, 2, axis=0, prepend=q[:1], append=q[-1:]) / step**2
        sliding = np.tanh(v / (STANDSTILL * np.sqrt(np.mean(v**2, axis=0)) + 1e-9))
        # The filter is wrong for about a period at either end, and around a gap.
        is_good = np.minimum(times - start, stop - times) > 1.5 / cutoff
        for each in columns:
            for at in np.flatnonzero(
                np.diff(each.times) > LONGEST_GAP * np.median(np.diff(each.times))
            ):
                is_good &= (times < each.times[at] - 1 / cutoff) | (
                    times > each.times[at + 1] + 1 / cutoff
                )
        kept = np.flatnonzero(is_good)[:: max(int(1 / (ROWS_PER_CYCLE * cutoff * step)), 1)]
        if len(kept) < 3:
            raise site.error(
                "data", f"is too short for a filter at {cutoff:.3g} Hz", "Raise `cutoff`."
            )
        self.q, self.v, self.a, self.efforts = q[kept], v[kept], a[kept], efforts[kept]
        self.times, self.sliding = times[kept], self._filtered(sliding, cutoff)[kept]

    def _filtered(self, values: np.ndarray, cutoff: float) -> np.ndarray:
        from scipy.signal import butter, sosfiltfilt  # slow to load

        padding = min(len(values) - 1, round(3 / (cutoff * self._step)))
        return sosfiltfilt(
            butter(4, 2 * cutoff * self._step, output="sos"), values, axis=0, padlen=padding
        )

    def _best_cutoff(self, q: np.ndarray) -> float:
        """Returns the cutoff [Hz] with the best generalised cross-validation of the positions."""
        highest = min(HIGHEST_CUTOFF, 0.2 / self._step)
        cutoffs, inner = (
            np.geomspace(min(LOWEST_CUTOFF, highest), highest, 20),
            slice(len(q) // 10, -len(q) // 10),
        )
        scores = [
            np.sum(
                np.log(np.mean((q - self._filtered(q, each))[inner] ** 2, axis=0) + 1e-30)
                - 2 * np.log(1 - 2 * each * self._step)
            )
            for each in cutoffs
        ]
        return float(cutoffs[np.argmin(scores)])
