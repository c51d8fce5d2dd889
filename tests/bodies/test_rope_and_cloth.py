"""Cases of rope and cloth with a known answer. Each is set up from its physical constants."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import box, central_difference, floor, job, keyframes, simulate, sphere
from taichi_sim.model.model import Model
from thin_builders import cloth, grid, line, pin, rope, scene

G = 9.81
ROOT_OF_STRIP = box([-1, -1, -1], [0, 1, 1])
MOVING = pytest.mark.parametrize("integrator", ["explicit", "implicit"])
RESTING = pytest.mark.parametrize("integrator", ["explicit", "implicit", "static"])


def at_rest(task, integrator):
    """The first and the last positions. Only the end counts, so implicit steps may be long."""
    steps = {"explicit": {}, "implicit": {"dt": task["duration"] / 40}, "static": {"fps": 0.1}}
    return simulate(task | {"integrator": integrator} | steps[integrator]).positions("it")[[0, -1]]


@RESTING
@pytest.mark.parametrize(("gamma", "ratio"), [(1, 0.12456), (10, 1.0668), (100, 5.8881)])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_heavy_rope_cantilever(gamma, ratio, dimensions, integrator, measured):
    """Romero et al. 2021: drop over reach, at Γ = w L³ / B."""
    x = np.eye(dimensions)[0]
    material = {"bending_stiffness": 0.03 * G * 0.3**3 / gamma, "damping": 0}
    clamp = pin(sphere(0 * x, 1e-3), direction=x)
    cord = rope(line(0 * x, 0.3 * x, 40), material, pins={"clamp": clamp}, self_collision=False)
    task = scene(2, {"it": cord}, dimensions=dimensions, air={"drag": 14})
    tip = at_rest(task, integrator)[-1, -1]
    assert measured("ratio / reference", -tip[1] / tip[0] / ratio) == pytest.approx(1, abs=0.03)


@RESTING
def test_a_slack_rope_hangs_as_a_catenary(integrator, measured):
    ends = {
        "a": pin(sphere([0, 0, 0], 1e-3)),
        "b": pin(sphere([1, 0, 0], 1e-3), motion=keyframes([0, 0.5], [[0, 0, 0], [-0.2, 0, 0]])),
    }
    cord = rope(
        line([0, 0, 0], [1, 0, 0], 40),
        {"stretch_stiffness": 500, "bending_stiffness": 0},
        pins=ends,
        self_collision=False,
    )
    sag = -at_rest(scene(3, {"it": cord}, air={"drag": 8}), integrator)[-1, :, 1].min()
    a = brentq(lambda a: 2 * a * np.sinh(0.4 / a) - 1, 0.1, 10)
    assert measured("sag / theory", sag / (a * (np.cosh(0.4 / a) - 1))) == pytest.approx(
        1, abs=0.01
    )


@MOVING
def test_a_rope_slips_over_a_cylinder_at_the_capstan_ratio(integrator, measured):
    """While it slides, the acceleration of two weights tells the ratio of the two tensions."""
    radius, light, heavy = 0.052, 0.05, 0.15
    arc = [[-radius * np.cos(t), radius * np.sin(t), 0] for t in np.linspace(0, np.pi, 40)]
    shape = {
        "type": "polyline",
        "points": [[-radius, -0.3, 0], *arc, [radius, -0.1, 0]],
        "segments": 70,
    }
    weights = {
        "light": {"region": sphere([-radius, -0.3, 0], 1e-3), "mass": light},
        "heavy": {"region": sphere([radius, -0.1, 0], 1e-3), "mass": heavy},
    }
    material = {
        "linear_density": 0.003,
        "stretch_stiffness": 200,
        "bending_stiffness": 0,
        "radius": 0.002,
        "damping": 2e-5,
    }
    drum = {
        "shape": {"type": "cylinder", "from": [0, 0, -0.1], "to": [0, 0, 0.1], "radius": 0.05},
        "friction": 0.25,
    }
    run = simulate(
        scene(0.5, {"it": rope(shape, material, loads=weights)}, fps=200, colliders={"drum": drum}),
        integrator=integrator,
    )
    acceleration = -2 * np.polyfit(run.times, run.positions("it")[:, -1, 1], 2)[0]
    ratio = heavy * (G - acceleration) / (light * (G + acceleration))
    assert measured("ratio / exp(μπ)", ratio / np.exp(0.25 * np.pi)) == pytest.approx(1, abs=0.1)


def on_a_slope(angle, **keys):
    sheet = cloth(grid([0, 0.001, 0], [0.1, 0, 0], [0, 0, 0.1], [4, 4]))
    gravity = [G * np.sin(angle), -G * np.cos(angle), 0]
    run = simulate(
        scene(
            0.5, {"it": sheet}, gravity=gravity, colliders={"slope": floor(3, friction=0.4)}, **keys
        )
    )
    return run.velocities("it")[..., 0].mean(axis=1)


@MOVING
def test_cloth_slides_down_a_slope_or_stays(integrator, measured):
    speed = on_a_slope(np.radians(30), integrator=integrator)
    ratio = (speed[-1] - speed[4]) / 0.3 / (G * (0.5 - 0.4 * np.sqrt(0.75)))
    assert measured("acceleration / theory", ratio) == pytest.approx(1, abs=0.05)
    assert (
        measured("creep [m/s]", abs(on_a_slope(np.arctan(0.2), integrator=integrator)[-1])) < 1e-3
    )


def test_static_friction_holds_where_sliding_friction_would_not():
    slope = np.arctan(0.45)
    assert on_a_slope(slope)[-1] > 0.15
    assert on_a_slope(slope, contact={"static_friction_ratio": 2, "stiffness": 1e8})[-1] < 0.005


@MOVING
def test_colliding_bodies_keep_their_momentum(integrator, measured):
    sheet = cloth(grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [5, 5]), velocity=[0.1, 0.5, 0])
    cord = rope(line([-0.02, 0.02, 0.03], [0.12, 0.03, 0.06], 10), velocity=[0, -0.5, 0.2])
    model = Model(
        ts.load_scene(
            scene(0.2, {"sheet": sheet, "cord": cord}, gravity=[0, 0, 0], integrator=integrator)
        )
    )
    run, mass = ts.simulate(model.scene), model.inputs().mass
    v = np.concatenate([run.velocities(name) for name in ("sheet", "cord")], axis=1)
    momentum, energy = np.einsum("p,fpd->fd", mass, v), (v**2).sum(axis=2) @ mass
    assert (
        measured("drift", np.abs(momentum - momentum[0]).max() / np.abs(momentum[0]).max()) < 1e-5
    )
    assert energy[-1] < 0.9 * energy[0] == 0.9 * energy.max()


@pytest.mark.parametrize("kind", ["cloth", "rope"])
def test_damping_leaves_rigid_motion_alone(kind):
    """A pin spins the whole body up, and lets go."""
    spin = pin(
        box([-1] * 3, [1] * 3),
        pivot=[0, 0, 0],
        rotation=keyframes([0, 1], [[0, 0, 0], [40, 50, 60]]),
        release=0.05,
    )
    arc = {
        "type": "polyline",
        "points": [[0.1 * np.cos(t), 0.1 * np.sin(t), 0.02 * t] for t in np.arange(3)],
    }

    def end(damping):
        material = {"damping": damping, "bending_stiffness": 1e-3}
        keys = {"pins": {"spin": spin}, "self_collision": False, "rest_shape": "initial"}
        body = (
            rope(arc, material, **keys)
            if kind == "rope"
            else cloth(grid([0, 0, 0], [0.1, 0, 0], [0, 0.03, 0.1], [2, 2]), material, **keys)
        )
        return simulate(scene(1, {"it": body}, gravity=[0, 0, 0], dt=2e-5)).positions("it")[-1]

    assert np.abs(end(5e-3) - end(0)).max() < 1e-4


@RESTING
def test_a_gripper_takes_hold_in_mid_run_turns_and_lets_go(integrator):
    path = keyframes([0, 0.2, 0.3, 0.5], [[0, 0, 0], [0, -0.1, 0], [0, -0.1, 0], [0.1, 0, 0]])
    turn = keyframes([0.3, 0.5], [[0, 0, 0], [0, 450, 0]])
    hand = pin(sphere([0.05, 0.1, 0], 0.06), motion=path, rotation=turn, grab=0.25, release=0.6)
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), pins={"hand": hand})
    x = simulate(scene(0.7, {"it": cord}, gravity=[0, 0, 0]), integrator=integrator).positions("it")
    assert x[5] == pytest.approx(x[0], abs=1e-12)
    turned = Rotation.from_rotvec([0, 90, 0], degrees=True).apply(x[0] - [0.05, 0, 0])
    assert x[11] == pytest.approx(turned + np.array([0.15, 0.1, 0]), abs=1e-9)


def test_a_gripper_that_closes_on_nothing_says_so():
    cord = rope(
        line([0, 0, 0], [0.1, 0, 0], 4), pins={"hand": pin(sphere([0, 0, 0], 0.01), grab=0.1)}
    )
    with pytest.raises(ts.DivergenceError, match=r"t = 0\.1.*'hand' closed on no vertex"):
        simulate(scene(0.2, {"it": cord}))


@MOVING
def test_a_muscle_shortens_a_rope_by_its_strength_over_the_stiffness(integrator):
    muscle = {"region": box([-1] * 3, [1] * 3), "strength": 5, "signal": 1}
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), {"damping": 1e-3}, muscles={"all": muscle})
    assert np.ptp(
        simulate(scene(0.2, {"it": cord}), integrator=integrator).positions("it")[-1, :, 0]
    ) == pytest.approx(0.09)


@MOVING
def test_a_flat_sheet_falls_at_the_speed_of_a_plate(integrator):
    sheet = cloth(grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [8, 8]), self_collision=False)
    speed = (
        -simulate(scene(1, {"it": sheet}, air={"density": 1.2}), integrator=integrator)
        .velocities("it")[-1, :, 1]
        .mean()
    )
    assert speed == pytest.approx(np.sqrt(2 * 0.2 * G / 1.2 / 1.2), rel=0.01)


def test_settling_is_a_run_before_the_start():
    cord = rope(line([0, 0, 0], [0.2, 0, 0], 8), pins={"end": pin(sphere([0, 0, 0], 1e-3))})
    whole, settled = (
        simulate(scene(0.3 - before, {"it": cord}, dt=5e-5, settle=before)) for before in (0, 0.2)
    )
    assert settled.times[0] == 0
    assert settled.positions("it") == pytest.approx(whole.positions("it")[4:], abs=1e-9)


@pytest.mark.parametrize(("grip", "fall"), [(1, 0), (0.5, G / 50 * 0.18), (0, G * 0.2**2 / 2)])
def test_a_constant_grip(grip, fall):
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), pins={"p": pin(box([-1] * 3, [1] * 3), grip=grip)})
    end = simulate(scene(0.2, {"it": cord})).positions("it")[-1]
    assert -end[:, 1] == pytest.approx(fall, rel=0.02, abs=1e-12)


def test_a_grip_that_closes_again_takes_what_is_in_it_then():
    path = keyframes([0.05, 0.1, 0.15, 0.2], [[0, 0, 0], [0.1, 0, 0], [0.1, 0, 0], [0.1, 0.001, 0]])
    grip = keyframes([0.02, 0.04, 0.11, 0.13], [1, 0, 0, 1])
    hand = pin(sphere([0, 0, 0], 0.01), motion=path, grip=grip)
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), {"bending_stiffness": 0}, pins={"hand": hand})
    task = scene(0.2, {"it": cord}, gravity=[0, 0, 0])
    assert simulate(task).positions("it")[-1, [0, -1], 1] == pytest.approx([0, 0.001], abs=1e-5)
    lift = {"to": "bodies.it.pins.hand.motion.values[3][1]"}
    objective = [{"type": "travel", "of": "it", "direction": [0, 1, 0]}]
    problem = ts.Problem(job(task, lift, objective), checkpoint_every=300)
    slope = central_difference(lambda x: problem.value({"to": x}), problem.initial["to"], step=1e-4)
    assert problem.value_and_grad({})[1]["to"] == pytest.approx(slope, rel=1e-5)


def test_a_release_after_the_end_changes_nothing():
    def end(**keys):
        clamp = pin(box([-1] * 3, [0.03, 1, 1]), **keys)
        cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), pins={"clamp": clamp})
        return simulate(scene(0.1, {"it": cord})).positions("it")

    np.testing.assert_array_equal(end(), end(release=5))


@MOVING
def test_in_2d_a_curved_rope_remembers_the_side_of_its_curve(integrator, tmp_path):
    def elbow(side, **keys):
        shape = {"type": "polyline", "points": [[0, 0], [0.1, 0.02 * side], [0.2, 0]]}
        cord = rope(shape, {"bending_stiffness": 1e-3}, rest_shape="initial")
        return scene(1, {"it": cord}, dimensions=2, gravity=[0, 0], air={"drag": 30}, **keys)

    ts.simulate(elbow(-1), tmp_path)
    a, b, c = simulate(elbow(1, initial={"run": tmp_path}, integrator=integrator)).positions("it")[
        -1, :, 1
    ]
    assert b - (a + c) / 2 == pytest.approx(0.02, rel=1e-3)
