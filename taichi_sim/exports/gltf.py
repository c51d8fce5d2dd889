"""Binary glTF 2.0, which Blender and Unity play. A robot is a tree of moving nodes. Any other
body has a morph target for each frame.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pygltflib as gltf
from scipy.spatial.transform import Rotation

from taichi_sim.errors import InputError
from taichi_sim.exports.pieces import BodyPiece, Piece
from taichi_sim.geometry.tessellation import vertex_normals
from taichi_sim.runs.playback import Playback
from taichi_sim.viz.camera import up_of

LARGEST = 2**31
"""The largest file [bytes]. The format allows twice this, but its readers do not."""


class _GltfFile:
    """A glTF document, and the arrays of its binary buffer."""

    def __init__(self) -> None:
        self.tree, self.data = gltf.GLTF2(asset=gltf.Asset(generator="taichi-sim")), bytearray()

    def add(self, values: np.ndarray, use: int | None = gltf.ARRAY_BUFFER) -> int:
        """Appends an array, and returns the index of its accessor."""
        is_index, index = use == gltf.ELEMENT_ARRAY_BUFFER, len(self.tree.accessors)
        values = values.astype("<u4" if is_index else "<f4").reshape(len(values), -1)
        self.tree.bufferViews.append(
            gltf.BufferView(
                buffer=0, byteOffset=len(self.data), byteLength=values.nbytes, target=use
            )
        )
        self.tree.accessors.append(
            gltf.Accessor(
                bufferView=index,
                componentType=gltf.UNSIGNED_INT if is_index else gltf.FLOAT,
                count=len(values),
                type=(gltf.SCALAR, gltf.VEC2, gltf.VEC3, gltf.VEC4)[values.shape[1] - 1],
                min=values.min(axis=0).tolist(),
                max=values.max(axis=0).tolist(),
            )
        )
        self.data += values.tobytes()
        return index


def write_gltf(
    playback: Playback, pieces: list[Piece], file: Path, on_frame: Callable[[], None]
) -> None:
    document, frames = _GltfFile(), len(playback.times)
    robots = [each for each in pieces if isinstance(each, BodyPiece) and each.links]
    tree, pieces = document.tree, [each for each in pieces if len(each.faces) and not each.links]
    if sum(24 * frames * len(each.positions(0)) for each in pieces) + 4 * frames**2 > LARGEST:
        raise InputError("the run is too large for glTF", fix="Use .usdc, or a lower `fps`.")
    splits = {piece: _split(piece) for piece in pieces}
    rest, channels = [_shape(piece, splits[piece][0], 0) for piece in pieces], []
    for at, (piece, start) in enumerate(zip(pieces, rest, strict=True)):
        attributes = gltf.Attributes(**{name: document.add(each) for name, each in start.items()})
        _, corners, uvs = splits[piece]
        attributes.TEXCOORD_0 = None if uvs is None else document.add(uvs)
        indices = document.add(corners, gltf.ELEMENT_ARRAY_BUFFER)
        primitive = gltf.Primitive(attributes=attributes, indices=indices, material=at)
        tree.meshes.append(gltf.Mesh(name=piece.name, primitives=[primitive]))
        tree.nodes.append(gltf.Node(name=piece.name, mesh=at))
        tree.materials.append(_material(piece.name, piece.color))
        target = gltf.AnimationChannelTarget(node=at, path="weights")
        channels.append(gltf.AnimationChannel(sampler=0, target=target))
    for index in range(frames):
        for piece, start, mesh in zip(pieces, rest, tree.meshes, strict=True):
            changes = {
                name: document.add(each - start[name])
                for name, each in _shape(piece, splits[piece][0], index).items()
            }
            mesh.primitives[0].targets.append(changes)
        on_frame()
    times, roots = document.add(playback.times, None), list(range(len(pieces)))
    tree.animations.append(animation := gltf.Animation(name="run", channels=channels))
    if pieces:
        weights = document.add(np.eye(frames).ravel(), None)
        animation.samplers.append(gltf.AnimationSampler(input=times, output=weights))
    for robot in robots:
        roots.append(
            _add_links(document, robot, np.array([*map(robot.link_poses, range(frames))]), times)
        )
    upright = Rotation.align_vectors([0, 1, 0], up_of(playback))[0].as_quat().tolist()
    tree.nodes.append(gltf.Node(name="run", children=roots, rotation=upright))
    tree.scenes, tree.scene = [gltf.Scene(nodes=[len(tree.nodes) - 1])], 0
    tree.buffers = [gltf.Buffer(byteLength=len(document.data))]
    tree.set_binary_blob(document.data)
    tree.save_binary(file)


def _material(name: str, color: np.ndarray) -> gltf.Material:
    look = gltf.PbrMetallicRoughness(
        baseColorFactor=[*(color**2.2).tolist(), 1], metallicFactor=0, roughnessFactor=0.6
    )
    return gltf.Material(name=name, doubleSided=True, pbrMetallicRoughness=look)


def _add_links(document: _GltfFile, robot: BodyPiece, poses: np.ndarray, times: int) -> int:
    """Adds a robot whose links have these `poses` in each frame, and returns its node."""
    tree, (animation,), root = document.tree, document.tree.animations, len(document.tree.nodes)
    tree.nodes.append(gltf.Node(name=robot.name))
    for part, color, own in zip(robot.links.parts, robot.colors, poses.swapaxes(0, 1), strict=True):
        turns = Rotation.from_matrix(own[:, :3, :3]).as_quat()
        flips = np.where(np.sum(turns[1:] * turns[:-1], axis=1) < 0, -1, 1)
        paths = {
            "translation": own[:, :3, 3],
            "rotation": turns * np.cumprod(np.r_[1, flips])[:, None],
        }
        node = gltf.Node(name=part.name, **{path: each[0].tolist() for path, each in paths.items()})
        for path, values in paths.items():
            target = gltf.AnimationChannelTarget(node=len(tree.nodes), path=path)
            animation.channels.append(
                gltf.AnimationChannel(sampler=len(animation.samplers), target=target)
            )
            animation.samplers.append(
                gltf.AnimationSampler(input=times, output=document.add(values, None))
            )
        if len(part.faces):
            shape = {"POSITION": part.vertices, "NORMAL": _normals(part.vertices, part.faces)}
            attributes = gltf.Attributes(
                **{name: document.add(each) for name, each in shape.items()}
            )
            indices = document.add(part.faces.ravel(), gltf.ELEMENT_ARRAY_BUFFER)
            primitive = gltf.Primitive(
                attributes=attributes, indices=indices, material=len(tree.materials)
            )
            node.mesh = len(tree.meshes)
            tree.meshes.append(gltf.Mesh(name=part.name, primitives=[primitive]))
            tree.materials.append(_material(part.name, color))
        tree.nodes[root + 1 + part.parent].children.append(len(tree.nodes))
        tree.nodes.append(node)
    return root


def _split(piece: Piece) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Returns the piece's vertex for each of the file's, the faces' corners, and the UVs. A vertex
    has one UV here, so those on a seam are doubled. Its v runs downwards."""
    if piece.uvs is None:
        return slice(None), piece.faces.ravel(), None
    rows = np.column_stack([piece.faces.ravel(), piece.uvs.reshape(-1, 2)])
    own, corners = np.unique(rows, axis=0, return_inverse=True)
    return own[:, 0].astype(int), corners.ravel(), own[:, 1:] * [1, -1] + [0, 1]


def _shape(piece: Piece, vertices: Any, index: int) -> dict[str, np.ndarray]:
    positions = piece.positions(index)
    return {"POSITION": positions[vertices], "NORMAL": _normals(positions, piece.faces)[vertices]}


def _normals(positions: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = vertex_normals(positions.astype(float), faces)
    normals[~normals.any(axis=1)] = [0, 1, 0]  # The format requires unit normals.
    return normals
