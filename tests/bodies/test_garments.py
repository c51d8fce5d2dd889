"""Sewing patterns: their panels, seams, gradients and files."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import ipctk
import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import ROOT, gradient_errors, job, simulate
from taichi_sim.bodies.view import view_of
from taichi_sim.model.model import Model
from taichi_sim.runs.patterns import pattern_as_json, pattern_as_svg
from thin_builders import cloth, scene

DRESS = ROOT / "scenes" / "dress.yaml"
GARMENTS = Path(os.environ.get("TAICHI_SIM_GARMENTS", ROOT.parent / "shared/data/garments"))
"""A folder with GarmentCode's shirt.json and body.obj, which are not part of this project."""


def dress():
    return json.loads((ROOT / "assets" / "dress.json").read_text(encoding="utf-8"))


def shape_of(pattern, folder, **keys):
    (folder / "pattern.json").write_text(json.dumps(pattern), encoding="utf-8")
    return {"type": "pattern", "file": folder / "pattern.json"} | keys


def half_disc():
    """A radius of 10 cm, in one straight edge and one arc."""
    arc = {"endpoints": [1, 0], "curvature": {"type": "circle", "params": [10, 0, 1]}}
    panel = {"vertices": [[-10, 0], [10, 0]], "edges": [{"endpoints": [0, 1]}, arc]}
    return {"pattern": {"panels": {"<half>": panel}}}


def surface(run, body):
    return trimesh.Trimesh(run.positions(body)[-1], run.faces(body), process=False)


def crosses(garment, body):
    """The body crosses itself, which does not count."""
    whole = trimesh.util.concatenate([garment, body])
    points, faces = np.array(whole.vertices), np.array(whole.faces)
    mesh = ipctk.CollisionMesh(points, ipctk.edges(faces), faces)
    mesh.can_collide = ipctk.make_static_obstacle_filter(len(garment.vertices))
    return ipctk.has_intersections(mesh, points)


def test_a_panel_has_the_area_of_its_outline(tmp_path):
    shape = shape_of(half_disc(), tmp_path, edge_length=0.01)
    run = simulate(scene(0.05, {"it": cloth(shape)}, gravity=[0, 0, 0]))
    assert surface(run, "it").area == pytest.approx(np.pi * 0.1**2 / 2, rel=0.005)


@pytest.mark.parametrize(
    ("side", "words"),
    [
        ({"panel": "sleeve", "edge": 0}, "the panel 'sleeve', which is missing"),
        ({"panel": "back", "edge": 8}, "cannot close.*edge 8 of 'back'"),
        ({"panel": "back", "edge": 6}, "cannot close: edge 6 of 'back' is already in stitch 0"),
        ({"panel": "back", "edge": 7}, "'front'.*'back'.*cannot close: its sides are"),
    ],
)
def test_a_bad_stitch_is_refused_by_name(side, words, tmp_path):
    pattern = dress()
    pattern["pattern"]["stitches"][1][1] = side
    with pytest.raises(ts.InputError, match=words):
        ts.load_scene(DRESS, {"bodies.dress.shape": shape_of(pattern, tmp_path)})


@pytest.mark.parametrize("scale", [0.5, 0.7])
def test_a_garment_that_is_too_small_is_refused(scale):
    with pytest.raises(ts.InputError, match="too small for the body"):
        ts.load_scene(DRESS, {"bodies.dress.shape.scale": [scale, scale]})


def test_a_garment_that_touches_nothing_is_sewn_where_its_panels_are(tmp_path):
    def middle(pattern):
        shape = shape_of(pattern, tmp_path, edge_length=0.06)
        return Model(ts.load_scene(scene(0.05, {"it": cloth(shape)}))).bodies[0].positions.mean(0)

    loose = dress()
    del loose["pattern"]["stitches"]
    with pytest.warns(ts.SceneWarning, match="no `stitches`"):
        placed = middle(loose)
    assert middle(dress()) == pytest.approx(placed, abs=0.01)


def test_an_altered_pattern_is_written_at_full_size(tmp_path):
    pattern = half_disc() | {"notes": "kept"}
    shape = shape_of(pattern, tmp_path, scale=[1.5, 1.5])
    altered = ts.load_scene(scene(0.05, {"it": cloth(shape)})).bodies["it"].shape
    written = json.loads(pattern_as_json(altered))
    panel = written["pattern"]["panels"]["<half>"]
    assert written["notes"] == "kept"
    assert np.ptp(panel["vertices"], axis=0) == pytest.approx([30, 0])
    assert panel["edges"][1]["curvature"]["params"][0] == pytest.approx(15)
    page = ElementTree.fromstring(pattern_as_svg(altered))
    outline, label = page
    points = np.array([each.split(",") for each in outline.get("points").split()], float)
    assert page.get("width") == page.get("viewBox").split()[2] + "mm"
    assert np.ptp(points, axis=0) == pytest.approx([300, 150], abs=0.5)
    assert label.text == "<half>"


@pytest.mark.longer
def test_the_gradient_reaches_the_outlines(measured):
    task = ts.load_scene(DRESS, {"duration": 0.05, "bodies.dress.shape.edge_length": 0.06})
    paths = {key: f"bodies.dress.shape.{key}" for key in ("scale", "offsets")}
    travel = [{"type": "travel", "of": "dress", "direction": [0.3, 1, 0.2]}]
    strain = [{"type": "strain", "of": "dress", "limit": 0.001, "weight": 1e-8}]
    errors = gradient_errors(job(task.as_data(), paths, travel + strain))
    assert measured("error", max(errors.values())) < 1e-3, errors


@pytest.mark.slow
@pytest.mark.skipif(not (GARMENTS / "shirt.json").is_file(), reason="the shirt is not here")
@pytest.mark.runtime("cpu", "auto")
def test_a_real_shirt_settles_on_a_body():
    fabric = {"area_density": 0.15, "stretch_stiffness": [900, 600], "shear_stiffness": 30}
    fabric |= {"poisson_ratio": 0.2, "bending_stiffness": [6e-6, 4e-6], "strain_limit": 0.05}
    shirt = cloth({"type": "pattern", "file": GARMENTS / "shirt.json"}, fabric)
    body = {"body": {"shape": {"type": "mesh", "file": GARMENTS / "body.obj"}}}
    run = ts.simulate(scene(0.7, {"it": shirt}, colliders=body, air={"drag": 5}, fps=10))
    sewn, person = surface(run, "it"), trimesh.load(GARMENTS / "body.obj")
    assert (sewn.body_count, sewn.euler_number) == (1, -2)
    assert np.linalg.norm(np.diff(run.positions("it")[-2:], axis=0), axis=2).mean() < 0.003
    assert not crosses(sewn, person)


def test_a_print_is_not_mirrored_on_any_panel():
    model = Model(ts.load_scene(DRESS))
    uvs = view_of(model.bodies[0], model.system, model.parameters.numbers).uvs()
    assert (np.linalg.det(uvs[:, 1:] - uvs[:, :1]) > 0).all()
