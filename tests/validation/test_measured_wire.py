"""A hanging loop of wire from `qj25/adapteddlo_muj`, whose data is not part of this project.

Set TAICHI_SIM_WIRE_SHAPE to their first white wire as a `time,marker,x,y,z` table in SI.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import taichi_sim as ts
from builders import ROOT, job, sphere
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
