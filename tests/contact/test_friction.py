"""Friction that sticks, and landings without a bounce, in explicit steps."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import taichi_sim as ts
from builders import block, body, box, floor, gradient_errors, job, keyframes, sphere
from rigid_builders import rigid
from thin_builders import cloth, grid, line, pin, rope, scene

G, MU = 9.81, 0.4
LONGER = pytest.mark.longer
FLOOR = {"floor": floor(3, friction=MU)}
ROUGH_FLOOR = {"floor": floor(3, friction=0.8)}


def sheet(height=0.001, inset=0.0, cells=4, **keys):
    side = 0.1 - 2.3 * inset
    shape = grid([inset, height, inset], [side, 0, 0], [0, 0, side], [cells, cells])
    return cloth(shape, {"friction": MU}, **keys)


def cord(start, end, segments, **keys):
    return rope(line(start, end, segments), {"friction": MU}, **keys)


def brick(low=(0, 0, 0), high=(0.1, 0.04, 0.06), **keys):
    return rigid(box(low, high), **{"material": {"friction": MU, "density": 200}} | keys)


BODIES = {
    "cloth": sheet(),
    "rope": cord([0, 0.004, 0], [0.1, 0.004, 0.03], 4),
    "box": brick(),
    "cylinder": rigid({"type": "cylinder", "from": [0, 0, 0], "to": [0, 0.04, 0], "radius": 0.05}),
}


def tilted(share):
    """Gravity, at that share of the angle of friction from the floor's normal."""
    angle = share * np.arctan(MU)
    return [G * np.sin(angle), -G * np.cos(angle), 0]


def drift(run, name="it", since=0.2):
    """The furthest that any point moves after the bodies have settled [m]."""
    x = run.positions(name)[run.times >= since - 1e-9]
    return np.linalg.norm(x - x[0], axis=2).max()


def slope(kind, share, duration):
    task = scene(duration, {"it": BODIES[kind]}, gravity=tilted(share), colliders=FLOOR, fps=10)
    return ts.simulate(task)


@pytest.mark.parametrize("share", [0.5, 0.9])
@pytest.mark.parametrize("kind", BODIES)
def test_a_body_stays_on_a_slope(kind, share, measured):
    """The bound is that of 0.1 mm in 10 s."""
    assert measured("drift [m]", drift(slope(kind, share, 0.7))) < 5e-6


@LONGER
@pytest.mark.runtime("cpu", "f32")
@pytest.mark.parametrize("kind", ["cloth", "rope", "box"])
def test_a_body_stays_for_ten_seconds_in_f32(kind, measured):
    assert measured("drift [m]", drift(slope(kind, 0.9, 10))) < 1e-4


@pytest.mark.parametrize("kind", BODIES)
def test_a_body_slides_down_a_steeper_slope(kind, measured):
    speed = slope(kind, 1.5, 0.4).velocities("it")[:, :, 0].mean(axis=1)
    along, normal, _ = tilted(1.5)
    ratio = (speed[4] - speed[2]) / 0.2 / (along + MU * normal)
    assert measured("acceleration / theory", ratio) == pytest.approx(1, abs=0.02)


def elastic(low, high, viscosity, **keys):
    material = {"youngs_modulus": 1e5, "viscosity": viscosity, "friction": MU}
    return body(box(low, high), material=material, **keys)


HELD = {"all": pin(box([-1, -1], [1, -0.003]))}
SUPPORTS = {
    "floor": ({}, 20),
    "block": ({"under": elastic([-0.02, -0.02], [0.1, 0], 200, pins=HELD)}, 200),
    "rope": ({"under": cord([-0.02, -0.004], [0.1, -0.004], 7, pins=HELD)}, 200),
}


@pytest.mark.parametrize("on", ["floor", "block", pytest.param("rope", marks=LONGER)])
def test_an_elastic_block_stays_near_the_limit_of_friction(on, measured):
    under, viscosity = SUPPORTS[on]
    colliders = {} if under else {"floor": floor(friction=MU)}
    task = block(duration=1, gravity=tilted(0.9)[:2], colliders=colliders)
    task |= {"bodies": {"it": elastic([0, 0], [0.08, 0.03], viscosity), **under}, "markers": {}}
    task["domain"]["cell"] = 0.01
    assert measured("drift [m]", drift(ts.simulate(task), since=0.5)) < 5e-6


TABLE = {"table": {"shape": box([0.02, -0.1, 0.02], [0.08, 0, 0.08]), "friction": MU}}
"""It lies between the vertices of a sheet of one cell, which meets only its features."""
RAILS = {name: cord([-0.05, 0.004, z], [0.15, 0.004, z], 7) for name, z in (("a", 0), ("b", 0.1))}
PILES = {
    "cloth on cloth": ({"under": sheet(), "it": sheet(0.003, 0.013)}, ROUGH_FLOOR),
    "rope on rope": (
        RAILS | {"it": cord([0.04, 0.012, -0.02], [0.045, 0.012, 0.12], 1)},
        ROUGH_FLOOR,
    ),
    "cloth on features": ({"it": sheet(cells=1)}, TABLE),
    "box on cloth": (
        {"under": sheet(), "it": brick([0.02, 0.002, 0.02], [0.08, 0.02, 0.08])},
        ROUGH_FLOOR,
    ),
}


@pytest.mark.parametrize("name", [*list(PILES)[:-1], pytest.param("box on cloth", marks=LONGER)])
def test_a_pile_stays_on_a_slope(name, measured):
    bodies, colliders = PILES[name]
    run = ts.simulate(scene(1.5, bodies, gravity=tilted(0.9), colliders=colliders, air={"drag": 5}))
    assert measured("drift [m]", drift(run, since=1)) < 5e-6


def closing(side):
    """A jaw that closes on the edge of a sheet at y = 0, from above or below."""
    low, high = sorted([0.001 * side, 0.02 * side])
    motion = keyframes([0, 0.02], [[0, 0, 0], [0, -4e-4 * side, 0]])
    return {"shape": box([-0.01, low, -0.01], [0.03, high, 0.11]), "motion": motion}


@pytest.mark.parametrize("self_collision", [True, False])
def test_cloth_hangs_still_in_a_firm_pinch(self_collision, measured):
    jaws = {"upper": closing(1), "lower": closing(-1)}
    bodies = {"it": sheet(0, self_collision=self_collision)}
    run = ts.simulate(scene(1, bodies, gravity=[G, 0, 0], air={"drag": 5}, colliders=jaws))
    assert measured("drift [m]", drift(run, since=0.5)) < 1e-6


def test_a_rough_finger_drags_cloth_over_a_smooth_table(measured):
    """Each vertex sticks to the one while it slides on the other."""
    path = keyframes([0, 0.05, 0.55], [[0, 0, 0], [0, -5e-4, 0], [0.01, -5e-4, 0]])
    finger = {"shape": box([-0.02, 0.002, -0.01], [0.11, 0.02, 0.11]), "friction": 2}
    colliders = {"floor": floor(3, friction=0.2), "finger": finger | {"motion": path}}
    x = ts.simulate(scene(0.55, {"it": sheet()}, colliders=colliders)).positions("it")[..., 0]
    assert measured("dragged [m]", (x[-1] - x[0]).min()) == pytest.approx(0.01, rel=0.02)


LANDINGS = {
    "cloth": ({"it": sheet(0.5)}, FLOOR),
    "cloth without self-collision": ({"it": sheet(0.5, self_collision=False)}, FLOOR),
    "rope": ({"it": cord([0, 0.5, 0], [0.1, 0.5, 0], 4)}, FLOOR),
    "cloth on features": ({"it": sheet(0.5, cells=1)}, TABLE),
    "cloth on cloth": ({"under": sheet(), "it": sheet(0.5, 0.013)}, FLOOR),
}


def rebound(name, **keys):
    bodies, colliders = LANDINGS[name]
    run = ts.simulate(scene(0.7, bodies, colliders=colliders, fps=200, **keys))
    height = run.positions("it")[..., 1].mean(axis=1)
    landed = np.argmax(np.diff(height) >= 0)
    return height[landed:].max() - height.min()


@pytest.mark.parametrize("name", LANDINGS)
def test_a_fall_of_half_a_metre_ends_without_a_bounce(name, measured):
    assert measured("rebound [m]", rebound(name)) < 0.01


def test_without_damping_cloth_bounces_back():
    assert rebound("cloth", contact={"damping": 0}, dt=2e-5) == pytest.approx(0.5, rel=0.03)


@LONGER
def test_a_tower_of_ten_boxes_stands(measured):
    """The floor is tilted a little, which would make viscous friction creep."""
    boxes = {f"box{n}": brick([0, 0.02 * n, 0], [0.1, 0.02 * (n + 1), 0.1]) for n in range(10)}
    run = ts.simulate(scene(1, boxes, gravity=tilted(0.2), colliders=FLOOR))
    assert measured("drift [m]", drift(run, "box9", since=0.7)) < 1e-5


def test_a_box_bears_one_a_hundred_times_as_heavy(measured):
    boxes = {
        name: rigid(box([0, y, 0], [0.1, y + 0.1, 0.1]), mass=mass)
        for name, y, mass in (("light", 0, 1), ("heavy", 0.1, 100))
    }
    height = ts.simulate(scene(0.1, boxes, colliders=FLOOR)).positions("heavy")[:, 0, 1]
    assert 0 < measured("sinking / side", (height[0] - height[-1]) / 0.1) < 1e-3


def rolling(degrees):
    """A ball of radius 0.05 m, whose rolling friction holds it up to 2.29°."""
    ball = rigid(sphere([0, 0.05, 0], 0.05), material={"rolling_friction": 0.002})
    angle = np.radians(degrees)
    gravity = [G * np.sin(angle), -G * np.cos(angle), 0]
    return scene(0.6, {"it": ball}, gravity=gravity, colliders=FLOOR)


def test_rolling_friction_slows_a_ball_or_holds_it(measured):
    task = rolling(5)
    along, normal, _ = task["gravity"]
    speed = ts.simulate(task).velocities("it")[:, 0, 0]
    ratio = (speed[-1] - speed[4]) / 0.4 / (5 / 7 * (along + 0.002 / 0.05 * normal))
    assert measured("acceleration / theory", ratio) == pytest.approx(1, abs=0.01)
    assert measured("drift [m]", drift(ts.simulate(rolling(2)))) < 1e-6


def test_the_gradient_of_rolling_friction(measured):
    task, paths = rolling(5), {"it": "bodies.it.material.rolling_friction"}
    travel = [{"type": "travel", "of": "it", "direction": [-1, 0, 0]}]
    slope = ts.Problem(job(task, paths, travel)).value_and_grad({})[1]["it"]
    expected = 5 / 7 * task["gravity"][1] / 0.05 * 0.6**2 / 2
    assert measured("gradient / theory", slope / expected) == pytest.approx(1, abs=0.02)


LUGRE = {"static": 1.6, "stribeck_velocity": 0.1, "stiffness": 2e4, "damping": 60, "viscous": 0.5}
OF_LUGRE = {"friction_law": {"model": "lugre", **LUGRE}}
LUGRE_BODIES = pytest.mark.parametrize("kind", ["cloth", "box"])


def stribeck(speed):
    return 1 + (LUGRE["static"] - 1) * np.exp(-((speed / LUGRE["stribeck_velocity"]) ** 2))


def blown(kind, duration, acceleration, drag, **keys):
    """A wind pushes every part of the body alike, with `acceleration` when it is at rest."""
    times, values = zip(*acceleration, strict=True)
    wind = keyframes(times, [[each / drag, 0, 0] for each in values])
    air = {"drag": drag, "wind": wind}
    bodies = {"it": BODIES[kind]}
    return ts.simulate(scene(duration, bodies, colliders=FLOOR, contact=OF_LUGRE, air=air, **keys))


@LONGER
@LUGRE_BODIES
@pytest.mark.parametrize("speed", [0.03, 0.1, 0.3])
def test_lugre_slides_steadily_on_the_stribeck_curve(kind, speed, measured):
    """The drag is steep enough to make the falling part of the curve stable."""
    friction, drag = MU * G * (stribeck(speed) + LUGRE["viscous"] * speed), 60
    push = friction + drag * speed
    run = blown(kind, 0.5, [(0, 0), (0.1, push)], drag)
    borne = push - drag * run.velocities("it")[-1, :, 0].mean()
    assert measured("friction / theory", borne / friction) == pytest.approx(1, abs=0.005)


@LONGER
@LUGRE_BODIES
def test_lugre_gives_way_before_it_slides_as_dahl_says(kind, measured):
    limit = LUGRE["static"]
    run = blown(kind, 1.4, [(0.2, 0), (1.2, 0.7 * limit * MU * G)], 1)
    x = run.positions("it")[..., 0].mean(axis=1)
    if kind == "box":  # It also leans, so its base is followed.
        x = x - 0.02 * run.rotations("it")[:, 0, 1]
    ratio = (x[-1] - x[4]) / (-limit / LUGRE["stiffness"] * np.log(1 - 0.7))
    assert measured("presliding / theory", ratio) == pytest.approx(1, abs=0.02)


@LONGER
def test_lugre_sticks_and_slips_behind_a_spring(measured):
    """A rope of one segment is the mass and the spring of Canudas de Wit et al. 1995."""
    speed, squared_frequency = 0.02, 400

    def rates(time, state):
        x, v, slip = state
        rate = v - abs(v) * slip / stribeck(v)
        friction = MU * G * (slip + LUGRE["damping"] * rate + LUGRE["viscous"] * v)
        return v, squared_frequency * (speed * time - x) - friction, LUGRE["stiffness"] * rate

    hand = pin(
        sphere([1, 0.004, 0], 0.01), motion=keyframes([0, 3], [[0, 0, 0], [3 * speed, 0, 0]])
    )
    material = {"linear_density": 1, "stretch_stiffness": squared_frequency / 2, "damping": 0}
    spring = rope(line([0, 0.004, 0], [1, 0.004, 0], 1), material, pins={"hand": hand})
    run = ts.simulate(scene(3, {"it": spring}, colliders=FLOOR, contact=OF_LUGRE, fps=200))
    x = solve_ivp(rates, (0, 3), [0, 0, 0], "LSODA", run.times, rtol=1e-8, atol=1e-11).y[0]
    assert np.count_nonzero(np.diff(np.diff(x) * 200 > 2 * speed)) >= 6
    error = np.abs(run.positions("it")[:, 0, 0] - x).max() / x[-1]
    assert measured("error", error) < 0.02


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (block(), "friction_law.*only on cloth, rope and rigid"),
        (
            block(3, bodies=block(3)["bodies"] | {"it": sheet(0.2)}),
            "friction_law.*'block' is mpm",
        ),
        (scene(1, {"it": sheet()}, integrator="implicit"), "friction_law.*barrier"),
        (
            scene(1, {"it": sheet()}, contact={"static_friction_ratio": 2}),
            "static_friction_ratio.*LuGre",
        ),
        (scene(1, {"it": sheet()}, contact={"friction_law": "dahl"}), "unknown law 'dahl'"),
    ],
    ids=["mpm", "mpm beside cloth", "implicit", "two ratios", "unknown"],
)
def test_a_law_that_would_not_act_is_refused(task, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_scene(task | {"contact": {"friction_law": "lugre"} | task.get("contact", {})})


def stopping(bodies, **keys):
    """The body `it` slides up a slope, stops, and sticks."""
    bodies = bodies | {"it": bodies["it"] | {"velocity": [-0.15, -0.01, 0.05]}}
    task = scene(0.1, bodies, gravity=tilted(0.5), colliders=FLOOR, **keys)
    paths = {"gravity": "gravity", "velocity": "bodies.it.velocity"}
    paths["friction"] = "bodies.it.material.friction"
    return job(task, paths, [{"type": "travel", "of": "it", "direction": [1, 0.3, -0.5]}])


@pytest.mark.parametrize(
    ("bodies", "contact", "tolerance"),
    [
        pytest.param({"it": BODIES["rope"]}, {}, 1e-5, id="rope"),
        pytest.param(PILES["cloth on cloth"][0], {}, 1e-3, id="cloth on cloth"),
        pytest.param({"it": brick(angular_velocity=[0, 2, 0])}, {}, 1e-5, id="box"),
        pytest.param(PILES["box on cloth"][0], {}, 1e-5, id="box on cloth", marks=LONGER),
        pytest.param({"it": BODIES["rope"]}, OF_LUGRE, 1e-5, id="rope, LuGre", marks=LONGER),
        pytest.param({"it": BODIES["box"]}, OF_LUGRE, 1e-5, id="box, LuGre", marks=LONGER),
    ],
)
def test_gradients_through_sliding_and_sticking(bodies, contact, tolerance, measured):
    task = stopping(bodies, contact=contact, precision="f64")
    assert np.abs(ts.simulate(task["scene"]).velocities("it")[-1, :, 0]).max() < 0.01
    assert measured("error", max(gradient_errors(task).values())) < tolerance
