"""Keeping frames as they come, in memory or in a run folder."""

import csv
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.model import Model
from taichi_sim.runs.folders import FACES, FORMAT_VERSION, MARKERS, SCENE, write_summary
from taichi_sim.runs.run import Run, load_run
from taichi_sim.scene.frames import TRAJECTORY, TrajectoryWriter
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.writing import write_scene

MEASURES = {"mpm": "volume", "cloth": "area", "rope": "length"}


def describe(model: Model, numbers: Numbers) -> dict[str, Any]:
    """What is known of a run before it starts."""
    mass, bodies = model.system.inputs(numbers, np.arange(2.0)).mass, model.system.formed(numbers)
    return {
        "dimensions": model.dimensions,
        "dt": model.schedule.dt,
        "steps": model.schedule.steps,
        "frames": len(model.schedule.frame_times),
        "bodies": {
            body.name: {
                "type": model.scene.bodies[body.name].type,
                "start": body.points.start,
                "count": len(body.sizes),
                "mass": float(mass[body.points].sum()),
                MEASURES[model.scene.bodies[body.name].type]: float(body.sizes.sum()),
            }
            for body in bodies
        },
        "markers": list(model.probes.markers),
        "warnings": model.warnings,
    }


def status_of(error: BaseException) -> dict[str, Any]:
    """For the summary of work that `error` ended."""
    if isinstance(error, DivergenceError):
        details = {"body": error.body, "time": error.time, "cause": error.cause}
        return {"status": "diverged", "divergence": details}
    return {"status": "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"}


def record(
    frames: Iterable[np.ndarray],
    dtype: np.dtype,
    scene: Scene,
    facts: dict[str, Any],
    faces: dict[str, np.ndarray],
    folder: Path | None,
) -> Run:
    """`facts` may gain keys while the frames come.

    If `frames` raises, a folder keeps those so far, and its summary says why they end.
    """
    summary = {"format_version": FORMAT_VERSION, "status": "running", **facts}
    began = time.perf_counter()
    if folder is None:
        kept = np.fromiter(frames, dtype, facts["frames"])
        summary |= facts | {"status": "done", "seconds": time.perf_counter() - began}
        return Run(summary, kept, faces, lambda: scene)

    write_summary(folder, summary)
    write_scene(scene, folder / SCENE)
    if faces:
        triangles = np.vstack([own + facts["bodies"][name]["start"] for name, own in faces.items()])
        np.save(folder / FACES, triangles.astype(np.int32))
    summary["frames"] = 0
    try:
        with ExitStack() as files:
            writer = TrajectoryWriter(files.enter_context((folder / TRAJECTORY).open("wb")), dtype)
            stream = files.enter_context((folder / MARKERS).open("w", 1, "utf-8", newline=""))
            table = csv.writer(stream, lineterminator="\n")
            table.writerow(["time", "marker", "x", "y", "z"])
            for frame in frames:
                writer.append(frame)
                summary["frames"] += 1
                for name, point in zip(facts["markers"], frame["markers"].tolist(), strict=True):
                    table.writerow([float(frame["time"]), name, *[*point, 0.0][:3]])
        summary["status"] = "done"
    except BaseException as error:
        summary |= status_of(error)
        raise
    finally:
        progress = {"frames": summary["frames"], "seconds": time.perf_counter() - began}
        write_summary(folder, summary | facts | progress)
    return load_run(folder)
