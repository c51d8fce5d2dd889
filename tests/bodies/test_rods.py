"""Ropes that twist, against closed forms. Each case is set up from its physical constants."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import box, gradient_errors, keyframes, simulate, sphere
from taichi_sim.model.model import Model
from thin_builders import cloth, grid, line, pin, rod_job, rope, scene

X = [1, 0, 0]
WIRE = {"stretch_stiffness": 200, "bending_stiffness": 1e-3, "twist_stiffness": 6e-4}
STILL = {"gravity": [0, 0, 0], "air": {"drag": 30}}
MOVING = pytest.mark.parametrize("integrator", ["explicit", "implicit"])
RESTING = pytest.mark.parametrize("integrator", ["explicit", "implicit", "static"])


def turning(degrees, seconds=0.5):
    return keyframes([0, seconds], [[0, 0, 0], [degrees, 0, 0]])


def at_rest(bodies, **keys):
    return simulate(scene(1, bodies, gravity=[0, 0, 0], integrator="static", fps=1) | keys)


def twisted(degrees, material=(), holding=1e-3, **keys):
    """A rod of 0.5 m between two pins. Where they hold more than a vertex, that is beyond it."""
    extra, held = (0, {"direction": X}) if holding < 0.02 else (0.025, {})
    pins = {
        "a": pin(sphere([-extra, 0, 0], holding), **held),
        "b": pin(sphere([0.5 + extra, 0, 0], holding), rotation=turning(degrees), **held),
    }
    shape = line([-extra, 0, 0], [0.5 + extra, 0, 0], 20 + 2 * bool(extra))
    return {"it": rope(shape, WIRE | dict(material), pins=pins, **keys)}


@RESTING
@pytest.mark.parametrize("holding", [1e-3, 0.03], ids=["by a direction", "by two vertices"])
def test_the_torque_of_a_twisted_rod(integrator, holding, measured):
    beside = {"m": {"body": "it", "at": [0.21, 0.01, 0]}}
    task = scene(1, twisted(500, holding=holding), integrator=integrator, markers=beside, **STILL)
    run = simulate(task)
    ratio = run.torque("a")[-1] / (6e-4 * np.radians(500) / 0.5)
    assert measured("torque / theory", ratio[0]) == pytest.approx(1, abs=0.005)
    assert run.torque("b")[-1] == pytest.approx(-run.torque("a")[-1], abs=1e-6)
    angle = np.radians(500) * 0.21 / 0.5
    expected = [0.21, 0.01 * np.cos(angle), 0.01 * np.sin(angle)]
    assert run.marker("m")[-1] == pytest.approx(expected, abs=5e-5)


def test_the_default_twist_stiffness_is_a_round_wire_s():
    run = at_rest(twisted(100, {"twist_stiffness": None}))
    shear_modulus = 1 / (2 * 1.3)
    assert run.torque("a")[-1, 0] == pytest.approx(2e-3 * shear_modulus * np.radians(200), 1e-3)


def test_the_directors_are_frames_that_turn_with_the_pin():
    frames = at_rest(twisted(200)).directors("it")
    assert frames.shape == (2, 20, 3, 3)
    turns = Rotation.from_rotvec(np.outer(np.arange(20) + 0.5, [10, 0, 0]), degrees=True)
    for row, axis in enumerate(np.eye(3)[[1, 2, 0]]):
        assert frames[-1, :, row] == pytest.approx(turns.apply(axis), abs=1e-4)


@pytest.mark.parametrize(("share", "buckles"), [(0.97, False), (1.03, True)])
def test_a_twisted_ring_buckles_at_michell_s_twist(share, buckles):
    angles = np.linspace(0, 2 * np.pi, 61)
    points = 0.1 * np.column_stack([np.cos(angles), np.sin(angles), 1e-5 * np.cos(2 * angles)])
    twist = share * 360 * 3**0.5 * 1e-3 / 6e-4
    material = WIRE | {"rest_twist": twist / (0.2 * np.pi), "stretch_stiffness": 2e3}
    ring = rope({"type": "polyline", "points": points, "closed": True}, material)
    run = simulate(
        scene(1, {"it": ring}, gravity=[0, 0, 0], air={"drag": 3}, integrator="explicit")
    )
    growth = np.ptp(run.positions("it")[-1, :, 2]) / 2e-6
    assert growth > 100 if buckles else growth < 1


def test_the_stiffness_of_a_helical_spring(measured):
    """A steel wire of 1 mm. Its ends may turn, and a rigid arm takes the load to the axis."""
    modulus, diameter, radius, turns = 79e9, 1e-3, 0.011, 7
    polar = np.pi * diameter**4 / 32
    material = {
        "linear_density": 7850 * np.pi * diameter**2 / 4,
        "stretch_stiffness": 205e9 * np.pi * diameter**2 / 4,
        "bending_stiffness": 205e9 * polar / 2,
        "twist_stiffness": modulus * polar,
        "radius": diameter / 2,
    }
    shape = {"type": "helix", "from": [0, 0, 0], "to": [0.021, 0, 0], "radius": radius, "turns": 7}
    tangent = [0.003 / (2 * np.pi * radius), 0, 1]
    pins = {
        "a": pin(sphere([0, radius, 0], 1e-4), direction=tangent),
        "b": pin(
            sphere([0.021, radius, 0], 1e-4),
            direction=tangent,
            motion=keyframes([0, 1], [[0, 0, 0], [0.002, 0, 0]]),
        ),
    }
    run = at_rest({"it": rope(shape, material, pins=pins, rest_shape="initial")})
    theory = modulus * diameter**4 / (64 * radius**3 * turns)
    ratio = measured("stiffness / theory", run.force("a")[-1, 0] / 0.002 / theory)
    assert ratio == pytest.approx(1, abs=0.03)


def test_end_moments_make_a_helix(measured):
    """A moment M alone winds a rod about M, at |M| / EI for each metre. The clamps are where the
    ends of that helix are, so they should bear M and no force."""
    rate, cone, length = 4.0, 0.7, 0.5
    axis = np.array([np.cos(cone), np.sin(cone), 0])
    moment, whole = 1e-3 * rate * axis, Rotation.from_rotvec(rate * length * axis)
    spin = Rotation.from_rotvec([length * moment[0] * (1 / 6e-4 - 1 / 1e-3), 0, 0])
    along = np.linspace(0, length, 2001)
    tangents = Rotation.from_rotvec(np.outer(along[1:] + along[:-1], rate * axis / 2)).apply(X)
    helix = np.cumsum(np.vstack([[0, 0, 0], tangents]), axis=0) * along[1]
    shares = np.linspace(0, 1, 11)
    path = [share * helix[round(share * 2000)] / (share or 1) ** 2 for share in shares]
    turns = [
        Rotation.from_rotvec(share * whole.as_rotvec())
        * Rotation.from_rotvec(share * spin.as_rotvec())
        for share in shares
    ]
    end = pin(
        sphere([length, 0, 0], 1e-3),
        direction=X,
        motion=keyframes(shares, [np.zeros(3), *(np.array(path[1:]) - [length, 0, 0])]),
        rotation=keyframes(shares, [each.as_rotvec(degrees=True) for each in turns]),
    )
    pins = {"a": pin(sphere([0, 0, 0], 1e-3), direction=X), "b": end}
    run = at_rest({"it": rope(line([0, 0, 0], [length, 0, 0], 40), WIRE, pins=pins)}, fps=10)
    gap = np.linalg.norm(run.positions("it")[-1] - helix[::50], axis=1).max()
    assert measured("gap / the helix's radius", gap / (np.sin(cone) / rate)) < 0.01
    error = np.linalg.norm(run.torque("a")[-1] - moment) / np.linalg.norm(moment)
    assert measured("error of the moment", error) < 0.01


@pytest.mark.parametrize(("normal", "stiffness"), [([0, 1, 0], 1e-2), ([0, 0, 1], 8e-2)])
def test_a_flat_section_has_two_stiffnesses(normal, stiffness):
    clamp = {"a": pin(sphere([0, 0, 0], 1e-3), direction=X)}
    material = {"bending_stiffness": [1e-2, 8e-2], "stretch_stiffness": 1e4}
    tape = rope(line([0, 0, 0], [0.2, 0, 0], 30), material, pins=clamp, normal=normal)
    sag = -at_rest({"it": tape}, gravity=[0, -9.81, 0]).positions("it")[-1, -1, 1]
    assert sag == pytest.approx(0.03 * 9.81 * 0.2**4 / (8 * stiffness), rel=0.005)


@RESTING
@pytest.mark.parametrize("dimensions", [2, 3])
def test_rest_curvature_curls_a_rope_into_an_arc(dimensions, integrator):
    x = np.eye(dimensions)[0]
    material = {"bending_stiffness": 1e-4, "rest_curvature": 10}
    cord = rope(
        line(0 * x, 0.1 * x, 10), material, pins={"a": pin(sphere(0 * x, 1e-3), direction=x)}
    )
    task = scene(1, {"it": cord}, dimensions=dimensions, gravity=0 * x, air={"drag": 35})
    tip = simulate(task, integrator=integrator).positions("it")[-1, -1]
    assert tip == pytest.approx([0.1 * np.sin(1), 0.1 * (1 - np.cos(1)), 0][:dimensions], abs=1e-4)


@pytest.mark.parametrize(
    ("integrator", "segments"), [("explicit", 61), ("implicit", 61), ("explicit", 12)]
)
@pytest.mark.longer
def test_a_rigid_body_on_a_wire_is_a_torsion_pendulum(integrator, segments, measured):
    length = 0.305 * (1 - 1 / segments)  # The last segment is tied.
    wire = rope(
        line([0, 0, 0], [0.305, 0, 0], segments),
        WIRE | {"stretch_stiffness": 2e3},
        pins={"a": pin(sphere([0, 0, 0], 1e-3), direction=X)},
        self_collision=False,
    )
    bob = {
        "type": "rigid",
        "shape": box([0.31, -0.01, -0.02], [0.34, 0.01, 0.02]),
        "material": {"density": 500},
        "angular_velocity": [5, 0, 0],
    }
    tie = {"body": "it", "region": box([length - 1e-4, -1, -1], [1, 1, 1]), "to": "bob"}
    task = scene(0.17, {"it": wire, "bob": bob}, gravity=[0, 0, 0], attachments={"tie": tie})
    run = simulate(task, integrator=integrator, fps=200)
    spin = run.angular_velocities("bob")[:, 0]
    at = np.flatnonzero(np.diff(np.sign(spin)) > 0)[0]
    three_quarters = np.interp(0, spin[at : at + 2], run.times[at : at + 2])
    inertia = 500 * 0.03 * 0.02 * 0.04 * (0.02**2 + 0.04**2) / 12 + 0.03 * 0.004**2 / 2 * 0.11
    theory = 1.5 * np.pi * (inertia * length / 6e-4) ** 0.5
    assert measured("period / theory", three_quarters / theory) == pytest.approx(1, abs=0.03)


def test_a_splice_turns_with_its_ropes():
    """The clamp bears the moment of both ropes' weight, and the gap between them adds none."""
    clamp = {"a": pin(sphere([0, 0, 0], 1e-3), direction=X)}
    first = rope(line([0, 0, 0], [0.2, 0, 0], 10), {"bending_stiffness": 1e-2}, pins=clamp)
    second = rope(line([0.209, 0, 0], [0.409, 0, 0], 10), {"bending_stiffness": 1e-2})
    splice = {"body": "second", "region": sphere([0.209, 0, 0], 0.025), "to": "first"}
    bodies = {"first": first, "second": second}
    run = simulate(scene(1, bodies, attachments={"it": splice}, integrator="static", fps=1))
    arms = sum(np.trapezoid(run.positions(name)[-1, :, 0], dx=0.02) for name in bodies)
    assert abs(run.torque("a")[-1, 2]) == pytest.approx(0.03 * 9.81 * arms, rel=0.005)


def test_a_recording_that_a_clamped_cable_cannot_reach_is_refused(tmp_path):
    places = {"near": 0.1, "tip": 0.2}
    rows = [f"{t / 100},{name},{x + 0.05},0,0" for t in range(9) for name, x in places.items()]
    (tmp_path / "take.csv").write_text("\n".join(["time,marker,x,y,z", *rows]))
    clamp = {"a": pin(sphere([0, 0, 0], 1e-3), direction=X)}
    markers = {name: {"body": "it", "at": [x, 0, 0]} for name, x in places.items()}
    task = scene(0.1, {"it": rope(line([0, 0, 0], [0.2, 0, 0], 10), pins=clamp)}, markers=markers)
    with pytest.raises(ts.InputError, match=r"(?s)'near' 0.05 m from where.*`translate`"):
        ts.load_scene(task | {"initial": {"recording": tmp_path / "take.csv"}})


@MOVING
def test_a_clamp_that_closes_late_twists_from_then_on(integrator):
    bodies = twisted(90)
    bodies["it"]["pins"]["a"]["grab"] = 0.8
    bodies["it"]["pins"]["b"]["rotation"] = keyframes(
        [0, 0.3, 0.8, 1], [[0, 0, 0], [170, 0, 0], [170, 0, 0], [260, 0, 0]]
    )
    run = simulate(scene(1.5, bodies, integrator=integrator, **STILL))
    assert run.torque("a")[-1, 0] == pytest.approx(6e-4 * np.pi, rel=0.01)


def test_a_run_goes_on_with_its_twist(tmp_path):
    before = ts.simulate(scene(1, twisted(400), integrator="static", gravity=[0, 0, 0]), tmp_path)
    after = at_rest(twisted(0), initial={"run": tmp_path})
    assert after.torque("a")[-1] == pytest.approx(before.torque("a")[-1], abs=1e-6)


def test_bending_damping_calms_a_wire_without_shortening_its_step():
    def plucked(**damping):
        clamp = {"a": pin(sphere([0, 0, 0], 1e-3), direction=X)}
        material = {"bending_stiffness": 1e-4, "stretch_stiffness": 2e3, "damping": 0} | damping
        cord = rope(line([0, 0, 0], [0.1, 0, 0], 8), material, pins=clamp, self_collision=False)
        return scene(1.5, {"it": cord}, gravity=[0, -0.1, 0], fps=200, integrator="explicit")

    plain, damped, stretch = (
        Model(ts.load_scene(plucked(**each))).schedule.dt
        for each in ({}, {"bending_damping": 3e-3}, {"damping": 3e-3})
    )
    assert damped > 0.5 * plain > 20 * stretch
    tip = simulate(plucked(bending_damping=3e-3)).positions("it")[:, -1, 1]
    omega = 3.516 * (1e-4 / 0.03 / 0.1**4) ** 0.5
    period = round(2 * np.pi / omega * 200)
    first, later = (np.ptp(tip[at : at + period + 2]) for at in (0, 3 * period))
    assert np.log(first / later) / (3 * period / 200) == pytest.approx(3e-3 * omega**2 / 2, rel=0.1)


def test_a_straight_rope_with_free_ends_has_no_directors_to_step():
    hung = {"a": pin(sphere([0, 0, 0], 1e-3))}
    task = scene(0.3, {"it": rope(line([0, 0, 0], [0.2, 0, 0], 8), WIRE, pins=hung)})
    assert Model(ts.load_scene(task)).system.director_count == 0
    frames = simulate(task).directors("it")
    assert frames[-1, -1, 2, 1] < -0.5
    assert frames[:, :, 1] == pytest.approx(np.tile([0, 0, 1], (7, 8, 1)), abs=1e-6)


def test_a_state_that_is_turned_by_hand_takes_its_directors_along():
    bodies = {
        "it": rope(line([0, 0, 0], [0.1, 0, 0], 5), WIRE),
        "sheet": cloth(grid([0, 0, 0.2], [0.1, 0, 0], [0, 0, 0.1], [2, 2]), {"poisson_ratio": 0}),
    }
    beside = {"m": {"body": "it", "at": [0.05, 0.01, 0]}}
    simulator = ts.Simulator(scene(1, bodies, gravity=[0, 0, 0], markers=beside))
    state, turn = simulator.reset(), Rotation.from_rotvec([0, 0, 2]).as_matrix()
    for name in bodies:
        state = state.with_positions(name, state.positions(name) @ turn.T)
    later = simulator.step(state)
    assert later.marker("m")[0] == pytest.approx(turn @ [0.05, 0.01, 0], abs=1e-6)
    assert np.abs(later.velocities("sheet")).max() < 1e-6


def test_too_much_twist_for_the_segments_stops_the_run():
    bodies = twisted(0, {"twist_stiffness": 1e-5})
    bodies["it"]["pins"]["b"]["rotation"] = turning(4000, 1)
    with pytest.raises(ts.DivergenceError, match="half a turn in one segment"):
        at_rest(bodies)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bodies.it.pins.b.direction": None}, "rotation.*no effect.*Give the pin a `direction`"),
        ({"bodies.it.normal": X}, "normal.*points along the rope"),
        ({"bodies.it.material.bending_stiffness": 0}, "without `bending_stiffness`"),
        ({"dt": 0.5, "fps": 2, "integrator": "static"}, "dt.*too long to follow a `rotation`"),
    ],
)
def test_what_would_be_ignored_is_refused(changes, message):
    with pytest.raises(ts.InputError, match="(?s)" + message):
        ts.simulate(ts.load_scene(scene(1, twisted(500)), changes))


@pytest.mark.longer
@MOVING
def test_every_number_of_a_rod_has_its_gradient(integrator, measured):
    errors = gradient_errors(rod_job(integrator))
    assert measured("error", max(errors.values())) < 1e-3, errors
