"""Loading a path or a dict as a validated spec."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from taichi_sim.errors import InputError
from taichi_sim.scene.colliders import Collider
from taichi_sim.scene.consistency import require_consistent
from taichi_sim.scene.document import Document, open_document
from taichi_sim.scene.job import Job
from taichi_sim.scene.migrations import migrated
from taichi_sim.scene.scene import FileSpec, Scene
from taichi_sim.scene.spec import Context, Spec, explain

Origin = Path | str | Mapping[str, Any] | FileSpec
Overrides = Mapping[str, Any] | None
SpecType = TypeVar("SpecType", bound=Spec)


def is_job(document: Document) -> bool:
    return bool({"scene", "parameters", "objective"} & document.data.keys()) and (
        "bodies" not in document.data
    )


def read_scene(origin: Origin, overrides: Overrides = None) -> Scene:
    document = _open(origin, overrides)
    if is_job(document):
        raise document.source.error((), "this is a job, not a scene", "Give it to `optimize`.")
    for path in overrides or {}:
        if path.startswith("scene."):
            raise InputError("this is the scene itself", key=path, fix="Leave out `scene.`.")
    return validate_scene(document.overridden(overrides or {}))


def validate_scene(document: Document) -> Scene:
    scene = validate(Scene, migrated(document), 2 if document.data.get("dimensions") == 2 else 3)
    floors = next(filter(None, (list(body.floors()) for body in scene.bodies.values())), [])
    if floors and not any(each.shape.type == "plane" for each in scene.colliders.values()):
        free = (
            name
            for name in ("floor", *(f"floor_{n}" for n in range(2, 999)))
            if name not in scene.colliders
        )
        own = {
            each: validate(Collider, Document(floor, document.source), 3)
            for floor, each in zip(floors, free, strict=False)
        }
        scene = scene.model_copy(update={"colliders": scene.colliders | own})
    require_consistent(scene)
    return scene


def read_job(origin: Origin, overrides: Overrides = None) -> Job:
    """Reads a job. In `overrides`, a path that starts with `scene.` reaches into the scene."""
    document = _open(origin, overrides)
    if not is_job(document) and "bodies" in document.data:
        raise document.source.error((), "this is a scene, not a job", "Give it to `run`.")
    changes = dict(overrides or {})
    scene_changes = {
        path.removeprefix("scene."): changes.pop(path)
        for path in list(changes)
        if path.startswith("scene.")
    }
    for path in changes:
        if path.partition(".")[0] in Scene.model_fields.keys() - Job.model_fields.keys():
            raise InputError("is not a key of a job", key=path, fix=f"Did you mean 'scene.{path}'?")
    document = document.overridden(changes)
    scene = validate_scene(_scene_of(document).overridden(scene_changes))
    job = Document(document.data | {"scene": scene}, document.source)
    return validate(Job, job, scene.dimensions)


def read_case(job: Job, name: str) -> Job:
    """Returns the job as one of its cases changes it. Errors point at that case."""
    key, changes = ("cases", name, "set"), job.cases[name].set
    for path in changes:
        if not path.startswith(("scene.", "objective")):
            raise job.source.error((*key, path), "must start with `scene.` or `objective`")
    try:
        document = Document(job.as_data() | {"cases": {}}, job.source).overridden(changes)
    except InputError as error:
        raise job.source.error((*key, str(error.key)), error.cause) from None
    source = replace(job.source, case=key)
    scene = validate_scene(_scene_of(Document(document.data, source)))
    return validate(Job, Document(document.data | {"scene": scene}, source), scene.dimensions)


def _open(origin: Origin, overrides: Overrides) -> Document:
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"must map paths to values, but is {overrides!r}", key="overrides")
    if isinstance(origin, FileSpec):
        return Document(origin.as_data(), origin.source)
    if not isinstance(origin, str | PathLike | Mapping):
        raise InputError(f"a scene or a job must be a path or a dict, but is {origin!r}")
    return open_document(origin)


def _scene_of(job: Document) -> Document:
    scene = job.data.get("scene")
    if isinstance(scene, dict):
        return Document(scene, replace(job.source, prefix=("scene",)))
    if isinstance(scene, Scene):
        return Document(scene.as_data(), scene.source)
    if not isinstance(scene, str):
        raise job.source.error(("scene",), "must be the path of a scene file, or a scene")
    file = job.source.folder / scene
    if not isfile(file):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        fix = "A path is relative to the file it is in."
        raise job.source.error(("scene",), f"there is no file {file}", fix)
    return open_document(file)


def validate(kind: type[SpecType], document: Document, dimensions: int) -> SpecType:
    try:
        context = Context(dimensions, document.source.folder)
        spec = kind.model_validate(document.data, context=context)
    except ValidationError as error:
        raise document.source.error(*explain(error)) from None
    if isinstance(spec, FileSpec):
        spec._source = document.source
    return spec
