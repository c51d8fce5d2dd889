"""Keeping frames as they come, in memory or in a run folder."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.constraints.chambers import chamber_names
from taichi_sim.errors import DivergenceError, writing_to
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.model import Model
from taichi_sim.runs import events, manifest
from taichi_sim.runs.elements import write_elements
from taichi_sim.runs.folders import (
    ELEMENTS,
    EVENTS,
    FACES,
    FORCES,
    FORMAT_VERSION,
    MARKERS,
    RUN_FILES,
    SCENE,
    VIDEO,
)
from taichi_sim.runs.run import Run
from taichi_sim.runs.summary import write_summary
from taichi_sim.scene.frames import TRAJECTORY, TrajectoryWriter
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.spreadsheets import csv_lines
from taichi_sim.scene.writing import write_scene


def run_files(model: Model, video: bool) -> list[str]:
    has_cloth = any(len(body.faces) for body in model.bodies)
    has_elements = any(body.volume_mesh for body in model.bodies)
    return [*RUN_FILES, *[FACES] * has_cloth, *[ELEMENTS] * has_elements, *[VIDEO] * video]


def describe(model: Model, numbers: Numbers) -> dict[str, Any]:
    """Returns the summary entries that are known before a run starts."""
    mass = model.system.masses(numbers) / model.system.mass_scaling
    bodies = [body.formed(numbers) for body in model.bodies]
    sensors = {name: [own.start, own.stop] for name, own in model.sensors.columns.items()}
    return {
        "dimensions": model.dimensions,
        "integrator": model.scene.integrator,
        "dt": model.schedule.dt,
        "steps": model.schedule.steps,
        "frames": len(model.schedule.frame_times),
        "bodies": {
            body.name: {
                "type": model.scene.bodies[body.name].type,
                "start": body.points.start,
                "count": len(body.sizes),
                "mass": float(mass[body.points].sum()),
                body.measure: float(body.sizes.sum()),
                **({"elements": len(body.volume_mesh.cells)} if body.volume_mesh else {}),
                **(
                    {"links": links, "joints": [*body.rest.spec.coordinates]}
                    if (links := body.rest.spec.part_names)
                    else {}
                ),
            }
            for body in bodies
        },
        "markers": list(model.probes.markers),
        "gauges": model.system.force_sensors.names,
        "contacts": model.system.force_sensors.contacts,
        "chambers": chamber_names(model.system.chambers),
        **({"sensors": sensors} if sensors else {}),
        "warnings": model.warnings,
    }


def status_of(error: BaseException) -> dict[str, Any]:
    """Returns the summary's status entries for a run or a job that `error` ended."""
    if isinstance(error, DivergenceError):
        details = {"body": error.body, "time": error.time, "cause": error.cause}
        return {"status": "diverged", "divergence": details}
    return {"status": "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"}


def record(
    frames: Iterator[np.ndarray],
    scene: Scene,
    facts: dict[str, Any],
    model: Model,
    numbers: Numbers,
    folder: Path | None,
) -> Run | None:
    """Writes the frames to `folder`, or returns them as a `Run` if there is no folder.

    `facts` may gain keys while the frames arrive. If `frames` raises, the folder keeps the frames
    so far, and its summary says why they end.
    """
    summary = {"format_version": FORMAT_VERSION, "status": "running", **facts}
    faces = {body.name: body.faces for body in model.bodies if len(body.faces)}
    meshes = {body.name: body.volume_mesh for body in model.bodies if body.volume_mesh}
    began = time.perf_counter()
    if folder is None:
        first = next(frames)
        kept = np.fromiter(chain([first], frames), first.dtype, facts["frames"])
        summary |= facts | {"status": "done", "seconds": time.perf_counter() - began}
        return Run(summary, kept, faces, lambda: scene, meshes)

    manifest.claim(folder, [*RUN_FILES, *[FACES] * bool(faces), *[ELEMENTS] * bool(meshes)])
    write_summary(folder, summary)
    write_scene(scene, folder / SCENE)
    if faces:
        triangles = np.vstack([own + facts["bodies"][name]["start"] for name, own in faces.items()])
        with writing_to(folder / FACES):
            np.save(folder / FACES, triangles.astype(np.int32))
    if meshes:
        write_elements(folder / ELEMENTS, meshes, facts["bodies"])
    summary["frames"] = 0
    try:
        with ExitStack() as files:
            streams = {}
            for name in (TRAJECTORY, MARKERS, FORCES, EVENTS):
                files.enter_context(writing_to(folder / name))  # Closing the file may fail too.
                streams[name] = files.enter_context((folder / name).open("wb"))

            def add(name: str, rows: Iterable[list]) -> None:
                with writing_to(folder / name):
                    streams[name].write(csv_lines(rows).encode())
                    streams[name].flush()

            with writing_to(folder / TRAJECTORY):
                writer = TrajectoryWriter(streams[TRAJECTORY])
            add(MARKERS, [["time", "marker", "x", "y", "z"]])
            add(FORCES, [["time", "name", "fx", "fy", "fz", "tx", "ty", "tz"]])
            pairs = [":".join(pair) for pair in facts["contacts"]]
            has_touched = np.zeros(len(pairs), bool)
            add(EVENTS, [list(events.COLUMNS)])
            tracker, space = events.ContactTracker(model.system), model.action_space
            files.callback(lambda: add(EVENTS, (each.row() for each in tracker.finish())))
            for frame in frames:
                with writing_to(folder / TRAJECTORY):
                    writer.append(frame)
                summary["frames"] += 1
                add(MARKERS, _rows(frame, facts["markers"], "markers"))
                add(FORCES, _rows(frame, facts["gauges"], "forces", "torques"))
                has_touched |= frame["contacts"].any(axis=1)
                contacts = compress(_rows(frame, pairs, "contacts"), has_touched)
                add(FORCES, ([*row, "", "", ""] for row in contacts))
                told = tracker.see(frame, space.acting(numbers, frame))
                add(EVENTS, (each.row() for each in told))
        summary["status"] = "done"
    except BaseException as error:
        summary |= status_of(error)
        raise
    finally:
        progress = {"frames": summary["frames"], "seconds": time.perf_counter() - began}
        write_summary(folder, summary | facts | progress)
    return None


def _rows(frame: np.ndarray, names: list[str], *fields: str) -> Iterator[list]:
    values = np.hstack([in_space(frame[field]) for field in fields]).tolist()
    return ([float(frame["time"]), name, *row] for name, row in zip(names, values, strict=True))
