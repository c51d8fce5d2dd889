"""A hanging loop of wire from `qj25/adapteddlo_muj`, whose data is not part of this project.

Set TAICHI_SIM_WIRE_SHAPE to their first white wire as a `time,marker,x,y,z` table in SI.
The other shapes lie beside it, as `white_1.csv`, `black_0.csv` and so on.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import taichi_sim as ts
from builders import ROOT, job, keyframes, simulate, sphere
from thin_builders import pin, rope, scene

SHAPE = Path(os.environ.get("TAICHI_SIM_WIRE_SHAPE", ROOT.parent / "shared/data/wires/white_0.csv"))


@pytest.mark.skipif(not SHAPE.is_file(), reason="the measured shape is not here")
@pytest.mark.longer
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


@pytest.mark.longer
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


def twisted_loop(colour, rigidity, ratio, degrees):
    """One clamp of the hanging loop is turned by 20 degrees in each frame."""
    file = SHAPE.with_name(f"{colour}_0.csv")
    points = np.loadtxt(file, delimiter=",", skiprows=1, usecols=(2, 3, 4))
    ends = {
        name: pin(sphere(points[at], 0.002), direction=[1, 0, 0])
        for name, at in (("a", 0), ("b", -1))
    }
    ends["b"]["rotation"] = keyframes([0, degrees / 20], [[0, 0, 0], [degrees, 0, 0]])
    material = {"linear_density": {"white": 0.0174, "black": 0.02718}[colour], "radius": 0.0015}
    material |= {"stretch_stiffness": 1e4, "bending_stiffness": rigidity}
    material["twist_stiffness"] = ratio * rigidity
    wire = rope({"type": "polyline", "file": file, "segments": 50}, material, pins=ends)
    return scene(degrees / 20, {"wire": wire}, gravity=[0, 0, -9.81], integrator="static", fps=1)


@pytest.mark.longer
@pytest.mark.skipif(not SHAPE.is_file(), reason="the measured shape is not here")
@pytest.mark.parametrize(
    ("colour", "rigidity", "ratio", "observed"),
    [("white", 0.95e-4, 0.83, 975), ("black", 0.9e-3, 1.44, 485)],
)
def test_a_twisted_loop_buckles_where_the_real_one_does(
    colour, rigidity, ratio, observed, measured
):
    """It has buckled once its two legs touch. GJ / EI is the top of the authors' range."""
    x = simulate(twisted_loop(colour, rigidity, ratio, 20 * (observed // 16))).positions("wire")
    first, second = np.triu_indices(x.shape[1], 10)
    gaps = np.linalg.norm(x[:, first] - x[:, second], axis=2).min(axis=1)
    assert measured("degrees", 20 * np.argmax(gaps < 0.03)) == pytest.approx(observed, rel=0.15)


@pytest.mark.longer
@pytest.mark.skipif(not SHAPE.is_file(), reason="the measured shape is not here")
def test_a_job_recovers_the_twist_stiffness_from_a_simulated_shape(tmp_path, measured):
    markers = {"markers": {"file": SHAPE.with_name("black_0.csv"), "body": "wire"}}
    truth = simulate(twisted_loop("black", 0.9e-3, 1.27, 200) | markers)
    rows = [
        ",".join(map(str, [10, name, *truth.marker(name)[-1]])) for name in truth.summary["markers"]
    ]
    (tmp_path / "shape.csv").write_text("\n".join(["time,marker,x,y,z", *rows]))
    unknown = {
        "path": "bodies.wire.material.twist_stiffness",
        "bounds": [2e-4, 2e-3],
        "scale": "log",
    }
    track = [{"type": "track", "data": tmp_path / "shape.csv"}]
    task = {"scene": twisted_loop("black", 0.9e-3, 0.5, 200) | markers, "objective": track}
    task |= {"parameters": {"GJ": unknown}, "optimizer": {"method": "lbfgs", "iterations": 10}}
    found = ts.solve(task).parameters["GJ"] / 0.9e-3
    assert measured("GJ / EI", found) == pytest.approx(1.27, rel=0.01)
