"""What is in `summary.json`: a run's contents, and a job's parameters."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from taichi_sim.errors import InputError
from taichi_sim.scene.keys import format_key

LISTED_SIZE = 100
"""A parameter with more numbers than this is left out of tables."""


class _Body(BaseModel):
    model_config = ConfigDict(strict=True)
    type: Literal["mpm", "cloth", "rope", "rigid"]
    start: NonNegativeInt
    count: NonNegativeInt


class _Contents(BaseModel):
    model_config = ConfigDict(strict=True)
    dimensions: Literal[2, 3]
    bodies: dict[str, _Body]
    markers: list[str]
    gauges: list[str] = []
    """Format 1 has none."""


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
    for field, count in rows.items():
        found = frames.dtype[field].shape if field in (frames.dtype.names or ()) else None
        if found != (count, contents.dimensions):
            cause = f"is damaged, or from another run: the trajectory has other {field}"
            raise InputError(cause, file=file)


def listed(parameters: dict[str, Any]) -> dict[str, float]:
    """Each number by itself, as for the columns of a table."""
    small = {name: value for name, value in parameters.items() if np.size(value) <= LISTED_SIZE}
    return {
        format_key((name, *at)): float(number)
        for name, value in small.items()
        for at, number in np.ndenumerate(value)
    }
