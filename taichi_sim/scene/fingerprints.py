"""Digests that tell whether two files state the same problem, wherever they are stored."""

import hashlib
import json
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any, cast

from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.gltf import self_contained
from taichi_sim.scene.job import Job
from taichi_sim.scene.keys import assign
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
    for key, _, value in walk(spec):
        if isinstance(value, Path):
            assign(
                data, key, digest(self_contained(value / TRAJECTORY if value.is_dir() else value))
            )
    for key, _, body in walk(spec):
        if isinstance(body, BodySpec) and (files := body.bundled()):
            assign(data, (*key, "file"), digest(b"".join(files.values())))
            assign(data, (*key, "packages"), [])
    return data


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]
