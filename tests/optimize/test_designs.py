"""Fields and rest shapes: what they mean, and the files that a design becomes."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import MODULUS, beam, block, box, gradient_errors, job, simulate, sphere
from thin_builders import cloth, grid, line, pin, rope, scene

LIFT = [{"type": "travel", "of": "corner", "direction": [0, 1]}]
LAYOUT = {
    "path": "bodies.block.occupancy",
    "per": "element",
    "filter": 0.012,
    "volume_fraction": 0.6,
}


def loaded(dimensions):
    task = beam(dimensions, gravity=[0] * dimensions)
    tip = box([0.09, -1, -1][:dimensions], [1] * dimensions)
    force = [0, -3] if dimensions == 2 else [0, -0.06, 0]
    task["bodies"]["block"]["loads"] = {"tip": {"region": tip, "force": force}}
    return task


def field_of(result, name):
    body = result.scene.bodies["block"]
    return (body.occupancy if name == "occupancy" else getattr(body.material, name)).read()


def test_a_field_from_a_file_acts_as_regions_do_at_any_resolution(tmp_path):
    np.savez(tmp_path / "E.npz", positions=[[0.025, 0.02], [0.075, 0.02]], values=[9e4, 5e4])
    root = {"region": box([-1, -1], [0.05, 1]), "material": {"youngs_modulus": 9e4}}
    for cell in (0.01, 0.005):
        changes = ({MODULUS: {"file": tmp_path / "E.npz"}}, {"bodies.block.regions.root": root})
        field, regions = (
            ts.simulate(ts.load_scene(beam(), each | {"domain.cell": cell})) for each in changes
        )
        assert field.marker("corner") == pytest.approx(regions.marker("corner"), abs=1e-12)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"positions": [[0, 0]], "value": [1]}, "not a readable field"),
        ({"positions": [[0, 0, 0]], "values": [1]}, "of 2 numbers"),
        ({"positions": [[0, 0]], "values": [np.nan]}, "not finite"),
        ({"positions": [[0, 0]], "values": [-1]}, "above 0"),
        ({"positions": [[5, 5], [95, 35]], "values": [1, 1]}, "in metres"),
    ],
)
def test_a_bad_field_is_refused(arrays, words, tmp_path):
    np.savez(tmp_path / "E.npz", **arrays)
    with pytest.raises(ts.InputError, match=f"(?s)youngs_modulus.*{words}"):
        ts.load_scene(beam(), {MODULUS: {"file": tmp_path / "E.npz"}})


def test_where_occupancy_is_zero_there_is_no_body():
    half = {"positions": [[0.025, 0.02], [0.075, 0.02]], "values": [1, 0]}
    cut = simulate(beam(dt=2e-4), bodies__block__occupancy=half, markers={})
    short = simulate(beam(dt=2e-4), bodies__block__shape__max=[0.05, 0.04], markers={})
    assert cut.positions("block") == pytest.approx(short.positions("block"), abs=1e-9)


def test_a_reshaped_body_is_the_body_of_that_shape():
    longer = box([0, 0], [0.12, 0.04])
    own = simulate(beam(), bodies__block__shape=longer, markers__corner__at=[0.12, 0.02])
    carried = simulate(
        beam(), bodies__block__shape=longer, bodies__block__laid_out_as=box([0, 0], [0.1, 0.04])
    )
    pulled = simulate(
        beam(), bodies__block__lattice={"points": [2, 1], "displacements": [[[0, 0]], [[0.02, 0]]]}
    )
    assert pulled.marker("corner") == pytest.approx(carried.marker("corner"), abs=1e-6)
    assert pulled.summary["bodies"]["block"]["mass"] == pytest.approx(1000 * 0.12 * 0.04)
    assert pulled.marker("corner")[-1, 1] - 0.02 == pytest.approx(
        own.marker("corner")[-1, 1] - 0.02, rel=0.03
    )


def test_a_lattice_changes_the_rest_lengths_of_a_rope():
    end = {"end": pin(sphere([0, 0, 0], 1e-3))}
    lattice = {"points": [2, 1, 1], "displacements": [[[[0, 0, 0]]], [[[0.05, 0, 0]]]]}
    ropes = (
        rope(line([0, 0, 0], [0.1, 0, 0], 5), pins=end, lattice=lattice, rest_shape="initial"),
        rope(line([0, 0, 0], [0.15, 0, 0], 5), {"rest_curvature": 0}, pins=end),
    )
    pulled, own = (simulate(scene(0.1, {"it": each}, dt=5e-5)).positions("it") for each in ropes)
    assert pulled == pytest.approx(own, abs=1e-9)


def test_a_layout_has_its_volume_its_kept_regions_and_its_symmetry(tmp_path):
    kept = {"solid": box([0.09, -1], [1, 1]), "empty": sphere([0.05, 0.021], 0.008), "mirror": "y"}
    optimizer = {"iterations": 15, "learning_rate": 0.15}
    result = ts.solve(
        job(loaded(2), {"layout": LAYOUT | kept}, LIFT, optimizer=optimizer), tmp_path
    )
    at, occupancy = field_of(result, "occupancy")
    assert occupancy.mean() == pytest.approx(0.6, abs=1e-5)
    assert occupancy[at[:, 0] > 0.09].min() == pytest.approx(1)
    assert occupancy[np.linalg.norm(at - [0.05, 0.02], axis=1) < 0.008].max() < 1e-5
    assert occupancy.reshape(20, 8) == pytest.approx(occupancy.reshape(20, 8)[:, ::-1], abs=1e-9)
    assert np.mean(np.abs(occupancy - 0.5) > 0.4) > 0.8

    np.testing.assert_allclose(
        ts.simulate(tmp_path / "best.yaml").positions("block"),
        ts.load_run(tmp_path / "best").positions("block"),
        atol=1e-12,
    )
    made = ts.simulate(tmp_path / "thresholded.yaml")
    assert made.summary["bodies"]["block"]["mass"] == pytest.approx(0.6 * 4, rel=0.02)
    assert -np.diff(made.marker("corner")[[0, -1], 1])[0] == pytest.approx(
        result.summary["thresholded_loss"]
    )
    assert len(list(tmp_path.glob("inputs/best.*.npz"))) == 1
    outline = ElementTree.parse(tmp_path / "design.svg").getroot()
    assert float(outline.get("width").removesuffix("mm")) == pytest.approx(102, abs=0.5)
    loops = [
        np.array(re.findall(r"(\S+),(\S+)", each), float)
        for each in outline[0].get("d").split("Z")[:-1]
    ]
    area = sum(np.sum(x[:-1] * y[1:] - x[1:] * y[:-1]) / 2 for x, y in (loop.T for loop in loops))
    assert abs(area) == pytest.approx(0.6 * 100 * 40, rel=0.03)


@pytest.mark.longer
def test_a_reshaped_layout_of_two_materials_is_watertight_and_has_its_volume(tmp_path):
    task = loaded(3)
    task["bodies"]["block"]["lattice"] = {"points": [2, 2, 1]}
    parameters = {
        "layout": LAYOUT | {"filter": 0.02, "volume_fraction": 0.8},
        "rest": {
            "path": "bodies.block.lattice.displacements[1:]",
            "bounds": [-0.01, 0.01],
            "mirror": "y",
        },
        "depth": {"path": "bodies.block.shape.max[2]", "bounds": [0.01, 0.03]},
        "E": {
            "path": MODULUS,
            "per": "element",
            "filter": 0.02,
            "bounds": [3e4, 9e4],
            "binary": True,
            "volume_fraction": 0.5,
        },
    }
    lift = [LIFT[0] | {"direction": [0, 1, 0]}]
    result = ts.solve(
        job(task, parameters, lift, optimizer={"iterations": 5, "learning_rate": 0.1}), tmp_path
    )
    whole, low, high = (trimesh.load(tmp_path / name) for name in result.summary["designs"])
    assert all(mesh.is_volume for mesh in (whole, low, high))
    assert whole.volume == pytest.approx(
        1e9 * ts.simulate(tmp_path / "thresholded.yaml").summary["bodies"]["block"]["volume"],
        rel=0.04,
    )
    assert low.volume + high.volume == pytest.approx(whole.volume, rel=0.04)
    moves = np.array(result.scene.bodies["block"].lattice.displacements)
    assert np.any(moves) and moves[1, 0] == pytest.approx(moves[1, 1] * [1, -1, 1])
    np.testing.assert_allclose(
        ts.simulate(tmp_path / "best.yaml").marker("corner"),
        ts.load_run(tmp_path / "best").marker("corner"),
        atol=1e-12,
    )


def test_a_cloth_is_written_in_its_rest_shape(tmp_path):
    sheet = cloth(
        grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [4, 4]),
        lattice={"points": [2, 1, 3]},
        pins={"p": pin(box([-1] * 3, [0, 1, 1]))},
    )
    objective = [{"type": "position", "of": "it", "target": [0.06, 0, 0.05]}]
    task = job(
        scene(0.05, {"it": sheet}),
        {"rest": "bodies.it.lattice.displacements[1]"},
        objective,
        optimizer={"iterations": 4},
    )
    result = ts.solve(task, tmp_path)
    assert result.best_loss < result.initial_loss / 2
    again = ts.simulate(tmp_path / "best.yaml").positions("it")
    np.testing.assert_allclose(again, ts.load_run(tmp_path / "best").positions("it"), atol=1e-12)
    assert trimesh.load(tmp_path / "design.obj", process=False).vertices == pytest.approx(
        1000 * again[0], abs=1e-3
    )


def test_a_shape_that_folds_or_enters_a_collider_is_a_divergence():
    task = block(colliders={"ball": {"shape": sphere([0.3, 0.05], 0.05)}})
    problem = ts.Problem(
        job(task, {"width": "bodies.block.shape.max[0]", "x": "colliders.ball.shape.center[0]"})
    )
    for values, words in (
        ({"width": -0.1}, "above `min`"),
        ({"width": 0.001}, "flattened"),
        ({"x": 0.1}, "inside 'ball'"),
    ):
        with pytest.raises(ts.DivergenceError, match=words):
            problem.value(values)


@pytest.mark.parametrize(
    ("parameter", "words"),
    [
        ({"path": "gravity", "per": "element"}, "cannot be a field"),
        ({"path": "bodies.block.pins.clamp.region.max"}, "no number with a gradient"),
        ({"path": MODULUS, "mirror": "x"}, "field or a lattice"),
        ({"path": MODULUS, "per": "element", "binary": True}, "needs `bounds`"),
        (LAYOUT | {"solid": box([-1, -1], [0.08, 1])}, "between 0.8 and 1"),
        (LAYOUT | {"empty": box([1, 1], [2, 2])}, "selects no point"),
        (LAYOUT | {"mirror": "z"}, "no z"),
        (LAYOUT | {"bounds": [0.6, 1]}, "from about 0 to 1"),
    ],
)
def test_refusals(parameter, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_job(job(beam(), {"it": parameter}))


def test_two_materials_start_from_the_scene_as_written_and_come_out_whole(tmp_path):
    task = loaded(2)
    task["bodies"]["block"]["regions"] = {
        "end": {"region": box([0.05, -1], [1, 1]), "material": {"youngs_modulus": 5e4}}
    }
    binary = {"per": "element", "filter": 0.012, "bounds": [1e4, 2e5], "binary": True}
    parameters = {
        "root": binary | {"path": MODULUS},
        "end": binary | {"path": "bodies.block.regions.end.material.youngs_modulus"},
    }
    task = job(task, parameters, LIFT, optimizer={"iterations": 10, "learning_rate": 0.3})
    assert max(gradient_errors(task).values()) < 1e-5
    result = ts.solve(task, tmp_path)
    heights = ts.load_run(tmp_path / "initial").marker("corner")[:, 1]
    assert result.initial_loss == pytest.approx(heights[0] - heights[-1])
    assert result.initial_loss == pytest.approx(
        0.02 - simulate(task["scene"]).marker("corner")[-1, 1], rel=0.02
    )
    assert result.summary["designs"] == ["design_high.svg"]  # all of it is stiff
    assert ElementTree.parse(tmp_path / "design_high.svg").getroot().get("width") == "102.000mm"


def test_a_cloud_that_is_cut_short_is_refused(tmp_path):
    text = trimesh.PointCloud(np.eye(3) / 10).export(file_type="ply", encoding="ascii")
    term = {
        "type": "shape",
        "of": "block",
        "target": {"type": "points", "file": tmp_path / "scan.ply"},
    }
    (tmp_path / "scan.ply").write_bytes(text)
    ts.load_job(job(block(3), objective=[term]))
    (tmp_path / "scan.ply").write_bytes(text.replace(b"vertex 3", b"vertex 5"))
    with pytest.raises(ts.InputError, match="cut short"):
        ts.load_job(job(block(3), objective=[term]))
