"""Fits to other people's measurements: a Stäubli TX40, and a cube that was tossed on a table."""

import numpy as np
import pytest
from scipy.signal import savgol_filter
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import job
from robot_builders import DATA, TX40, ground, link, needs_data, robot, upright, urdf

pytestmark = [needs_data, pytest.mark.longer]


def test_the_tx40_fitted_to_the_start_of_its_log_predicts_the_rest(measured):
    log = TX40.parent / "log.csv"
    bounds = {"damping": [0, 20], "friction": [0, 20], "armature": [0, 2], "offset": [-10, 10]}
    parameters = {
        name: {"path": f"bodies.arm.joints.*.{name}", "bounds": each}
        for name, each in bounds.items()
    }
    objective = [{"type": "inverse_dynamics", "data": str(log), "interval": [0, 3.5]}]
    scene = upright(0.01, bodies={"arm": robot(TX40)})
    found = ts.solve(job(scene, parameters, objective, optimizer={"method": "lbfgs"})).parameters
    numbers = {
        f"joints.joint_{at + 1}.{name}": value
        for name, own in found.items()
        for at, value in enumerate(own)
    }
    # The prediction is held against the efforts as they were recorded, with a filter of its own.
    times, q, efforts = np.hsplit(np.loadtxt(log, delimiter=",", skiprows=1), [1, 7])
    motion = (savgol_filter(q, 25, 3, order, 0.002, axis=0) for order in range(3))
    needed = ts.load_robot(TX40).inverse_dynamics(*motion, passive=True, parameters=numbers)
    rest = times[:, 0] > 3.5
    errors = np.linalg.norm((needed - efforts)[rest], axis=0) / np.linalg.norm(
        efforts[rest], axis=0
    )
    assert max(measured(f"joint {at + 1}", errors[at]) for at in range(4)) < 0.12


def test_forty_tosses_are_followed_better_than_by_tuned_mujoco(tmp_path, measured):
    """The cube is a free link, since its centre of mass need not be in its middle."""
    files = sorted((DATA / "tosses").glob("*.csv"))
    takes = [np.loadtxt(file, delimiter=",", skiprows=1) for file in files]
    shape = '<box size="0.1048 0.1048 0.1048"/>'
    file = urdf(tmp_path / "cube.urdf", link("body", 0.37, moments=[8.1e-4] * 3, shape=shape))
    cube = robot(file, base="free", links={"body": {"friction": 0.18, "restitution": 0.125}})
    scene = upright(1, fps=148, dt=1 / 296, bodies={"cube": cube})
    scene["colliders"] = {"table": ground(-0.001)}
    own = [
        {"duration": float(rows[-1, 0]), "initial": {"recording": str(file)}}
        for file, rows in zip(files, takes, strict=True)
    ]
    tracks = [[{"type": "track", "data": str(file)}] for file in files]
    cases = {
        f"toss{at}": {"set": {f"scene.{key}": each for key, each in own[at].items()}}
        for at in range(1, 40)
    }
    for case, track in zip(cases.values(), tracks[1:], strict=True):
        case["set"]["objective"] = track
    bounds = {"friction": [0.1, 0.3], "restitution": [0, 0.5], "center_of_mass": [-0.02, 0.02]}
    paths = {
        name: {"path": f"bodies.cube.links.body.{name}", "bounds": each}
        for name, each in bounds.items()
    }
    optimizer = {"iterations": 40, "learning_rate": 0.05, "schedule": "linear", "clip": 1}
    optimizer["anneal_smoothing"] = 500
    found = ts.solve(job(scene | own[0], paths, tracks[0], cases=cases, optimizer=optimizer))
    found = found.parameters
    fitted = {paths[name]["path"]: found[name].tolist() for name in paths}
    print(fitted)
    errors = []
    for keys, rows in zip(own, takes, strict=True):
        markers = {"middle": {"body": "cube.body", "at": rows[0, 1:4].tolist()}}
        run = ts.simulate(ts.load_scene(scene | keys | {"markers": markers}, fitted))
        turns = Rotation.from_matrix(run.rotations("cube.body")[: len(rows)])
        angles = (turns.inv() * Rotation.from_quat(rows[:, [5, 6, 7, 4]])).magnitude()
        gaps = np.linalg.norm(run.marker("middle")[: len(rows)] - rows[:, 1:4], axis=1)
        errors += zip(1e3 * gaps, np.degrees(angles), strict=True)
    position, angle = np.mean(errors, axis=0)
    assert measured("position [mm]", position) < 13.1
    assert measured("angle [degrees]", angle) < 17.7
