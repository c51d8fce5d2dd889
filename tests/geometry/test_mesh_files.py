"""Each kind of mesh file, in each role."""

import os
from pathlib import Path

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import ROOT, body, sphere
from taichi_sim.model.model import Model
from thin_builders import cloth

MESHES = Path(os.environ.get("TAICHI_SIM_MESHES", ROOT.parent / "shared/data/meshes"))
pytestmark = pytest.mark.filterwarnings("error", "ignore::taichi_sim.SceneWarning")


def in_role(file, role):
    shape = {"type": "mesh", "file": file, "size": 0.2, "center": [0, 0, 0]}
    scene = {"duration": 0.002, "domain": {"min": [-1] * 3, "max": [1] * 3, "cell": 0.02}}
    if role == "collider":
        ball = body(sphere([0, 0.16, 0], 0.04))
        return scene | {"bodies": {"it": ball}, "colliders": {"mesh": {"shape": shape}}}
    return scene | {"bodies": {"it": (body if role == "solid" else cloth)(shape)}}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.PLY", "ply"),
        ("a.glb", "glb"),
        ("a.STL", "stl_ascii"),
        ("a.stl", "stl"),
        ("a.Obj", "obj"),
    ],
)
def test_two_cubes_in_any_format(name, kind, tmp_path, capfd):
    cube, parts = trimesh.creation.box([1, 1, 1]), trimesh.Scene()
    for x in (0, 1.5):
        parts.add_geometry(cube, transform=trimesh.transformations.translation_matrix([x, 0, 0]))
    (parts if kind == "glb" else parts.to_mesh()).export(tmp_path / name, kind)
    for role, size in (("solid", 2 * 0.08**3), ("cloth", 12 * 0.08**2)):
        sizes = Model(ts.load_scene(in_role(tmp_path / name, role))).bodies[0].sizes
        assert sizes.sum() == pytest.approx(size, rel=0.01)
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("role", ["solid", "collider", "cloth"])
@pytest.mark.parametrize(
    "file",
    [ROOT / "assets/starfish_mm.ply", *sorted(MESHES.glob("*.*"))],
    ids=lambda file: file.name,
)
def test_a_mesh_runs(file, role, capfd):
    """`TAICHI_SIM_MESHES` names a folder of more."""
    scene = in_role(file, role)
    if role == "cloth" and file.stem == "spot_control_quads":  # a mesh that cuts through itself
        with pytest.raises(ts.InputError, match="starts crossed with itself"):
            ts.simulate(scene)
        scene["bodies"]["it"]["self_collision"] = False
    assert np.isfinite(ts.simulate(scene).positions("it")).all()
    assert capfd.readouterr() == ("", "")
