"""C3D, the usual file of motion capture, as the rows of a wide table."""

import io
import warnings
from pathlib import Path

from taichi_sim.errors import InputError
from taichi_sim.scene.text import read_bytes


def read_c3d(file: Path) -> list[list[str]]:
    """The header, and then a row for each frame, the first at time 0. A hidden marker is a gap."""
    import c3d  # most runs need none

    stream = io.BytesIO(read_bytes(file))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reader = c3d.Reader(stream)
            frames = [points for _, points, _ in reader.read_frames()]
        names = [label.strip() for label in reader.point_labels[: reader.point_used]]
        units, rate = reader.get("POINT:UNITS"), float(reader.point_rate)
        unit = units.string_value.strip() if units else ""
        declared = reader.frame_count
    except Exception as error:  # its parser fails in many ways
        raise InputError(f"is not a readable C3D file: {error!r}", file=file) from error
    if len(frames) != declared:
        raise InputError(f"is cut short: it has {len(frames)} of its {declared} frames", file=file)
    if not (unit and rate > 0):
        raise InputError("does not give its POINT:UNITS and POINT:RATE", file=file)
    rows = [["time", *(f"{name}_{axis} ({unit})" for name in names for axis in "xyz")]]
    for index, points in enumerate(frames):
        cells = (
            repr(value) if point[3] >= 0 else "" for point in points.tolist() for value in point[:3]
        )
        rows.append([repr(index / rate), *cells])
    return rows
