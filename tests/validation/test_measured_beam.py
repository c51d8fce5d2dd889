"""The silicone cantilever of Dubied et al. 2022, whose data is not part of this project.

Set TAICHI_SIM_BEAM_TAKE to their take `gravity_a` as a `time,marker,x,y,z` table in SI.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import curve_fit

import taichi_sim as ts
from builders import ROOT, body, box, job
from taichi_sim.scene.tables.table import DataTable

TAKE = Path(os.environ.get("TAICHI_SIM_BEAM_TAKE", ROOT.parent / "shared/data/beam/gravity_a.csv"))
TIPS = {
    "tip_top": [0.1, 0.015, 0.036],
    "tip_left": [0.1, -0.006, 0.024],
    "tip_right": [0.1, 0.036, 0.006],
}


@pytest.mark.longer
@pytest.mark.runtime("cpu", "f32")
@pytest.mark.skipif(not TAKE.is_file(), reason="the measured take is not here")
def test_the_fit_matches_the_motion_capture_and_predicts_a_loaded_take(measured):
    beam = body(
        box([0, 0, 0], [0.1, 0.03, 0.03]),
        material={"youngs_modulus": 1.2e5, "poisson_ratio": 0.45, "density": 1070},
        pins={"clamp": {"region": box([-1, -1, -1], [0, 1, 1])}},
    )
    scene = {
        "duration": 0.5,
        "fps": 100,
        "gravity": [0, 0, -9.807],
        "air": {"drag": 2},
        "domain": {"min": [-0.1] * 3, "max": [0.2] * 3, "cell": 0.01, "walls": "open"},
        "bodies": {"beam": beam},
        "markers": {name: {"body": "beam", "at": at} for name, at in TIPS.items()},
    }
    parameters = {
        "E": {"path": "bodies.beam.material.youngs_modulus", "bounds": [8e4, 5e5], "scale": "log"},
        "drag": {"path": "air.drag", "bounds": [0.5, 20], "scale": "log"},
    }
    track = [{"type": "track", "data": TAKE, "axes": ["z"], "relative": True}]
    result = ts.solve(
        job(scene, parameters, track, optimizer={"method": "lbfgs", "iterations": 20})
    )
    assert measured("RMS [m]", result.best_loss**0.5) < 0.31e-3
    assert 260e3 < measured("E [Pa]", result.parameters["E"]) < 340e3

    # Silicone creeps, so a lasting load needs the modulus from where this take comes to rest.
    modulus = result.parameters["E"] * swing_of(result.scene, 7.7)[0] / settled(TAKE)

    # The take `load52_a` sags by 17.3 mm and swings at 4.34 Hz. Nothing is fitted to it. Its
    # authors put the load on the tip's upper edge, so the weight is a thin rod along that.
    rod = box([0.099, 0, 0.029], [0.101, 0.03, 0.031])
    changes = {
        "bodies.beam.material.youngs_modulus": measured("settled E [Pa]", modulus),
        "bodies.weight": {"type": "rigid", "shape": rod, "mass": 0.052},
        "attachments.glue": {"body": "beam", "region": rod, "to": "weight"},
        "duration": 0.7,
        "dt": "auto",
    }
    sag, frequency = swing_of(ts.load_scene(result.scene, changes), 4.3)
    assert measured("sag [m]", sag) == pytest.approx(0.0173, rel=0.08)
    assert measured("frequency [Hz]", frequency) == pytest.approx(4.34, rel=0.08)


def settled(take):
    """The tip's drop [m] in the last 0.3 s of a take."""
    table = DataTable(take)
    heights = np.array([table.positions(name).values[:, 2] for name in TIPS])
    return np.nanmean(heights[:, :1] - heights[:, -30:])


def swing_of(scene, frequency):
    """The middle [m] and the frequency [Hz] of the damped sine that fits the tip's drop."""

    def swing(time, sag, frequency, decay, phase):
        return sag * (1 - np.exp(-decay * time) * np.cos(2 * np.pi * frequency * time + phase))

    run = ts.simulate(scene)
    drop = np.mean([run.marker(name)[0, 2] - run.marker(name)[:, 2] for name in TIPS], axis=0)
    return curve_fit(swing, run.times, drop, [0.01, frequency, 2, 0])[0][:2]
