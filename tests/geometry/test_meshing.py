"""Filling shapes with finite elements."""

import subprocess
import sys

import meshio
import numpy as np
import pytest
import trimesh
from PIL import Image

import taichi_sim as ts
from builders import box, sphere
from solid_builders import behind, solid, static, without
from taichi_sim.bodies.solid.morphing import Morph
from taichi_sim.bodies.solid.patches import voids
from taichi_sim.geometry.meshing import process
from taichi_sim.geometry.meshing.reentrant import reentrant_edges
from taichi_sim.geometry.simplices import node_coordinates
from taichi_sim.model.model import Model

longer = pytest.mark.longer
PART = without(box([0, 0, 0], [0.03, 0.02, 0.01]), box([0.001, 0.001, 0.001], [0.02, 0.019, 0.009]))
VOLUME = 6e-6 - 0.019 * 0.018 * 0.008
POSE = {"rotate": [20, -35, 50], "translate": [3, -1, 0.2]}


def built(shape, dimensions=3, **keys):
    return Model(ts.load_scene(static(dimensions, bodies={"it": solid(shape, **keys)}))).bodies[0]


def part_in_mm():
    inner = trimesh.creation.box(bounds=[[1, 1, 1], [20, 19, 9]])
    inner.invert()
    return trimesh.creation.box(bounds=[[0, 0, 0], [30, 20, 10]]) + inner


def test_thin_walls_a_void_and_a_regions_border_are_kept_and_cached(monkeypatch):
    end = {"region": behind(0, 0.0243, -1), "material": {"density": 2000}}
    body = built(PART, element_size=0.01, regions={"end": end})
    assert body.sizes.sum() == pytest.approx(VOLUME, rel=1e-9)
    assert len(voids(body.mesh)) == 1
    assert body.volumes[body.part_of == 1].sum() == pytest.approx(0.0057 * 2e-4, rel=1e-9)
    monkeypatch.setattr(process, "_in_a_process", None)
    assert np.array_equal(
        built(PART, element_size=0.01, regions={"end": end}).positions, body.positions
    )


@longer
def test_an_stl_gives_the_same_part_clean_or_dirty_or_divided(tmp_path):
    (mesh := part_in_mm()).export(tmp_path / "clean.stl")
    fine = mesh.subdivide().subdivide()
    faces = np.vstack([fine.faces[1:40, ::-1], fine.faces[30:]])  # a hole, flips and doubles
    trimesh.Trimesh(fine.vertices, faces, process=False).export(tmp_path / "dirty.stl")
    end = {"end": {"region": behind(0, 0.0243, -1), "material": {"density": 2000}}}
    for name, pose, regions in (("clean", POSE, {}), ("dirty", {}, {}), ("clean", {}, end)):
        shape = {"type": "mesh", "file": tmp_path / f"{name}.stl", "units": "mm"} | pose
        body = built(shape, element_size=0.01, regions=regions)
        assert body.sizes.sum() == pytest.approx(VOLUME, rel=0.01), name
        assert len(voids(body.mesh)) == 1
    assert body.volumes[body.part_of == 1].sum() == pytest.approx(0.0057 * 2e-4, rel=0.005)


@longer
def test_a_step_file_has_its_own_units_and_exact_curves(tmp_path):
    part = "o.Box((0, 0, 0), (30, 10, 10)) - o.Cylinder((15, 5, -1), o.Z, r=3, h=20)"
    program = f"import netgen.occ as o; ({part}).WriteStep('part.step')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
    shape = {"type": "mesh", "file": tmp_path / "part.step"}
    body = built(shape | POSE, element_size=0.005)
    assert body.sizes.sum() == pytest.approx(3e-6 - np.pi * 9e-8, rel=5e-4)
    assert np.abs(body.solid.distance(body.positions[body.faces.ravel()])).max() < 1e-4
    with pytest.raises(ts.InputError, match="states its own units"):
        built(shape | {"units": "in"})
    (tmp_path / "part.step").write_bytes((tmp_path / "part.step").read_bytes()[:2000])
    with pytest.raises(ts.InputError, match="is cut short"):
        built(shape)


@pytest.mark.parametrize("kind", ["vtk", "vtu", "msh", "inp"])
def test_a_file_of_tetrahedra_is_taken_as_it_is(kind, tmp_path):
    points = 10.0 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [9, 9, 9]])
    cells = [("tetra", [[0, 2, 1, 3], [1, 2, 3, 4]])]
    meshio.write_points_cells(
        file := tmp_path / f"a.{kind}", points, cells, file_format={"msh": "gmsh22"}.get(kind)
    )
    shape = {"type": "mesh", "file": file, "units": "mm"} | POSE
    body = built(shape)
    assert (len(body.sizes), body.sizes.sum()) == (14, pytest.approx(5e-7))
    with pytest.raises(ts.InputError, match="has its own elements"):
        built(shape, element_size=0.001)
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(ts.InputError, match=f"a.{kind}"):
        built(shape)


@longer
def test_a_picture_keeps_its_hole_and_its_island(tmp_path):
    x, y = np.mgrid[-100:100, -100:100] + 0.5
    radii = np.hypot(x, y)
    Image.fromarray(~((radii < 90) & ((radii > 60) | (radii < 30)))).save(tmp_path / "a.png")
    body = built({"type": "image", "file": tmp_path / "a.png", "scale": 1e-3}, 2)
    assert body.sizes.sum() == pytest.approx(np.pi * (0.09**2 - 0.06**2 + 0.03**2), rel=0.02)


def test_a_cavity_that_a_plane_of_symmetry_cuts_is_a_chamber():
    half = without(PART, behind(2, 0.005, -1))
    pins = {"middle": {"region": behind(2, 0.005, -1), "axes": ["z"]}}
    for chamber in ({}, {"at": [0.01, 0.01, 0.004]}):
        scene = static(
            bodies={
                "it": solid(
                    half, element_size=0.01, pins=pins, chambers={"air": chamber | {"pressure": 1}}
                )
            }
        )
        system = Model(ts.load_scene(scene)).system
        assert system.chambers[0].volume(system.start.positions) == pytest.approx(
            0.019 * 0.018 * 0.004
        )


def test_what_cannot_be_filled_is_refused(tmp_path, monkeypatch):
    sheet = trimesh.creation.box([10] * 3)
    trimesh.Trimesh(sheet.vertices, sheet.faces[:5]).export(tmp_path / "open.stl")
    with pytest.raises(ts.InputError, match=r"bodies\.it\.shape: .*no clear inside"):
        built({"type": "mesh", "file": tmp_path / "open.stl", "units": "mm"})
    monkeypatch.setenv("TAICHI_SIM_CACHE", str(tmp_path))
    monkeypatch.setattr(process, "PACKAGES", ("no_such_mesher",))
    with pytest.raises(ts.InputError, match=r"pip install '\.\[solids\]'"):
        built(sphere([0, 0, 0], 0.01))


@pytest.mark.parametrize("dimensions", [2, pytest.param(3, marks=longer)])
def test_elements_are_smaller_at_re_entrant_edges_alone(dimensions):
    step = without(
        box([0] * dimensions, [0.03] * dimensions),
        box([0.011, 0.013, -1][:dimensions], [1] * dimensions),
    )
    mesh = built(step, dimensions, element_size=0.008).mesh
    edges = mesh.nodes[reentrant_edges(mesh)]
    assert edges[..., :2] == pytest.approx(np.broadcast_to([0.011, 0.013], (len(edges), 3, 2)))
    lengths = np.linalg.norm(edges[:, 0] - edges[:, 1], axis=1)
    assert lengths.sum() == pytest.approx(0.03 * (dimensions - 2)) and lengths.max() < 0.006
    assert not len(
        reentrant_edges(
            built(
                without(sphere([0] * dimensions, 0.02), sphere([0] * dimensions, 0.01)), dimensions
            ).mesh
        )
    )


def test_a_leg_may_get_far_thinner_and_fold_no_element_at_its_corner():
    thick, thin = (
        built(without(box([0, 0], [0.03, 0.03]), box([0.011, leg], [1, 1])), 2, element_size=0.008)
        for leg in (0.013, 0.005)
    )
    mesh = thick.mesh
    moved = mesh.nodes + Morph(thick.spec.shape, mesh, thick.spacing).displacements(thin.spec.shape)
    assert np.linalg.det(mesh.jacobians(moved, node_coordinates(2))).min() > 0
