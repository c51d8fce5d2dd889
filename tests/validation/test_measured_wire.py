"""A hanging loop of wire from `qj25/adapteddlo_muj`, whose data is not part of this project.

Set TAICHI_SIM_WIRE_SHAPE to their first white wire as a `time,marker,x,y,z` table in SI.
The other shapes lie beside it, as `white_1.csv`, `black_0.csv` and so on.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import taichi_sim as ts
from builders import ROOT, job, simulate, sphere
from thin_builders import pin, rope, scene

SHAPE = Path(os.environ.get("TAICHI_SIM_WIRE_SHAPE", ROOT.parent / "shared/data/wires/white_0.csv"))


@pytest.mark.skipif(not SHAPE.is_file(), reason="the measured shape is not here")
def test_the_fit_matches_the_photograph(measured):
    points = np.loadtxt(SHAPE, delimiter=",", skiprows=1, usecols=(2, 3, 4))
    ends = {
        name: pin(sphere(points[at], 0.002), direction=[1, 0, 0])
        for name, at in (("a", 0), ("b", -1))
    }
    material = {"linear_density": 0.0174, "stretch_stiffness": 200, "bending_stiffness": 5e-4}
    wire = rope({"type": "polyline", "file": SHAPE}, material, pins=ends, self_collision=False)
    hanging = scene(
        2,
        {"wire": wire},
        gravity=[0, 0, -9.81],
        air={"drag": 10},
        markers={"file": SHAPE, "body": "wire"},
    )
    stiffness = {
        "path": "bodies.wire.material.bending_stiffness",
        "bounds": [1e-5, 3e-3],
        "scale": "log",
    }
    track = [{"type": "track", "data": SHAPE, "time": 2}]
    result = ts.solve(job(hanging, {"EI": stiffness}, track, optimizer={"method": "lbfgs"}))
    errors = np.linalg.norm(ts.simulate(result.scene).positions("wire")[-1] - points, axis=1)
    assert 0.8e-4 < measured("EI [N m²]", result.parameters["EI"]) < 1.5e-4
    assert measured("mean error [m]", errors.mean()) < 0.008


def static_wire(file, density):
    points = np.loadtxt(file, delimiter=",", skiprows=1, usecols=(2, 3, 4))
    ends = {
        name: pin(sphere(points[at].tolist(), 0.002), direction=[1, 0, 0])
        for name, at in (("a", 0), ("b", -1))
    }
    material = {"linear_density": density, "stretch_stiffness": 1e4, "bending_stiffness": 5e-4}
    wire = rope({"type": "polyline", "file": file}, material, pins=ends, self_collision=False)
    markers = {"file": file, "body": "wire"}
    return scene(
        1, {"wire": wire}, gravity=[0, 0, -9.81], markers=markers, integrator="static", fps=1
    )


@pytest.mark.skipif(not SHAPE.is_file(), reason="the measured shapes are not here")
@pytest.mark.parametrize(
    ("color", "density", "low", "high", "error"),
    [("white", 0.0174, 0.8e-4, 1.5e-4, 0.008), ("black", 0.02718, 0.8e-3, 1.3e-3, 0.016)],
)
def test_a_static_fit_to_all_shapes_of_a_wire(color, density, low, high, error, measured):
    first, *others = sorted(map(str, SHAPE.parent.glob(f"{color}_*.csv")))
    stiffness = {
        "path": "bodies.wire.material.bending_stiffness",
        "bounds": [1e-5, 1e-2],
        "scale": "log",
    }
    cases = {}
    for file in others:
        own = static_wire(file, density)
        changes = {"scene.bodies.wire": own["bodies"]["wire"], "scene.markers": own["markers"]}
        cases[Path(file).stem] = {"set": changes | {"objective[0].data": file}}
    track = [{"type": "track", "data": first, "time": 1}]
    task = job(static_wire(first, density), {"EI": stiffness}, track, cases=cases)
    found = ts.solve(task | {"optimizer": {"method": "lbfgs"}}).parameters["EI"]
    assert low < measured("EI [N m²]", found) < high
    errors = []
    for file in (first, *others):
        run = simulate(
            static_wire(file, density), bodies__wire__material__bending_stiffness=float(found)
        )
        points = np.loadtxt(file, delimiter=",", skiprows=1, usecols=(2, 3, 4))
        gaps = np.linalg.norm(run.positions("wire")[-1] - points, axis=1)
        errors.append(measured(f"{Path(file).stem} [m]", gaps.mean()))
    assert np.mean(errors) < error
