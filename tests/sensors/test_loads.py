"""The force and the torque on colliders and pins."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import beam, block, box, floor, gradient_errors, job, keyframes, sphere
from rigid_builders import scene_of

G = 9.81
ROPE = {
    "type": "rope",
    "shape": {"type": "line", "from": [0, 0.005, 0], "to": [0.2, 0.005, 0], "segments": 10},
    "material": {"linear_density": 0.05, "stretch_stiffness": 50, "radius": 0.004},
}
CLOTH = {
    "type": "cloth",
    "shape": {
        "type": "grid",
        "origin": [0, 0.002, 0],
        "u": [0.2, 0, 0],
        "v": [0, 0, 0.2],
        "resolution": [5, 5],
    },
    "material": {"area_density": 0.2, "stretch_stiffness": 100},
}


def weight(run):
    return G * sum(each["mass"] for each in run.summary["bodies"].values())


@pytest.mark.parametrize(
    "scene",
    [block(2), block(3), scene_of(3, 1, rope=ROPE), scene_of(3, 1, cloth=CLOTH)],
    ids=["mpm 2D", "mpm 3D", "rope", "cloth"],
)
def test_a_body_at_rest_presses_on_the_floor_with_its_weight(scene, measured):
    ground = floor(scene["dimensions"])
    run = ts.simulate(scene | {"duration": 1, "air": {"drag": 20}, "colliders": {"floor": ground}})
    ratio = -run.force("floor")[-1, 1] / weight(run)
    assert measured("force / weight", ratio) == pytest.approx(1, rel=0.01)
    arm = run.positions(next(iter(scene["bodies"])))[-1, :, 0].mean()
    about_z = np.ravel(run.torque("floor")[-1])[-1]
    assert about_z == pytest.approx(-arm * weight(run), rel=0.01)


def test_a_clamp_bears_a_beams_weight_and_its_moment():
    scene = beam(duration=1)
    scene["bodies"]["block"]["pins"]["clamp"]["pivot"] = [0, 0.02]
    run = ts.simulate(scene)
    assert run.force("clamp")[-1] == pytest.approx([0, -weight(run)], abs=0.01 * weight(run))
    arm = run.positions("block")[-1, :, 0].mean()
    assert run.torque("clamp")[-1] == pytest.approx(-arm * weight(run), rel=0.01)


def test_a_hand_feels_the_inertia_of_the_rope_that_it_lifts():
    times = np.linspace(0, 2, 41)
    lift = keyframes(times, np.outer(times**3, [0, 0.5, 0]), interpolation="cubic")
    hand = {"region": sphere([0, 0, 0], 0.001), "motion": lift}
    rope = ROPE | {"pins": {"hand": hand}, "material": ROPE["material"] | {"damping": 0.005}}
    rope["shape"] = ROPE["shape"] | {"from": [0, 0, 0], "to": [0, -0.2, 0]}
    run = ts.simulate(scene_of(3, 0.8, rope=rope))
    expected = weight(run) * (1 + 3 * 0.79 / G)
    assert -run.force("hand")[-1, 1] == pytest.approx(expected, rel=0.01)


def test_the_forces_add_up_to_the_momentum_that_was_lost():
    scene = block(gravity=[0, 0], colliders={"wall": {"shape": box([0.12, -1], [0.3, 1])}})
    scene["bodies"]["block"]["velocity"] = [1, 0.3]
    run = ts.simulate(scene | {"duration": 0.2})
    speeds, mass = run.velocities("block").mean(axis=1), run.summary["bodies"]["block"]["mass"]
    assert speeds[-1, 0] < 0
    impulse = np.diff(run.times) @ run.force("wall")[1:]
    assert impulse == pytest.approx(mass * (speeds[0] - speeds[-1]), rel=1e-9)


@pytest.mark.longer
@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_each_thing_in_a_stack_bears_what_lies_on_it(integrator, tmp_path):
    rope = ROPE | {
        "shape": ROPE["shape"] | {"from": [0.01, 0.008, 0.09], "to": [0.19, 0.008, 0.11]}
    }
    scene = scene_of(3, 0.6, cloth=CLOTH, rope=rope) | {
        "air": {"drag": 30},
        "integrator": integrator,
    }
    scene["colliders"] = {"floor": floor(3), "far": {"shape": sphere([1, 1, 1], 0.1)}}
    run = ts.simulate(scene, tmp_path)
    assert run.force("rope:cloth")[-1, 1] == pytest.approx(
        G * run.summary["bodies"]["rope"]["mass"], rel=0.01
    )
    assert run.force("floor:cloth") == pytest.approx(run.force("floor"), abs=1e-12)
    assert not run.force("rope:far").any()
    names = {line.split(",")[1] for line in (tmp_path / "forces.csv").read_text().splitlines()[1:]}
    assert names == {"floor", "far", "cloth:floor", "cloth:rope"}
    with pytest.raises(ts.InputError, match="no pin or collider 'rope:cloth'"):
        run.torque("rope:cloth")
    pressed = [{"type": "force", "of": "cloth:rope", "interval": [0, 0.1]}]
    task = job(scene | {"duration": 0.1}, {"mass": "bodies.rope.material.linear_density"}, pressed)
    assert gradient_errors(task)["mass"] < 1e-3


def test_a_chamber_that_is_open_has_the_volume_under_a_flat_lid():
    scene = block(duration=0.02)
    bore = {"region": box([0.025, 0.025], [1, 0.075]), "pressure": 100}
    scene["bodies"]["block"] |= {
        "chambers": {"air": bore},
        "pins": {"p": {"region": box([-1, -1], [0, 1])}},
    }
    run = ts.simulate(scene)
    assert run.volume("air")[0] == pytest.approx(0.075 * 0.05, rel=0.05)
    assert run.pressure("air").tolist() == [100, 100]
