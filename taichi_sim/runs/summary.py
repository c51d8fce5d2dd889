"""`summary.json`: writing, reading and checking it."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.errors import InputError
from taichi_sim.runs.folders import FORMAT_VERSION, JOB, SUMMARY, current
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.writing import write_atomically

LISTED_SIZE = 100
"""A parameter with more numbers than this is left out of tables."""


def _require_kind(name: str) -> str:
    if name not in BODY_KINDS:
        raise ValueError(name)
    return name


class _BodyEntry(BaseModel):
    model_config = ConfigDict(strict=True)
    type: Annotated[str, AfterValidator(_require_kind)]
    start: NonNegativeInt
    count: NonNegativeInt
    links: list[str] = []
    joints: list[str] = []


class _Contents(BaseModel):
    """The entries of a run's summary that are needed to read its trajectory."""

    model_config = ConfigDict(strict=True)
    dimensions: Literal[2, 3]
    bodies: dict[str, _BodyEntry]
    markers: list[str]
    gauges: list[str] = []
    """The names of the force sensors. Format 1 has none."""
    contacts: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = []
    chambers: list[str] = []


def write_summary(folder: Path, summary: dict[str, Any], name: str = SUMMARY) -> None:
    write_atomically(folder / name, json.dumps(summary, indent=2, allow_nan=False) + "\n")


def read_summary(folder: Path) -> dict[str, Any]:
    file = current(folder, SUMMARY)
    if not file.is_file():
        raise InputError(f"is not an output folder: it has no {SUMMARY}", file=folder)
    try:
        summary = json.loads(file.read_text(encoding="utf-8-sig"))
        newer = summary["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"is damaged, or not from taichi-sim: {error!r}", file=file) from error
    if newer:
        cause = f"has format {summary['format_version']}, and this version reads {FORMAT_VERSION}"
        raise InputError(cause, file=file, fix="Upgrade taichi-sim.")
    return summary


def read_solved(folder: Path) -> dict[str, Any]:
    """Reads the summary of a job that has a result and can be run again from its folder."""
    summary = read_summary(folder)
    if "parameters" not in summary or not (folder / JOB).is_file():
        fix = "`optimize` writes one."
        raise InputError("is not a job folder with a result", file=folder, fix=fix)
    if summary.get("own_objective"):
        cause = "was solved with an objective in Python, which the folder does not hold"
        raise InputError(cause, file=folder)
    return summary


def check_summary(summary: dict[str, Any], frames: np.ndarray, file: Path) -> None:
    try:
        contents = _Contents.model_validate(summary)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        cause = "it has no `{}`" if first["type"] == "missing" else "`{}` is not valid"
        raise InputError(f"is damaged: {cause.format(where)}", file=file) from error
    if not len(frames):
        return
    points = max((body.start + body.count for body in contents.bodies.values()), default=0)
    rows = {"positions": points, "velocities": points, "markers": len(contents.markers)}
    rows |= {"forces": len(contents.gauges)} if "gauges" in summary else {}
    rows |= {"contacts": len(contents.contacts)} if "contacts" in summary else {}
    shapes: dict[str, tuple] = {
        field: (count, contents.dimensions) for field, count in rows.items()
    }
    if "chambers" in summary:
        shapes |= dict.fromkeys(("pressures", "volumes"), (len(contents.chambers),))
    if joints := sum(len(body.joints) for body in contents.bodies.values()):
        shapes["joint_positions"] = (joints,)
    for field, shape in shapes.items():
        found = frames.dtype[field].shape if field in (frames.dtype.names or ()) else None
        if found != shape:
            cause = f"is damaged, or from another run: the trajectory has other {field}"
            raise InputError(cause, file=file)


def listed(parameters: dict[str, Any]) -> dict[str, float]:
    """Flattens parameters into one named number per table column, leaving out large arrays."""
    small = {name: value for name, value in parameters.items() if np.size(value) <= LISTED_SIZE}
    return {
        format_key((name, *at)): float(number)
        for name, value in small.items()
        for at, number in np.ndenumerate(value)
    }
