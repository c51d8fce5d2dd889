"""OpenUSD, with time samples. A time code is a frame."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.errors import Error, needing_extra
from taichi_sim.exports.pieces import BodyPiece, Piece
from taichi_sim.runs.playback import Playback
from taichi_sim.viz.camera import up_of


def write_usd(
    playback: Playback, pieces: list[Piece], file: Path, on_frame: Callable[[], None]
) -> None:
    with needing_extra("usd", "OpenUSD"):
        from pxr import Gf, Sdf, Tf, Usd, UsdGeom
    stage = Usd.Stage.CreateInMemory()
    fps = playback.model.scene.fps
    up = up_of(playback)
    codes = np.round(playback.times * fps, 6)
    axis = "Z" if abs(up[2]) > abs(up[1]) else "Y"
    UsdGeom.SetStageUpAxis(stage, axis)
    UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    stage.SetTimeCodesPerSecond(fps)
    stage.SetFramesPerSecond(fps)
    stage.SetStartTimeCode(0)
    stage.SetEndTimeCode(codes[-1])
    root = UsdGeom.Xform.Define(stage, "/run")
    upright = np.eye(3)["XYZ".index(axis)]
    stage.SetDefaultPrim(root.GetPrim())
    if not np.allclose(up, upright):
        root.AddTransformOp().Set(
            Gf.Matrix4d().SetRotate(Gf.Rotation(Gf.Vec3d(*up), Gf.Vec3d(*upright)))
        )

    for robot in (each for each in pieces if isinstance(each, BodyPiece) and each.links):
        _add_links(stage, robot, codes)
    prims, pieces = [], [each for each in pieces if not each.links]
    for piece in pieces:
        prim = _define(UsdGeom, stage, _free_path(stage, "/run", piece.name), piece)
        prim.GetPrim().SetDisplayName(piece.name)
        prim.CreateDisplayColorAttr([tuple((piece.color**2.2).tolist())])
        if piece.forces is not None:
            force = prim.GetPrim().CreateAttribute("force", Sdf.ValueTypeNames.Vector3d)
            for code, each in zip(codes, piece.forces.tolist(), strict=True):
                force.Set(Gf.Vec3d(*each), code)
        prims.append(
            (
                prim,
                UsdGeom.PrimvarsAPI(prim).CreatePrimvar(
                    "stress", Sdf.ValueTypeNames.FloatArray, "vertex"
                ),
            )
        )
    for index, code in enumerate(codes):
        for piece, (prim, stress) in zip(pieces, prims, strict=True):
            sample = piece.sample(index)
            prim.GetPointsAttr().Set(sample.positions, code)
            prim.GetVelocitiesAttr().Set(sample.velocities, code)
            corners = [
                sample.positions.min(axis=0) - piece.width,
                sample.positions.max(axis=0) + piece.width,
            ]
            prim.GetExtentAttr().Set(np.array(corners), code)
            stress.Set(sample.stress, code)
        on_frame()
    try:
        stage.GetRootLayer().Export(str(file))
    except Tf.ErrorException as error:
        raise Error(f"{file.name} cannot be written: {error}") from error


def _free_path(stage: Any, parent: str, name: str) -> str:
    from pxr import Tf

    path = f"{parent}/{Tf.MakeValidIdentifier(name)}"
    while stage.GetPrimAtPath(path):
        path += "_"
    return path


def _add_links(stage: Any, robot: BodyPiece, codes: np.ndarray) -> None:
    """Adds a transform for each link within its parent's, with its mesh."""
    from pxr import Gf, UsdGeom

    paths = {-1: _free_path(stage, "/run", robot.name)}
    UsdGeom.Xform.Define(stage, paths[-1]).GetPrim().SetDisplayName(robot.name)
    poses = np.array([*map(robot.link_poses, range(len(codes)))])
    for at, (part, color) in enumerate(zip(robot.links.parts, robot.colors, strict=True)):
        paths[at] = _free_path(stage, paths[part.parent], part.name)
        transform = UsdGeom.Xform.Define(stage, paths[at]).AddTransformOp()
        for code, pose in zip(codes, poses[:, at], strict=True):
            transform.Set(Gf.Matrix4d(pose.T.tolist()), code)
        if len(part.faces):
            mesh = _mesh(UsdGeom, stage, f"{paths[at]}/shape", part.faces)
            mesh.CreatePointsAttr(part.vertices.astype("<f4"))
            mesh.CreateExtentAttr(
                np.array([part.vertices.min(axis=0), part.vertices.max(axis=0)], "<f4")
            )
            mesh.CreateDisplayColorAttr([tuple((color**2.2).tolist())])


def _mesh(geometry: Any, stage: Any, path: str, faces: np.ndarray) -> Any:
    prim = geometry.Mesh.Define(stage, path)
    prim.CreateFaceVertexCountsAttr([3] * len(faces))
    prim.CreateFaceVertexIndicesAttr(faces.ravel().tolist())
    prim.CreateSubdivisionSchemeAttr("none")
    prim.CreateDoubleSidedAttr(True)
    return prim


def _define(geometry: Any, stage: Any, path: str, piece: Piece) -> Any:
    if len(piece.faces):
        prim = _mesh(geometry, stage, path, piece.faces)
        if piece.uvs is not None:
            from pxr import Sdf

            kind = Sdf.ValueTypeNames.TexCoord2fArray
            uvs = geometry.PrimvarsAPI(prim).CreatePrimvar("st", kind, "faceVarying")
            uvs.Set(piece.uvs.reshape(-1, 2).astype("<f4"))
        return prim
    if len(piece.edges):
        prim = geometry.BasisCurves.Define(stage, path)
        prim.CreateTypeAttr("linear")
        prim.CreateCurveVertexCountsAttr([len(piece.positions(0))])
        prim.CreateWrapAttr("periodic" if piece.edges[-1, 1] == 0 else "nonperiodic")
    else:
        prim = geometry.Points.Define(stage, path)
    prim.CreateWidthsAttr([piece.width] * len(piece.positions(0)))
    prim.SetWidthsInterpolation("vertex")
    return prim
