"""The exact surfaces of obstacles: their triangles, their ridges, and what pierces them."""

import igl
import ipctk
import numpy as np
import pytest
import trimesh

from taichi_sim.geometry.distances import Sampled, Triangles
from taichi_sim.geometry.meshes import MeshSolid, border_of
from taichi_sim.geometry.piercing import obstruction_of
from taichi_sim.geometry.pseudonormals import edges_of
from taichi_sim.geometry.ridges import find_ridges
from taichi_sim.geometry.sampling import lattice
from taichi_sim.geometry.solids import Kind, Primitive

RADIUS = 0.0005


def piece_of(mesh):
    """Its field is 0 everywhere, and so leaves every point to the triangles."""
    triangles = Triangles(np.array(mesh.vertices), np.array(mesh.faces), mesh.is_watertight)
    return Sampled(
        *(Kind.SAMPLED, np.zeros(3), np.eye(3), np.ones(3)),
        values=np.zeros((4, 4, 4)),
        triangles=triangles,
        radii=(RADIUS,),
        digest=str(hash(mesh)),
    )


def along(ridges):
    start, end = ridges.vertices[ridges.edges.T]
    return (start + np.linspace(0, 1, 11)[:, None, None] * (end - start)).reshape(-1, 3)


def test_a_face_without_area_goes_and_leaves_no_slit():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.5, 0, 0]])
    faces = np.array([[0, 2, 1], [0, 4, 3], [4, 1, 3], [1, 2, 3], [2, 0, 3], [0, 1, 4]])
    mesh = trimesh.Trimesh(*MeshSolid(vertices, faces).without_slivers(), process=False)
    assert mesh.area_faces.min() > 0.1
    assert not len(border_of(mesh.faces))
    assert mesh.volume == pytest.approx(1 / 6)


def test_a_finely_divided_box_has_the_ridges_of_a_box():
    ridges = find_ridges(piece_of(trimesh.creation.box([0.002, 0.2, 0.3]).subdivide().subdivide()))
    assert len(ridges.edges) == 12
    np.testing.assert_allclose(np.abs(ridges.vertices), [[0.001, 0.1, 0.15]] * 8, atol=1e-7)


def test_a_concave_edge_is_a_ridge_only_on_a_sheet():
    outline = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]) / 10
    fan = [[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 4, 5]]
    bracket = trimesh.creation.extrude_triangulation(outline, np.array(fan), 0.1)
    assert len(find_ridges(piece_of(bracket)).edges) == 17
    bracket.update_faces(np.abs(bracket.face_normals[:, 2]) < 0.5)
    assert len(find_ridges(piece_of(bracket)).edges) == 18


def test_a_fine_mesh_has_few_ridges_and_keeps_its_wire_and_its_tip(measured):
    ball = trimesh.creation.icosphere(5, 0.03)
    ball.vertices[0] *= 1.5
    wire = trimesh.creation.cylinder(1e-4, 0.2, sections=16).apply_translation([0.05, 0, 0])
    mesh = ball + wire
    ridges = find_ridges(piece_of(mesh))
    assert measured("ridges", len(ridges.edges)) < len(mesh.edges_unique) / 8
    squared = igl.point_mesh_squared_distance(along(ridges), mesh.vertices, mesh.faces)[0]
    assert measured("off the surface [radii]", squared.max() ** 0.5 / RADIUS) < 0.3
    for tip in (ball.vertices[0], [0.05, 0, 0.1], [0.05, 0, -0.1]):
        assert np.linalg.norm(ridges.vertices - tip, axis=1).min() < RADIUS / 2


def test_the_ridges_of_a_distance_field_are_its_convex_edges():
    low, half = np.full(3, -0.033), np.full(3, 0.03)
    points = low + 0.003 * lattice(np.full(3, 23))
    values = _primitive(Kind.BOX, [0.02] * 3).distance(points).reshape(23, 23, 23)
    frame = Kind.SAMPLED, np.zeros(3), np.eye(3), half
    ridges = find_ridges(Sampled(*frame, values=values, radii=(RADIUS,), digest="cube"))
    for middle in ([0.02, 0.02, 0], [0, -0.02, 0.02], [-0.02, 0, -0.02]):
        segments = ridges.edges[:, [0, 1, 1]]
        squared = igl.point_mesh_squared_distance(np.array([middle]), ridges.vertices, segments)[0]
        assert squared[0] < 0.002**2


def test_a_closed_mesh_has_exact_moments_unless_its_parts_overlap():
    turn = trimesh.transformations.euler_matrix(0.3, 0.5, 0.7)
    foil = trimesh.creation.box([0.1, 1e-5, 0.2], turn).apply_translation([1, 2, 3])
    volume, center, spread = MeshSolid(foil.vertices, foil.faces).exact_moments()
    assert (volume, *center) == pytest.approx((2e-7, 1, 2, 3))
    assert np.linalg.eigvalsh(spread) == pytest.approx([0, 0.01 / 12, 0.04 / 12], abs=1e-9)
    both = trimesh.creation.box() + trimesh.creation.box().apply_translation([0.5, 0.1, 0.1])
    assert MeshSolid(both.vertices, both.faces).exact_moments() is None


def _primitive(kind, half, rounding=0.0):
    return Primitive(kind, np.zeros(3), np.eye(3), np.array(half), rounding)


def _solids():
    needle, disc = [0.001, 0.002, 0.05], [0.0002, 0.02, 0.02]
    along_x = trimesh.transformations.rotation_matrix(np.pi / 2, [0, 1, 0])
    ring, bowl = trimesh.creation.torus(0.03, 0.004), trimesh.creation.icosphere(2, 0.02)
    bowl.update_faces(bowl.triangles_center[:, 1] < 0)
    return {
        "box": (_primitive(Kind.BOX, needle), trimesh.creation.box(2 * np.array(needle))),
        "sphere": (_primitive(Kind.BOX, [0, 0, 0], 0.01), trimesh.creation.icosphere(3, 0.01)),
        "cylinder": (
            _primitive(Kind.CYLINDER, disc),
            trimesh.creation.cylinder(0.0199, 0.0004, sections=128, transform=along_x),
        ),
        "closed": (piece_of(ring), ring),
        "open": (piece_of(bowl), bowl),
    }


@pytest.mark.parametrize("name", ["box", "sphere", "cylinder", "closed", "open"])
def test_crossings_are_those_of_the_ipc_toolkit(name):
    solid, mesh = _solids()[name]
    surface, random, face = obstruction_of(solid), np.random.default_rng(0), np.array([[0, 1, 2]])
    faces = np.vstack([face, mesh.faces + 3])
    both = ipctk.CollisionMesh(np.zeros((len(mesh.vertices) + 3, 3)), ipctk.edges(faces), faces)
    found, expected = [], []
    for corners in random.uniform(-0.06, 0.06, (120, 3, 3)):
        found.append(surface.crossings(corners, edges_of(face)[0], face, 0.0) > 0)
        expected.append(ipctk.has_intersections(both, np.vstack([corners, mesh.vertices])))
    assert 10 < sum(expected) < 110
    assert found == expected
