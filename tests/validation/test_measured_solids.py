"""Solids against other people's measurements and parts, which are not part of this project."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import taichi_sim as ts
from builders import ROOT, box, job, keyframes
from solid_builders import behind, has_crossing, mirrors, ramp, solid, static, without
from taichi_sim.cli.main import app

DATA = ROOT.parent / "shared/data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the measurements are not here")


@pytest.mark.parametrize("name", ["Dragon Skin 10 MEDIUM", "Dragon Skin 30", "Ecoflex 00-30"])
@pytest.mark.longer
def test_a_silicones_tensile_test_is_fitted_as_its_lab_saved_it(name, tmp_path, measured):
    """The tests are those of Marechal et al. 2021."""
    options = ["--up-to", "3", "--json", "--plot", str(tmp_path / "fit.png")]
    done = CliRunner().invoke(app, ["material", str(DATA / f"silicones/{name}.csv"), *options])
    assert measured("error", json.loads(done.stdout)["relative_error"]) < 0.03


def lifting(rows, constants):
    """A quarter of the disc. Frame by frame, its centre is at a row's height under its pressure."""

    def disc(radius):
        return {"type": "cylinder", "from": [0, 0, 0], "to": [0, 0.002, 0], "radius": radius}

    times = np.linspace(0, 1, len(rows) + 1).tolist()
    lift = keyframes(times, [[0, height, 0] for height in (0, *rows[:, 1].tolist())])
    rim = without(box([-1] * 3, [1] * 3), disc(0.07) | {"from": [0, -1, 0], "to": [0, 1, 0]})
    sheet = solid(
        without(disc(0.07), behind(0), behind(2)),
        {"model": "yeoh", "density": 1070} | constants,
        pins=mirrors("xz")
        | {"rim": {"region": rim}, "centre": {"region": disc(0.0254), "motion": lift}},
        pressures={
            "air": {"region": behind(1), "pressure": keyframes(times, [0, *rows[:, 2].tolist()])}
        },
    )
    return static(fps=len(rows), bodies={"sheet": sheet})


@pytest.mark.slow
def test_a_membrane_fitted_to_one_load_lifts_another_at_the_measured_pressures(measured):
    """The measurements are those of Campbell et al. 2025."""
    rows = np.loadtxt(DATA / "membrane/lift.csv", delimiter=",", skiprows=1)
    light, heavy = rows[:9], rows[9:]

    def lifted(own, constants):
        return 4 * ts.simulate(lifting(own, constants)).force("centre")[1:, 1]

    found = np.array([12e3, 400.0])
    for _ in range(3):  # Gauss-Newton
        base, *others = (
            lifted(light, {"c1": c1, "c2": c2})
            for c1, c2 in (found + np.diag([100, 10], -1)[:, :2]).tolist()
        )
        found += np.linalg.lstsq((others - base).T / [100, 10], light[:, 0] - base)[0]
    constants = {"c1": measured("c1", float(found[0])), "c2": measured("c2", float(found[1]))}
    base, more = (lifted(heavy * [1, 1, factor], constants) for factor in (1, 1.02))
    errors = 0.02 * (heavy[:, 0] - base) / (more - base)
    assert measured("error of the pressure", np.abs(errors).max()) < 0.05


TIPS = {
    "tip_top": [0.1, 0.015, 0.036],
    "tip_left": [0.1, -0.006, 0.024],
    "tip_right": [0.1, 0.036, 0.006],
}


@pytest.mark.slow
def test_a_beam_fitted_to_one_take_predicts_a_loaded_one(measured):
    """The takes are those of Dubied et al. 2022."""
    from validation.test_measured_beam import settled, swing_of

    # The take starts while the tip is being let go, so a brief force on it is fitted too.
    end, times = behind(0, 0.1, -1), [0, 0.025, 0.05]
    hand = {"region": end, "force": keyframes(times, [[0, 0, 0], [0, 0, 0.05], [0, 0, 0]])}
    material = {"youngs_modulus": 2.88e5, "poisson_ratio": 0.499, "density": 1070, "viscosity": 230}
    beam = solid(box([0, 0, 0], [0.1, 0.03, 0.03]), material, pins={"clamp": {"region": behind(0)}})
    scene = {
        "duration": 0.5,
        "fps": 100,
        "dt": 0.0025,
        "gravity": [0, 0, -9.807],
        "bodies": {"beam": beam | {"loads": {"hand": hand}}},
        "markers": {name: {"body": "beam", "at": at} for name, at in TIPS.items()},
    }
    parameters = {
        "E": {"path": "bodies.beam.material.youngs_modulus", "bounds": [2.5e5, 3.3e5]},
        "viscosity": {"path": "bodies.beam.material.viscosity", "bounds": [50, 500]},
        "hand": {"path": "bodies.beam.loads.hand.force.values[:2][2]", "bounds": [-0.5, 0.5]},
    }
    track = [
        {"type": "track", "data": DATA / "beam/gravity_a.csv", "axes": ["z"], "relative": True}
    ]
    result = ts.solve(job(scene, parameters, track, optimizer={"method": "lbfgs", "iterations": 6}))
    found = {name: float(result.parameters[name]) for name in ("E", "viscosity")}
    assert measured("RMS [m]", result.best_loss**0.5) <= 0.25e-3
    material |= {
        "youngs_modulus": measured("E [Pa]", found["E"]),
        "viscosity": measured("η", found["viscosity"]),
    }

    # Nothing is fitted to the take `load52_a`. Its authors put the load on the tip's upper edge.
    weight = {"region": box([0.1, -1, 0.03], [1, 1, 1]), "mass": 0.052}
    loaded = scene | {"bodies": {"beam": beam | {"loads": {"weight": weight}}}}
    frequency = swing_of(loaded | {"duration": 0.7}, 4.3)[1]
    assert measured("frequency [Hz]", frequency) == pytest.approx(4.34, rel=0.05)

    def sag(own):
        run = ts.simulate(own | {"integrator": "static", "dt": "auto", "fps": 2})
        return np.mean([run.marker(name)[0, 2] - run.marker(name)[-1, 2] for name in TIPS])

    # Silicone creeps, so a lasting load needs the modulus from where the first take comes to rest.
    material["youngs_modulus"] *= sag(scene) / settled(DATA / "beam/gravity_a.csv")
    assert (
        abs(measured("error of the sag", sag(loaded) / settled(DATA / "beam/load52_a.csv") - 1))
        < 0.05
    )


def bent(pressure, fps, **keys):
    """Returns the run of SofaDefrost's PneuNet, and its angles [degrees]."""
    finger = solid(
        {"type": "mesh", "file": DATA / "actuators/pneunet.stl", "units": "mm"},
        {"model": "yeoh", "c1": 12.7e3, "c2": 423},  # Ecoflex 00-30
        chambers={"air": {"pressure": ramp(pressure)}},
        pins={"base": {"region": behind(0, 0, -1)}},
        **keys,
    )
    markers = {
        name: {"body": "finger", "at": [-0.115, y, 0]} for name, y in (("a", 0.026), ("b", 0.03))
    }
    run = ts.simulate(static(fps=fps, bodies={"finger": finger}, markers=markers))
    x, y, _ = (run.marker("b") - run.marker("a")).T
    return run, np.abs(np.degrees(np.unwrap(np.arctan2(x, y))))


@pytest.mark.slow
def test_a_pneunet_curls_until_it_touches_itself(measured):
    run, angles = bent(1e4, 10)
    assert measured("angle", angles[-1]) > 180
    assert run.summary["penetration"] > 0
    assert not has_crossing(run, "finger")


@pytest.mark.slow
def test_halving_a_pneunets_elements_barely_changes_its_pressure(measured):
    run, angles = bent(6e3, 6)
    coarse = np.interp(90, angles, run.pressure("air"))
    run, angles = bent(coarse, 4, element_size=run.scene.bodies["finger"].element_size / 2)
    fine = np.polyval(np.polyfit(angles[-3:], run.pressure("air")[-3:], 2), 90)
    assert abs(measured("change", fine / coarse - 1)) < 0.03


@pytest.mark.slow
def test_each_chamber_of_sopra_bends_it_away_from_itself():
    from taichi_sim.bodies.solid.patches import voids
    from taichi_sim.geometry.cell_files import read_cells

    mesh = read_cells(file := DATA / "actuators/sopra.vtk")
    low, high = mesh.nodes.min(axis=0), mesh.nodes.max(axis=0)
    middles = [mesh.nodes[mesh.boundary[each]].mean(axis=(0, 1)) for each in voids(mesh)]
    assert len(middles) == 6
    chambers = {
        f"c{index}": {
            "at": at.tolist(),
            "pressure": keyframes(
                np.linspace(0, 1, 7).tolist(), (5e3 * np.eye(7)[index + 1]).tolist()
            ),
        }
        for index, at in enumerate(middles)
    }
    arm = solid(
        {"type": "mesh", "file": file},
        chambers=chambers,
        pins={"base": {"region": behind(2, high[2] - 1e-3, -1)}},
    )
    run = ts.simulate(static(fps=6, bodies={"arm": arm}))
    tips = run.positions("arm")[:, mesh.nodes[:, 2] < low[2] + 1e-3, :2].mean(axis=1)
    for move, at in zip(tips[1:] - tips[0], middles, strict=True):
        side = at[:2] - tips[0]
        assert move @ side < -0.9 * np.linalg.norm(move) * np.linalg.norm(side) < -1e-6
