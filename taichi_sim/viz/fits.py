"""Plots of a job's runs against the tables of markers, loads and joints that it was fitted to."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.model import Model
from taichi_sim.model.objectives.joints import JointLog, LoggedEfforts
from taichi_sim.model.objectives.measurements import (
    is_of_joints,
    naming_markers,
    read_measurements,
    within_run,
)
from taichi_sim.model.objectives.terms import Site
from taichi_sim.model.poses import axial
from taichi_sim.runs import folders
from taichi_sim.runs.run import Run, load_run
from taichi_sim.scene.objectives import InverseDynamics, Track
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.viz import plots


def table_fits(
    folder: Path, case: CaseModel, best: Mapping[str, Any]
) -> Iterator[tuple[str, bytes]]:
    """Yields a caption and a picture for each term on such a table."""
    runs = [load_run(folder / name) for name in (folders.INITIAL_RUN, folders.BEST_RUN)]
    for index, (site, spec) in enumerate(case.sites):
        if isinstance(spec, InverseDynamics):
            figure = _of_efforts(site, spec, best)
        elif isinstance(spec, Track):
            table = DataTable(spec.data)
            plot = _of_joints if is_of_joints(site, spec, table) else _of_markers
            figure = plot(site, spec, table, runs)
        else:
            continue
        note = " (the other cases are not drawn)" * bool(case.job.cases)
        yield f"{spec.type}_{index}: {spec.data.name}{note}", plots.as_png(figure)


def _of_efforts(site: Site, spec: InverseDynamics, best: Mapping[str, Any]) -> Figure:
    log, parameters = LoggedEfforts(site, spec), site.model.parameters
    efforts = [log.efforts, log.needed(parameters.numbers), log.needed(parameters.apply(best))]
    curves: dict[str, Any] = {
        name: tuple(Series(log.times, each[:, [at]]) for each in efforts)
        for at, name in enumerate(log.names)
    }
    return plots.plot_fit(curves, "N·m or N")


def _of_joints(site: Site, spec: Track, table: DataTable, runs: list[Run]) -> Figure:
    log, curves = JointLog(site, spec, table), dict[str, Any]()
    for name, rows in log.compared("position").items():
        paths = (run.joint_positions(log.body.name)[:, [log.names.index(name)]] for run in runs)
        own = (Series(runs[0].times, each) for each in paths)
        curves[name] = within_run(site, spec, name, rows, 1), *own
    return plots.plot_fit(curves, "rad or m")


def _of_markers(site: Site, spec: Track, table: DataTable, runs: list[Run]) -> Figure:
    measured, curves = read_measurements(site, naming_markers(site, spec, table), table), {}
    holds_accelerations = spec.holds == "accelerations"
    for thing, data in measured.rows.items():
        name = measured.names[thing]
        times = data.times if spec.time is not None or holds_accelerations else runs[0].times
        paths = [recorded(run, measured.series, name) for run in runs]
        shown = [site.sampler(times, 2 * holds_accelerations) @ path for path in paths]
        if spec.relative:
            first = np.isnan(data.values).sum(axis=1).argmin()
            start = site.sampler(data.times[[first]])
            shown = [
                each - start @ path + data.values[first]
                for each, path in zip(shown, paths, strict=True)
            ]
        curves[name] = data, Series(times, shown[0]), Series(times, shown[1])
    if spec.time is None or measured.series != "probes":
        is_derived = spec.compare == "accelerations" != spec.holds
        return plots.plot_fit(curves, "m" if is_derived else measured.unit)
    kinds = zip(*curves.values(), strict=True)
    return plots.plot_shape_fit(*(np.vstack([each.values for each in kind]) for kind in kinds))


def recorded(run: Run, series: str, name: str) -> np.ndarray:
    """Returns a load, or the path of a marker, a link's origin or a body's centre of mass."""
    if series == "forces":
        return run.force(name)
    if series == "torques":
        return axial(run.torque(name).reshape(len(run.times), -1))
    if name in run.summary["markers"]:
        return run.marker(name)
    model = Model(run.scene)
    numbers, body = model.parameters.numbers, model.probes.carriers[name]
    if to_origin := body.arm_to(None):
        robot = model.body_of(body.points.start)
        centers = run.positions(robot.name)[:, body.points.start - robot.points.start]
        return centers + run.rotations(name) @ to_origin(numbers)
    masses = model.system.masses(numbers)[body.points]
    return np.average(run.positions(name), axis=1, weights=masses)
