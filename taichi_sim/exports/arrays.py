"""NumPy's `.npz`, written a frame at a time."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from taichi_sim.exports.glyphs import Glyph
from taichi_sim.exports.pieces import Piece
from taichi_sim.runs.playback import Playback


def write_arrays(
    playback: Playback, pieces: list[Piece], file: Path, on_frame: Callable[[], None]
) -> None:
    markers = playback.markers(slice(None))
    small = {"times": playback.times} | {
        f"markers.{name}": markers[:, i] for i, name in enumerate(playback.model.probes.markers)
    }
    for glyph in (each for each in pieces if isinstance(each, Glyph)):
        own = glyph.series().items()
        small |= {
            f"{glyph.name}/{key}": each[..., : playback.model.dimensions] for key, each in own
        }
    pieces = [each for each in pieces if not isinstance(each, Glyph)]
    small |= {f"{piece.name}/faces": piece.faces for piece in pieces if len(piece.faces)}
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, values)
        for piece in pieces:
            for name in ("positions", "velocities", "stress"):
                with archive.open(f"{piece.name}/{name}.npy", "w", force_zip64=True) as stream:
                    for index in range(len(playback.times)):
                        values = (
                            piece.positions(index)
                            if name == "positions"
                            else getattr(piece.sample(index), name)
                        )
                        values = np.ascontiguousarray(
                            values[:, : playback.model.dimensions] if values.ndim > 1 else values
                        )
                        if not index:
                            shape = (len(playback.times), *values.shape)
                            npy.write_array_header_1_0(
                                stream, {"descr": "<f4", "fortran_order": False, "shape": shape}
                            )
                        stream.write(values.tobytes())
                        if piece is pieces[-1] and name == "stress":
                            on_frame()
