"""A file for each frame: PLY, OBJ, and ParaView's VTU with the PVD that lists them.

meshio cannot write OBJ groups, PLY edges or the active arrays of a VTU file. Nor can it write the
mark by which `is_frame` tells our files from a user's.
"""

import base64
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np

from taichi_sim.exports.pieces import BodyPiece, Piece, Sample
from taichi_sim.runs.playback import Playback

VTK_VERTEX, VTK_LINE, VTK_TRIANGLE = 1, 3, 5
VTK_QUADRATIC = {2: 22, 3: 24}
"""The types of finite elements, by their dimensions."""


class Joined:
    """All pieces of a frame as one mesh."""

    def __init__(self, pieces: list[Piece], index: int) -> None:
        self.index = index
        samples = [piece.sample(index) for piece in pieces]
        self.counts = [len(each.positions) for each in samples]
        self.starts = np.cumsum([0, *self.counts[:-1]])
        self.sample = Sample(
            *(
                np.concatenate([getattr(each, name) for each in samples])
                for name in ("positions", "velocities", "stress")
            )
        )
        self.owners = np.repeat(np.arange(len(pieces), dtype="<i4"), self.counts)
        self.faces, self.edges = (
            np.vstack(
                [
                    getattr(piece, name) + start
                    for piece, start in zip(pieces, self.starts, strict=True)
                ]
            ).astype("<i4")
            for name in ("faces", "edges")
        )


def frame_names(file: Path, count: int) -> list[str]:
    digits = max(len(str(count - 1)), 4)
    kind = ".vtu" if file.suffix.lower() == ".pvd" else file.suffix
    return [f"{file.stem}_{index:0{digits}}{kind}" for index in range(count)]


def is_frame(file: Path) -> bool:
    """Returns whether a file has the header of a frame from `write_sequence`."""
    marks = (b"# in metres\no ", b"\ncomment in metres\nelement", b'\n header_type="UInt64"><Unstr')
    with file.open("rb") as stream:
        start = stream.read(200)
    return any(mark in start for mark in marks)


def write_sequence(
    playback: Playback, pieces: list[Piece], file: Path, on_frame: Callable[[], None]
) -> None:
    kind = file.suffix.lower()
    names = frame_names(file, len(playback.times))
    for index, name in enumerate(names):
        with file.with_name(name).open("wb") as stream:
            stream.writelines(
                {".ply": _ply, ".obj": _obj, ".pvd": _vtu}[kind](pieces, Joined(pieces, index))
            )
        on_frame()
    if kind == ".pvd":
        sets = "".join(
            f'<DataSet timestep="{time:.9g}" file={quoteattr(name)}/>\n'
            for time, name in zip(playback.times, names, strict=True)
        )
        head = '<?xml version="1.0"?>\n<VTKFile type="Collection" version="1.0">\n'
        file.write_text(f"{head}<Collection>\n{sets}</Collection>\n</VTKFile>\n", encoding="utf-8")


def _ply(pieces: list[Piece], mesh: Joined) -> Iterator[bytes]:
    sample = mesh.sample
    header = ["ply", "format binary_little_endian 1.0", "comment in metres"]
    header += [
        f"element vertex {len(mesh.owners)}",
        *(f"property float {name}" for name in ("x", "y", "z", "vx", "vy", "vz", "stress", "body")),
    ]
    if len(mesh.faces):
        header += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices"]
    if len(mesh.edges):
        header += [
            f"element edge {len(mesh.edges)}",
            "property int vertex1",
            "property int vertex2",
        ]
    faces = np.zeros(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    yield "\n".join([*header, "end_header\n"]).encode()
    yield (
        np.column_stack([sample.positions, sample.velocities, sample.stress, mesh.owners])
        .astype("<f4")
        .tobytes()
    )
    yield from (faces.tobytes(), mesh.edges.tobytes())


def _obj(pieces: list[Piece], mesh: Joined) -> Iterator[bytes]:
    yield b"# in metres\n"
    is_textured, first_uv = any(each.uvs is not None for each in pieces), 1
    for piece, start, count in zip(pieces, mesh.starts, mesh.counts, strict=True):
        yield f"o {piece.name}\n".encode()
        faces = piece.faces + start + 1
        tables = {"v %.7g %.7g %.7g\n": mesh.sample.positions[start : start + count]}
        if is_textured:
            uvs, corners = _indexed_uvs(piece, count)
            tables["vt %.7g %.7g\n"] = uvs
            tables["f %d/%d %d/%d %d/%d\n"] = np.stack([faces, corners + first_uv], axis=-1)
            first_uv += len(uvs)
        else:
            tables["f %d %d %d\n"] = faces
        tables["l %d %d\n"] = piece.edges + start + 1
        yield from (
            ((row * len(table)) % tuple(table.ravel().tolist())).encode()
            for row, table in tables.items()
        )


def _indexed_uvs(piece: Piece, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a list of UVs, and the index in it of each face's corners, (faces, 3).

    Some readers, such as meshio, need one UV for each of the `count` vertices, in their order. So
    only a seam adds more, and a body with no UVs gets zeros.
    """
    uvs, corners = np.zeros((count, 2)), piece.faces.copy()
    if piece.uvs is None:
        return uvs, corners
    uvs[corners] = piece.uvs
    on_seam = (uvs[corners] != piece.uvs).any(axis=-1)
    more, which = np.unique(piece.uvs[on_seam], axis=0, return_inverse=True)
    corners[on_seam] = count + which.ravel()
    return np.vstack([uvs, more]), corners


def _vtu(pieces: list[Piece], mesh: Joined) -> Iterator[bytes]:
    def array(name: str, values: np.ndarray) -> str:
        kind = {"f": "Float32", "i": "Int32", "u": "UInt8"}[values.dtype.kind]
        data = values.tobytes()
        text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()
        shape = f'type="{kind}" Name="{name}" NumberOfComponents="{values[0].size}"'
        return f'<DataArray {shape} format="binary">{text}</DataArray>'

    is_meshed = np.array([bool(each.mesh) for each in pieces])[mesh.owners]
    loose = np.setdiff1d(np.flatnonzero(~is_meshed), np.append(mesh.faces, mesh.edges))
    faces = mesh.faces[~is_meshed[mesh.faces[:, 0]]]
    cells = {VTK_VERTEX: loose[:, None], VTK_LINE: mesh.edges, VTK_TRIANGLE: faces}
    tensors, forces = (np.zeros((len(is_meshed), size), "<f4") for size in (9, 3))
    for piece, start, count in zip(pieces, mesh.starts, mesh.counts, strict=True):
        if piece.forces is not None:
            forces[start : start + count] = piece.forces[mesh.index]
        if isinstance(piece, BodyPiece) and piece.mesh:
            kind, own = VTK_QUADRATIC[piece.mesh.dimensions], piece.mesh.cells + start
            cells[kind] = np.vstack([cells.get(kind, own[:0]), own])
            tensors[start : start + count] = piece.stress_tensors(mesh.index)
    counts, widths = np.transpose([each.shape for each in cells.values()])
    lines = [
        '<?xml version="1.0"?>',
        '<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian"',
        ' header_type="UInt64"><UnstructuredGrid>',
        f'<Piece NumberOfPoints="{len(mesh.owners)}" NumberOfCells="{sum(counts)}">',
        f"<Points>{array('points', mesh.sample.positions)}</Points><Cells>",
        array(
            "connectivity", np.concatenate([each.ravel() for each in cells.values()]).astype("<i4")
        ),
        array("offsets", np.cumsum(np.repeat(widths, counts)).astype("<i4")),
        array("types", np.repeat(list(cells), counts).astype("u1")),
        '</Cells><PointData Scalars="stress" Vectors="velocity">',
        array("velocity", mesh.sample.velocities),
        array("stress", mesh.sample.stress),
        array("body", mesh.owners),
        *([array("cauchy_stress", tensors)] if is_meshed.any() else []),
        *([array("force", forces)] if any(each.forces is not None for each in pieces) else []),
        "</PointData></Piece></UnstructuredGrid></VTKFile>",
    ]
    return (f"{line}\n".encode() for line in lines)
