"""Loading files, with every check that needs no simulation."""

import warnings
from contextlib import suppress

from taichi_sim.errors import InputError, SceneWarning
from taichi_sim.model.jobs import JobModel, build_job
from taichi_sim.model.model import Model
from taichi_sim.scene.fingerprints import essence
from taichi_sim.scene.job import Job
from taichi_sim.scene.loading import Origin, Overrides, read_job, read_scene
from taichi_sim.scene.scene import Scene

_LATEST: list[tuple[Job, dict, JobModel]] = []
"""The job that was loaded last, its `essence` then, and its model, until a problem takes that."""


def load_scene(source: Origin, overrides: Overrides = None) -> Scene:
    """Read a scene from a path or a dict. `overrides` maps paths such as `air.drag` to values."""
    scene = read_scene(source, overrides)
    (model := Model(scene)).require_valid()
    _warn(model.warnings)
    return scene


def load_job(source: Origin, overrides: Overrides = None) -> Job:
    """Read a job from a path or a dict. In `overrides`, the prefix `scene.` addresses its scene."""
    job = read_job(source, overrides)
    prepared = build_job(job)
    for case in prepared.cases:
        case.model.require_valid()
    if job.objective:  # Otherwise the user supplies an objective in Python.
        prepared.require_influence()
    _warn(prepared.warnings)
    # A case may name files of its own, which the essence does not cover.
    _LATEST[:] = [] if job.cases else [(job, essence(job), prepared)]
    return job


def built(job: Job, own_objective: bool) -> JobModel:
    """Returns `build_job`. That of `load_job` serves once, if nothing has been edited since."""
    if _LATEST and _LATEST[0][0] is job:
        _, loaded, prepared = _LATEST.pop()
        with suppress(OSError, InputError):  # Building it anew names a file that is gone.
            if not own_objective and essence(job) == loaded:
                return prepared
    return build_job(job, own_objective)


def as_scene(scene: Scene | Origin) -> Scene:
    return scene if isinstance(scene, Scene) else load_scene(scene)


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, SceneWarning, stacklevel=3)
