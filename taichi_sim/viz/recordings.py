"""A job's best run laid over the footage or the table that it was fitted to."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from taichi_sim.footage.clips import Clip, as_colors, as_mask
from taichi_sim.model.interpolation import between_frames
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.objectives.point_tracks import read_tracks
from taichi_sim.model.objectives.readings import components_of, read_log
from taichi_sim.model.objectives.shots import Shots
from taichi_sim.model.objectives.takes import clouds_of, take_of
from taichi_sim.model.objectives.terms import Site
from taichi_sim.runs import folders
from taichi_sim.runs.playback import RunPlayback
from taichi_sim.runs.run import load_run
from taichi_sim.scene.footage import DepthMatch, Filmed, SensorMatch, VideoMatch
from taichi_sim.scene.tables.table import Series
from taichi_sim.sensors.meshes import COLLIDERS, SceneMesh
from taichi_sim.viz import plots
from taichi_sim.viz.overlays import SHOWN, contact_sheet, marked

LEGEND = "The fit is outlined in blue, and the start in pink. White dots are measured."


def comparisons(folder: Path, case: CaseModel) -> Iterator[tuple[str, bytes]]:
    """Yields a caption and a picture for each term on a sensor."""
    for index, (site, spec) in enumerate(case.sites):
        name = f"{spec.type}_{index}"
        if isinstance(spec, Filmed):
            yield f"{name}: {LEGEND}", _over_footage(folder, site, spec)
        elif isinstance(spec, SensorMatch):
            yield from (
                (f"{name}: {spec.data.name}", each) for each in _over_table(folder, site, spec)
            )


def _over_footage(folder: Path, site: Site, spec: Filmed) -> bytes:
    runs = [RunPlayback(folder / name) for name in (folders.BEST_RUN, folders.INITIAL_RUN)]
    times, backdrops, dots = zip(*_measured(site, spec), strict=True)
    masks = zip(*(_silhouettes(run, spec, np.array(times)) for run in runs), strict=True)
    none, content = np.zeros((0, 2)), io.BytesIO()
    pictures = [
        marked(backdrop, f"{time:.3f} s", own, [none, none, points])
        for time, backdrop, own, points in zip(times, backdrops, masks, dots, strict=True)
    ]
    contact_sheet(pictures).save(content, "png")
    return content.getvalue()


def _measured(site: Site, spec: Filmed) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Yields some frames' times, their pictures, and the pixels of their measured points."""
    shots = Shots(site, spec)
    lens = shots.rig.lens
    blank = np.full((*lens.size[::-1], 3), 0.2, np.float32)
    if isinstance(spec, VideoMatch) and not spec.masks:
        _, times, pixels = read_tracks(site, spec, shots)
        yield from ((times[at], blank, pixels[at]) for at in _some(len(times)))
        return
    take = take_of(site, spec, shots)
    if isinstance(spec, DepthMatch):
        for at in _some(len(clouds := clouds_of(take))):
            yield (
                take.times[at],
                blank,
                lens.pixels(clouds[at][::4, :2] / clouds[at][::4, 2:] * lens.focal),
            )
        return
    shown, path = _some(len(take.times)), spec.frames or spec.masks
    assert path
    for at, frame in zip(shown, Clip(path).frames([take.indices[at] for at in shown]), strict=True):
        colors = as_colors(frame) if spec.frames else blank + 0.4 * as_mask(frame)[..., None]
        yield take.times[at], colors, np.zeros((0, 2))


def _silhouettes(run: RunPlayback, spec: Filmed, times: np.ndarray) -> Iterator[np.ndarray]:
    suite, mesh = run.model.sensors, SceneMesh(run.model.system, run.numbers, spec.of or ())
    times = times + run.numbers["sensors", spec.sensor, "time_offset"]
    for time, poses in zip(times, mesh.collider_poses(run.numbers, times), strict=True):
        frame = run.at(time) | {COLLIDERS: poses}
        mount = frame["readings"][suite.columns[spec.sensor]]
        yield suite.cameras[spec.sensor].picture("mask", mesh, frame, mount, run.numbers)


def _over_table(folder: Path, site: Site, spec: SensorMatch) -> Iterator[bytes]:
    runs = [load_run(folder / name) for name in (folders.INITIAL_RUN, folders.BEST_RUN)]
    order = [*components_of(site.model.scene.sensors[spec.of], site.model.dimensions)]
    for dimension, (names, log) in read_log(site, spec).items():
        times = [
            np.clip(log.times + run.scene.sensors[spec.of].time_offset, 0, run.times[-1])
            for run in runs
        ]
        found = [
            between_frames(run.times, own) @ run.sensor(spec.of).reshape(len(run.times), -1)
            for run, own in zip(runs, times, strict=True)
        ]
        strongest = np.sort(np.argsort(-np.nan_to_num(log.values).std(axis=0))[:SHOWN])
        curves = {
            names[at]: (
                Series(log.times, log.values[:, [at]]),
                Series(log.times, found[0][:, [order.index(names[at])]]),
                Series(log.times, found[1][:, [order.index(names[at])]]),
            )
            for at in strongest
        }
        yield plots.as_png(plots.plot_fit(curves, dimension.value))


def _some(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, SHOWN).round().astype(int)).tolist()
