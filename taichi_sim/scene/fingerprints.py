"""Digests that tell whether two files state the same problem, wherever they are stored."""

import hashlib
import json
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any, cast

from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.footage import Filmed
from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.gltf import self_contained
from taichi_sim.scene.job import Job
from taichi_sim.scene.keys import Key, assign
from taichi_sim.scene.numbers import walk
from taichi_sim.scene.scene import FileSpec
from taichi_sim.scene.signals import Table


def fingerprint(jobs: Iterable[Job]) -> str:
    """Returns a digest of the jobs' problem that ignores file locations and the optimiser.

    Its first word is the digest of folder format 2. The second covers keys that have changed since.
    """
    total, changed = hashlib.sha256(), []
    for job in jobs:
        data = essence(job, exclude={"optimizer": True, "refine": True, "scene": {"view"}})
        changed += [body.pop("align", "") for body in data["scene"]["bodies"].values()]
        if job.scene.integrator == "explicit":  # That was the default.
            del data["scene"]["integrator"]
        if job.scene.contact.law == "linear":  # So was this.
            del data["scene"]["contact"]["law"]
            if not data["scene"]["contact"]:
                del data["scene"]["contact"]
        for key, _, table in walk(job):
            if isinstance(table, Table):
                own: Any = reduce(lambda part, name: part[name], key, cast(Any, data))
                changed.append(own.pop("convert", None))
                if not (table.scale == 1 if table.convert is None else table.convert):
                    own["convert"] = False
        data["cases"] = [each.held_out for each in job.cases.values()]
        total.update(json.dumps(data).encode())
    return f"{total.hexdigest()} {digest(json.dumps(changed).encode())}"


def essence(spec: FileSpec, exclude: Any = None) -> dict[str, Any]:
    """Returns the data with a digest for each file, less the defaults, which releases add to."""
    data = spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=exclude)
    footage = footage_of(spec)
    for key, _, value in walk(spec):
        if key in footage:
            assign(data, key, digest_of_files(footage[key]))
        elif isinstance(value, Path):
            assign(
                data, key, digest(self_contained(value / TRAJECTORY if value.is_dir() else value))
            )
    for key, _, body in walk(spec):
        if isinstance(body, BodySpec) and (files := body.bundled()):
            assign(data, (*key, "file"), digest(b"".join(files.values())))
            assign(data, (*key, "packages"), [])
    return data


def footage_of(spec: FileSpec) -> dict[Key, list[Path]]:
    """Returns the files of each video or folder of frames. They may not fit in memory."""
    terms = ((key, each) for key, _, each in walk(spec) if isinstance(each, Filmed))
    return {(*key, name): files for key, each in terms for name, files in each.footage().items()}


def digest_of_files(files: list[Path]) -> str:
    """Returns a digest of the files' contents and of their names, which number the frames."""
    return digest(json.dumps([(file.name, digest_of_file(file)) for file in files]).encode())


def digest_of_file(file: Path) -> str:
    total = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            total.update(block)
    return total.hexdigest()[:10]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]
