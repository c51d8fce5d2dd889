"""A body's mass is its density times its true volume, and it is where the file says."""

import numpy as np
import pytest
import trimesh
from PIL import Image

import taichi_sim as ts
from builders import block, body, box, sphere
from taichi_sim.model.model import Model
from taichi_sim.scene.loading import read_scene

pytestmark = pytest.mark.filterwarnings("ignore::taichi_sim.SceneWarning")


def samples(shape, dimensions=3, cell=0.025):
    scene = block(dimensions, bodies={"it": body(shape)}, markers={})
    return Model(read_scene(scene, {"domain.cell": cell})).bodies[0].samples


def coverage(filled):
    """Of the volume that the particles are given, by the cells that they lie in."""
    return filled.size.prod() / filled.volumes[np.all(filled.offsets == 0, axis=1)].min()


def center(filled):
    return filled.volumes @ filled.positions / filled.volumes.sum()


def rod(kind, dimensions):
    return {
        "type": kind,
        "from": [0] * dimensions,
        "to": [0.12, 0.16, 0][:dimensions],
        "radius": 0.05,
    }


@pytest.mark.parametrize(
    ("shape", "dimensions", "volume"),
    [
        (box([0, 0, 0], [0.11, 0.07, 0.03]) | {"rotate": [10, 20, 30]}, 3, 0.11 * 0.07 * 0.03),
        (sphere([0, 0, 0], 0.07), 3, 4 / 3 * np.pi * 0.07**3),
        (sphere([0, 0], 0.07), 2, np.pi * 0.07**2),
        (rod("cylinder", 3), 3, np.pi * 0.05**2 * 0.2),
        (rod("capsule", 3), 3, np.pi * 0.05**2 * (0.2 + 4 / 3 * 0.05)),
        (rod("cylinder", 2), 2, 0.02),
        (rod("capsule", 2), 2, 0.02 + np.pi * 0.05**2),
        ({"type": "union", "of": [box([0, 0], [0.2, 0.1]), box([0.1, 0], [0.3, 0.2])]}, 2, 0.05),
        (
            {"type": "difference", "of": [sphere([0, 0, 0], 0.2), sphere([0, 0, 0], 0.1)]},
            3,
            4 / 3 * np.pi * 0.007,
        ),
    ],
)
def test_volumes_of_shapes(shape, dimensions, volume):
    filled = samples(shape, dimensions)
    assert filled.volumes.sum() == pytest.approx(volume, rel=1e-3)
    assert coverage(filled) == pytest.approx(1, abs=0.05)


def test_shapes_turn_about_x_then_y_then_z_and_then_move():
    inner = sphere([0, 0.1, 0], 0.05) | {"rotate": [90, 90, 0], "translate": [0.1, 0, 0]}
    outer = {"type": "union", "of": [inner], "rotate": [0, 0, 90], "translate": [0, 0, 0.3]}
    assert center(samples(outer)) == pytest.approx([0, 0.2, 0.3], abs=1e-9)


def ball(radius=0.1, at=(0, 0, 0)):
    return trimesh.creation.icosphere(3, radius).apply_translation(at)


def with_faces(mesh, faces):
    return trimesh.Trimesh(mesh.vertices, faces, process=False)


def inverted(mesh):
    return with_faces(mesh, mesh.faces[:, ::-1])


def some(share):
    return np.random.default_rng(0).random(len(ball().faces)) < share


AWKWARD = {
    "holes": (lambda: with_faces(ball(), ball().faces[~some(0.03)]), 1),
    "flipped faces": (
        lambda: with_faces(
            ball(), np.where(some(0.5)[:, None], ball().faces[:, ::-1], ball().faces)
        ),
        1,
    ),
    "inside out": (lambda: inverted(ball()), 1),
    "split vertices": (
        lambda: trimesh.Trimesh(**trimesh.triangles.to_kwargs(ball().triangles), process=False),
        1,
    ),
    "two parts, one inside out": (lambda: ball() + inverted(ball(0.05, (0.25, 0, 0))), 1.125),
    "overlapping parts": (lambda: ball() + ball(at=(0.1, 0, 0)), 2 - 5 / 16),
    "a void": (lambda: ball() + inverted(ball(0.05)), 0.875),
}


@pytest.mark.longer
@pytest.mark.parametrize("cell", [0.05, 0.02])
@pytest.mark.parametrize("fault", AWKWARD)
def test_awkward_meshes_fill_to_the_right_volume(fault, cell, tmp_path, measured):
    make, balls = AWKWARD[fault]
    make().export(tmp_path / "it.obj")
    filled = samples({"type": "mesh", "file": tmp_path / "it.obj"}, cell=cell)
    assert measured(
        "volume / true", filled.volumes.sum() / (balls * ball().volume)
    ) == pytest.approx(1, abs=0.03)
    assert coverage(filled) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("kind", ["obj", "stl", "ply", "off", "glb"])
@pytest.mark.parametrize("sizing", [{"units": "mm"}, {"scale": 0.001}, {"size": 0.2}])
def test_mesh_formats_and_sizes(kind, sizing, tmp_path):
    file = tmp_path / f"a part.{kind.upper()}"
    trimesh.creation.box([200, 100, 50]).export(file, kind)
    filled = samples(
        {"type": "mesh", "file": file, "center": [0.1, 0.2, 0], "rotate": [0, 0, 90]} | sizing
    )
    assert filled.volumes.sum() == pytest.approx(0.001, rel=1e-6)
    assert center(filled) == pytest.approx([0.1, 0.2, 0])
    assert np.ptp(filled.positions, axis=0) + 0.0125 == pytest.approx([0.1, 0.2, 0.05])


def test_a_mesh_in_millimetres_is_recognised(tmp_path):
    trimesh.creation.box([200, 100, 50]).export(tmp_path / "it.stl")
    with pytest.raises(ts.InputError, match="units: mm"):
        samples({"type": "mesh", "file": tmp_path / "it.stl"})


@pytest.mark.parametrize("name", ["it.obj", "it.stl", "it.ply", "it.glb", "it.step"])
@pytest.mark.parametrize("content", [b"", b"v 0 0 0\nf 1 2 9\n", b"\x00\xff" * 99])
def test_a_broken_mesh_is_refused_by_name(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ts.InputError, match=name):
        samples({"type": "mesh", "file": tmp_path / name})


@pytest.mark.parametrize(
    "paint",
    [
        lambda mask: np.uint8(255 * ~mask),
        lambda mask: np.uint8(200 * mask),
        lambda mask: np.uint16(3e4 * mask + 500),
        lambda mask: np.uint8(np.dstack([255 + 0 * mask] * 3 + [255 * mask])),
    ],
    ids=["dark on light", "light on dark", "16 bits", "opaque"],
)
def test_an_image_is_upright_whatever_its_colours(paint, tmp_path):
    mask = np.zeros((60, 50), dtype=bool)
    mask[10:50, 10:20] = mask[40:50, 10:40] = True  # an L
    Image.fromarray(paint(mask)).save(tmp_path / "it.png")
    filled = samples({"type": "image", "file": tmp_path / "it.png", "size": 0.4}, 2)
    assert filled.volumes.sum() == pytest.approx(0.06)
    assert center(filled) == pytest.approx([0.2, 0.25], abs=1e-3)


def test_an_image_that_is_cropped_to_its_body_must_say_which_tone_that_is(tmp_path):
    tones = np.zeros((40, 30), np.uint8)
    tones[:30, 10:] = 255
    Image.fromarray(tones).save(tmp_path / "it.png")
    shape = {"type": "image", "file": tmp_path / "it.png", "size": 0.4}
    with pytest.raises(ts.InputError, match="solid: dark"):
        samples(shape, 2)
    assert samples(shape | {"solid": "dark"}, 2).volumes.sum() == pytest.approx(0.06)
