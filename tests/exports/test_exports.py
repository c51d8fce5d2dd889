"""Each format is read back by a library other than its writer, where there is one."""

import json
from xml.etree import ElementTree

import meshio
import numpy as np
import pygltflib
import pytest
import trimesh
from pxr import Usd, UsdGeom

import taichi_sim as ts
import thin_builders
from builders import block, bouncing, box
from rigid_builders import rigid
from taichi_sim.api.exporting import export
from taichi_sim.api.rendering import render

SCENES = {
    "mpm": bouncing(3) | {"gravity": [0, 0, -9.81]},
    "2D": bouncing(2),
    "thin": thin_builders.everything(),
}


@pytest.fixture(params=SCENES)
def run(request, tmp_path):
    return ts.simulate(SCENES[request.param], tmp_path / "run")


def exported(folder, name, **keys):
    export(
        folder / "run",
        folder / "out" / name,
        **{"surface": False, "units": None, "force": False, "progress": False} | keys,
    )
    return folder / "out" / name


def joined(run, series, frame):
    values = np.vstack([getattr(run, series)(name)[frame] for name in run.summary["bodies"]])
    return pytest.approx(np.pad(values, ((0, 0), (0, 3 - values.shape[1]))), abs=1e-6)


def test_paraview(run, tmp_path):
    sets = ElementTree.parse(exported(tmp_path, "a & b.pvd")).findall(".//DataSet")
    assert [float(each.get("timestep")) for each in sets] == pytest.approx(run.times)
    mesh = meshio.read(tmp_path / "out" / sets[-1].get("file"))
    assert mesh.points == joined(run, "positions", -1)
    assert mesh.point_data["velocity"] == joined(run, "velocities", -1)
    assert mesh.point_data["stress"].max() > 0
    assert set(mesh.cells_dict) == (
        {"line", "triangle"} if "cord" in run.summary["bodies"] else {"vertex"}
    )


def test_ply_and_obj(run, tmp_path):
    exported(tmp_path, "f.ply"), exported(tmp_path, "f.obj")
    assert len(list((tmp_path / "out").iterdir())) == 2 * len(run.times)
    ply = trimesh.load(tmp_path / "out/f_0003.ply", process=False)
    obj = meshio.read(tmp_path / "out/f_0003.obj")
    assert ply.vertices == joined(run, "positions", 3)
    assert obj.points == joined(run, "positions", 3)
    if "under" in run.summary["bodies"]:
        for faces in (ply.faces, obj.cells[0].data):
            np.testing.assert_array_equal(faces[: len(run.faces("under"))], run.faces("under"))


@pytest.mark.parametrize("kind", ["usdc", "usda"])
def test_usd(kind, run, tmp_path):
    stage = Usd.Stage.Open(str(exported(tmp_path, f"run.{kind}")))
    assert UsdGeom.GetStageMetersPerUnit(stage) == 1
    assert UsdGeom.GetStageUpAxis(stage) == ("Z" if run.scene.gravity[1] == 0 else "Y")
    assert stage.GetEndTimeCode() / stage.GetTimeCodesPerSecond() == pytest.approx(run.times[-1])
    prims = [UsdGeom.PointBased(each) for each in stage.GetDefaultPrim().GetChildren()]
    assert np.vstack([each.GetPointsAttr().Get(2) for each in prims]) == joined(run, "positions", 2)


def test_npz(run, tmp_path):
    with np.load(exported(tmp_path, "run.npz")) as arrays:
        np.testing.assert_array_equal(arrays["times"], run.times)
        np.testing.assert_array_equal(arrays["markers.corner"], run.marker("corner"))
        for name in run.summary["bodies"]:
            assert arrays[f"{name}/positions"] == pytest.approx(run.positions(name), abs=1e-6)


def test_gltf(run, tmp_path):
    file = exported(tmp_path, "run.glb")
    gltf = pygltflib.GLTF2().load(file)

    def read(index):
        accessor = gltf.accessors[index]
        start = gltf.bufferViews[accessor.bufferView].byteOffset
        width = 3 if accessor.type == "VEC3" else 1
        return np.frombuffer(gltf.binary_blob(), "<f4", accessor.count * width, start).reshape(
            -1, width
        )

    sampler = gltf.animations[0].samplers[0]
    primitive = gltf.meshes[0].primitives[0]
    assert read(sampler.input)[:, 0] == pytest.approx(run.times)
    weights = read(sampler.output).reshape(len(run.times), -1)[-1]
    moves = (
        weight * read(target["POSITION"])
        for weight, target in zip(weights, primitive.targets, strict=True)
    )
    end, name = read(primitive.attributes.POSITION) + sum(moves), gltf.meshes[0].name
    if name == "under":
        assert end == pytest.approx(run.positions(name)[-1], abs=1e-6)
    else:  # its skin passes through the marker at its corner
        assert (
            np.linalg.norm(end[:, : run.scene.dimensions] - run.marker("corner")[-1], axis=1).min()
            < 0.005
        )
    assert len(trimesh.load(file).geometry) == len(run.summary["bodies"])


def textured_corners(file):
    """Returns the x, y, z, u and v of each triangle's corners."""
    if file.suffix == ".usda":
        stage = Usd.Stage.Open(str(file))
        mesh = UsdGeom.Mesh(stage.GetDefaultPrim().GetChildren()[0])
        points = np.array(mesh.GetPointsAttr().Get(0))[mesh.GetFaceVertexIndicesAttr().Get()]
        return np.hstack([points, UsdGeom.PrimvarsAPI(mesh).GetPrimvar("st").Get()])
    (mesh,) = trimesh.load_scene(file, process=False).dump()
    return np.hstack([mesh.vertices, mesh.visual.uv])[mesh.faces.ravel()]


@pytest.mark.parametrize("name", ["f.obj", "f.glb", "f.usda"])
def test_a_cloth_keeps_its_uvs_across_a_seam(name, tmp_path):
    """The sleeve is closed, so the vertices at its seam have both u = 0 and u = 1."""
    uvs = np.mgrid[:9, :2].reshape(2, -1).T / [8, 1]
    angles = 2 * np.pi * uvs[:, 0]
    points = 0.05 * np.column_stack([np.cos(angles), uvs[:, 1], np.sin(angles)]).round(9)
    faces = (np.arange(0, 16, 2)[:, None] + [0, 1, 3, 0, 3, 2]).reshape(-1, 3)
    lines = [f"v {x} {y} {z}" for x, y, z in points[:16]] + [f"vt {u} {v}" for u, v in uvs]
    lines += ["f " + " ".join(f"{at % 16 + 1}/{at + 1}" for at in face) for face in faces]
    (tmp_path / "sleeve.obj").write_text("\n".join(lines))
    sleeve = thin_builders.cloth({"type": "mesh", "file": tmp_path / "sleeve.obj"})
    ts.simulate(thin_builders.scene(0.02, {"it": sleeve}), tmp_path / "run")
    exported(tmp_path, name)
    found = textured_corners(min((tmp_path / "out").iterdir()))
    expected = np.hstack([points, uvs])[faces.ravel()]
    distances = np.abs(found[:, None] - expected).max(axis=-1)
    assert len(found) == len(expected)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-6


def test_a_design_in_other_units(command, tmp_path):
    ts.simulate(block(3), tmp_path / "run")
    assert json.loads(command("export", "run", "-o", "part.stl", "--units", "cm", "--json").stdout)[
        "files"
    ] == ["part.stl"]
    mesh = trimesh.load(tmp_path / "part.stl")
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(1000, rel=0.01)


def test_a_design_in_2d_becomes_a_plate(command, tmp_path):
    scene = block(2, duration=0.02)
    square = scene["bodies"]["block"]["shape"]
    middle = np.mean([square["min"], square["max"]], axis=0).tolist()
    hole = {"type": "sphere", "center": middle, "radius": 0.03}
    scene["bodies"]["block"]["shape"] = {"type": "difference", "of": [square, hole]}
    del scene["markers"]
    ts.simulate(scene, tmp_path / "run")
    command("export", "run", "-o", "plate.stl", "--thickness", "0.004")
    mesh = trimesh.load(tmp_path / "plate.stl")
    assert mesh.is_volume
    assert mesh.euler_number == 0
    assert mesh.extents == pytest.approx([100, 100, 4], rel=1e-3)
    assert mesh.volume == pytest.approx(4 * (100**2 - np.pi * 30**2), rel=0.02)
    with pytest.warns(ts.SceneWarning, match="is in metres"):
        exported(tmp_path, "deep.stl", thickness=4)


@pytest.mark.parametrize(
    ("dimensions", "name", "thickness", "cause"),
    [
        (2, "a.stl", None, "with --thickness"),
        (2, "a.stl", 0, "above 0"),
        (2, "a.stl", np.nan, "above 0"),
        (2, "a.glb", 0.01, "for the .stl"),
        (3, "a.stl", 0.01, "this one is in 3D"),
    ],
)
def test_a_thickness_that_does_not_fit_is_refused(dimensions, name, thickness, cause, tmp_path):
    ts.simulate(block(dimensions, duration=0.02), tmp_path / "run")
    with pytest.raises(ts.InputError, match=cause):
        exported(tmp_path, name, thickness=thickness)


def test_a_killed_run_exports_and_renders_up_to_its_last_whole_frame(tmp_path):
    run = ts.simulate(bouncing(), tmp_path / "run")
    exported(tmp_path, "f.ply")
    third, file = run.positions("block")[2].copy(), tmp_path / "run/trajectory.npy"
    frame_bytes = np.load(file).itemsize
    file.write_bytes(file.read_bytes()[: -5 * frame_bytes // 2])
    with np.load(exported(tmp_path, "run.npz")) as arrays:
        assert arrays["block/positions"][2:] == pytest.approx(third[None], abs=1e-6)
    assert render(tmp_path / "run", tmp_path / "run.mp4", size=(64, 64))["frames"] == 3
    with pytest.raises(ts.InputError, match="--force"):
        exported(tmp_path, "f.ply")
    exported(tmp_path, "f.ply", force=True)
    assert len(list((tmp_path / "out").glob("f_*"))) == 3


def test_a_body_that_is_nowhere_half_full_is_exported_whole(tmp_path):
    scene = block(3)
    scene["bodies"]["block"]["occupancy"] = {
        "positions": [[0, 0, 0], [0.1, 0, 0]],
        "values": [0.3, 0.4],
    }
    ts.simulate(scene, tmp_path / "run")
    for name, volume in (("it.stl", 1e6), ("it.glb", 1e-3)):
        assert trimesh.load(exported(tmp_path, name)).volume == pytest.approx(volume, rel=0.01)


@pytest.mark.longer
@pytest.mark.parametrize("ending", ["glb", "pvd", "usda", "npz", "obj"])
def test_rigid_bodies_and_water_are_exported(ending, tmp_path):
    scene = block(3, duration=0.04, gravity=[0, 0, 0])
    scene["bodies"]["block"]["material"] = {"model": "fluid", "bulk_modulus": 1e4}
    scene["bodies"]["plank"] = rigid(
        box([-0.3, -0.31, -0.31], [-0.1, -0.29, -0.29]), angular_velocity=[0, 0, np.pi / 0.08]
    )
    ts.simulate(scene, tmp_path / "run")
    file = exported(tmp_path, f"all.{ending}", surface=ending == "obj")
    if ending in ("glb", "usda", "npz"):
        assert b"plank" in file.read_bytes()
    if ending == "pvd":
        assert set(meshio.read(file.parent / "all_0002.vtu").cells_dict) == {"vertex", "triangle"}
    if ending == "obj":
        parts = trimesh.load(tmp_path / "out" / "all_0002.obj", force="mesh").split()
        *water, plank = sorted(parts, key=lambda part: part.volume)
        assert plank.extents == pytest.approx([0.02, 0.2, 0.02], abs=1e-3)
        assert sum(grain.volume for grain in water) == pytest.approx(1e-3, rel=0.3)
