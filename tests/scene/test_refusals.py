"""Bad input gets its file, its line, its key and its cause."""

import pytest

import taichi_sim as ts

SCENE = """\
dimensions: 2
duration: 0.1
domain: {min: [0, 0], max: [1, 1], cell: 0.05}
bodies:
  jelly:
    type: mpm
    shape: {type: box, min: [0.2, 0.2], max: [0.4, 0.4]}
    material:
      youngs_modulus: 5e4
      density: 1000
    muscles:
      leg:
        region: {type: sphere, center: [0.3, 0.3], radius: 0.1}
        direction: [0, 1]
        strength: 1e3
        signal: {type: keyframes, times: [0, 1], values: [0, 1]}
    pins:
      hand: {region: {type: box, min: [0, 0.4], max: [1, 1]}}
colliders:
  floor: {shape: {type: plane, point: [0, 0.1], normal: [0, 1]}}
markers:
  nose: {body: jelly, at: [0.4, 0.3]}
"""
JOB = """\
scene: scene.yaml
parameters:
  E: {path: bodies.jelly.material.youngs_modulus, bounds: [1e4, 1e5], scale: log}
  pull: {path: "bodies.jelly.muscles.*.signal.values[1:]"}
objective:
  - {type: position, of: nose, target: [0, 0]}
  - {type: track, data: take.csv, axes: [x]}
optimizer: {method: adam}
"""
BOX = "{type: box, min: [0.2, 0.2], max: [0.4, 0.4]}"


def refusal(tmp_path, name, old, new):
    files = {
        "scene.yaml": SCENE,
        "job.yaml": JOB,
        "take.csv": "time,marker,x,y,z\n0,nose,0.4,0.3,0\n",
    }
    assert old in files[name]
    for each, text in files.items():
        (tmp_path / each).write_text(text.replace(old, new, 1) if each == name else text)
    with pytest.raises(ts.InputError) as caught:
        ts.load_job(tmp_path / "job.yaml")
    assert str(caught.value).startswith(f"{caught.value.file}:{caught.value.line}: ")
    return caught.value


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "words"),
    [
        ("density", "densty", 10, "bodies.jelly.material.densty", "Did you mean 'density'"),
        (
            "density: 1000",
            "youngs_modulus: 1",
            10,
            "bodies.jelly.material.youngs_modulus",
            "also on line 9",
        ),
        ("5e4", "-5e4", 9, "bodies.jelly.material.youngs_modulus", "greater than 0"),
        ("5e4", "50 kPa", 9, "bodies.jelly.material.youngs_modulus", "number"),
        ("5e4", "true", 9, "bodies.jelly.material.youngs_modulus", "number"),
        ("5e4", "nan", 9, "bodies.jelly.material.youngs_modulus", "finite"),
        (
            "density: 1000",
            "poisson_ratio: 0.5",
            10,
            "bodies.jelly.material.poisson_ratio",
            "less than 0.5",
        ),
        ("      youngs_modulus: 5e4\n", "", 8, "bodies.jelly.material.youngs_modulus", "missing"),
        ("density: 1000", "model: sandy", 10, "bodies.jelly.material.model", "'sand'"),
        ("density: 1000", "cohesion: 5", 10, "bodies.jelly.material.cohesion", "no effect"),
        ("density: 1000", "model: plasticine", 8, "bodies.jelly.material.yield_stress", "missing"),
        ("type: mpm", "type: rigid", 11, "bodies.jelly.muscles", "unknown"),
        ("duration: 0.1", "duration: 0.1\nintegrator: static", 3, "integrator", "is mpm"),
        ("duration: 0.1", "duration: 0.1\ndt: 0.01", 3, "dt", "stable step is"),
        ("duration: 0.1", "duration: 1e9", 2, "duration", "steps"),
        ("duration: 0.1", "duration: 0.1\ngravity: [0, -9.81, 0]", 3, "gravity", "needs 2 numbers"),
        ("duration: 0.1", "duration: !!python/name:os.system ''", 2, "duration", "tags"),
        ("cell: 0.05", "cell: 1e-7", 3, "domain.cell", "cells"),
        ("max: [0.4, 0.4]", "max: [1.4, 0.4]", 7, "bodies.jelly.shape", "0.4 m outside the domain"),
        ("max: [0.4, 0.4]", "max: [0.1, 0.4]", 7, "bodies.jelly.shape.max", "above `min`"),
        (BOX, "{type: image, file: cow.png, size: 1}", 7, "bodies.jelly.shape.file", "no file"),
        (BOX, "{type: plane, point: [0, 0], normal: [0, 1]}", 7, "bodies.jelly.shape", "no end"),
        (BOX, f"{{type: difference, of: [{BOX}, {BOX}]}}", 7, "bodies.jelly.shape", "no particles"),
        ("point: [0, 0.1]", "point: [0, 0.3]", 7, "bodies.jelly.shape", "0.1 m inside 'floor'"),
        (
            "center: [0.3, 0.3]",
            "center: [0.8, 0.3]",
            13,
            "bodies.jelly.muscles.leg.region",
            "selects no particle",
        ),
        (
            "direction: [0, 1]",
            "direction: [0, 0]",
            14,
            "bodies.jelly.muscles.leg.direction",
            "zero",
        ),
        ("times: [0, 1]", "times: [1, 0]", 16, "bodies.jelly.muscles.leg.signal.times", "rise"),
        (
            "values: [0, 1]",
            "values: [0]",
            16,
            "bodies.jelly.muscles.leg.signal.values",
            "1 values for 2",
        ),
        ("min: [0, 0.4]", "min: [0, 0.7]", 18, "bodies.jelly.pins.hand.region", "does not touch"),
        ("body: jelly", "body: jely", 22, "markers.nose.body", "Did you mean 'jelly'"),
        ("at: [0.4, 0.3]", "at: [400, 300]", 22, "markers.nose.at", "m from 'jelly'"),
        ("    type: mpm", "\ttype: mpm", 6, None, "spaces"),
    ],
)
def test_in_a_scene(tmp_path, old, new, line, key, words):
    error = refusal(tmp_path, "scene.yaml", old, new)
    assert (error.file.name, error.line, error.key) == ("scene.yaml", line, key)
    assert words in str(error)


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "words"),
    [
        ("scene.yaml", "gone.yaml", 1, "scene", "no file"),
        (
            "youngs_modulus",
            "young_modulus",
            3,
            "parameters.E.path",
            "Did you mean 'bodies.jelly.material.youngs_",
        ),
        (
            "bodies.jelly.material.youngs_modulus",
            "domain.cell",
            3,
            "parameters.E.path",
            "no number with a gradient",
        ),
        ("[1e4, 1e5]", "[1e5, 1e6]", 3, "parameters.E.bounds", "the start"),
        ("[1e4, 1e5]", "[1e5, 1e4]", 3, "parameters.E.bounds", "[lowest, highest]"),
        ("[1e4, 1e5]", "[-1, 1e5]", 3, "parameters.E.bounds", "above 0"),
        ("scale: log", "filter: 1", 3, "parameters.E.filter", "per: element"),
        ("[1:]", "[2:]", 4, "parameters.pull.path", "selects nothing"),
        ('[1:]"', '", scale: log', 4, "parameters.pull.scale", "positive"),
        (
            "muscles.*.signal.values[1:]",
            "*.youngs_modulus",
            4,
            "parameters.pull.path",
            "belongs to the parameter 'E'",
        ),
        (
            "material.youngs_modulus",
            "material.*",
            3,
            "parameters.E.path",
            "different kinds",
        ),
        ("of: nose", "of: noze", 6, "objective[0].of", "Did you mean 'nose'"),
        ("of: nose", "of: nose, time: 2", 6, "objective[0].time", "after the scene's end"),
        ("axes: [x]", "axes: [z]", 7, "objective[1].axes", "no z"),
        ("axes: [x]", "time_offset: 5", 7, "objective[1].data", "too few rows"),
        ("method: adam", "method: cma, clip: 2", 8, "optimizer.clip", "is for adam"),
    ],
)
def test_in_a_job(tmp_path, old, new, line, key, words):
    error = refusal(tmp_path, "job.yaml", old, new)
    assert (error.file.name, error.line, error.key) == ("job.yaml", line, key)
    assert words in str(error)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("0.4", "0.4mm", 2, "not a number"),
        (",0\n", "\n", 2, "4 cells"),
        ("time", "when", 1, "header"),
        ("0\n", "0\n0,nose,1,1,1\n", 3, "repeats"),
        ("0\n", "0\n1,Nose,1,1,1\n", 3, "another spelling"),
    ],
)
def test_in_a_table(tmp_path, old, new, line, words):
    error = refusal(tmp_path, "take.csv", old, new)
    assert (error.file.name, error.line) == ("take.csv", line)
    assert words in str(error)


def test_an_override_is_blamed_and_not_the_file(tmp_path):
    (tmp_path / "scene.yaml").write_text(SCENE)
    with pytest.raises(ts.InputError, match=r"air\.drag \(overridden\)"):
        ts.load_scene(tmp_path / "scene.yaml", {"air.drag": -1})


def test_aliases_cannot_blow_up(tmp_path):
    (tmp_path / "scene.yaml").write_text("a: &a [*a]\n")
    with pytest.raises(ts.InputError, match="exceeds"):
        ts.load_scene(tmp_path / "scene.yaml")


def test_a_loaded_scene_takes_overrides_and_other_things_are_refused(tmp_path):
    (tmp_path / "scene.yaml").write_text(SCENE)
    scene = ts.load_scene(tmp_path / "scene.yaml")
    assert ts.load_scene(scene, {"duration": 2}).duration == 2
    for call, words in (
        (lambda: ts.solve(scene), "not a job"),
        (lambda: ts.load_scene(3), "a path or a dict"),
        (lambda: ts.load_scene(scene, ["duration=1"]), "must map"),
        (lambda: ts.load_scene(scene, {"domain.cell": 1e300}), "under 1e30"),
        (lambda: ts.load_job({"scene": "x" * 999}), "no file"),
        (lambda: ts.Rollout(scene, memory_budget="1GB"), "must be a number"),
    ):
        with pytest.raises(ts.InputError, match=words):
            call()
