"""Water and sand keep their volume, and things float or sink by their density."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import body, box, floor, gradient_errors, keyframes, relative_error, simulate, sphere
from mpm_builders import stirred, wading
from rigid_builders import rigid, scene_of
from taichi_sim.model.model import Model

pytestmark = [pytest.mark.longer, pytest.mark.runtime("cpu", "f32")]
WATER = {"model": "fluid", "bulk_modulus": 1e5}


def tank(duration=4, **others):
    """0.16 m deep, around the other bodies."""
    shape = box([-0.1, 0], [0.1, 0.16])
    if others:
        shape = {"type": "difference", "of": [shape, *(each["shape"] for each in others.values())]}
    scene = scene_of(2, duration, water=body(shape, material=WATER), **others)
    return scene | {"domain": {"min": [-0.1, 0], "max": [0.1, 0.25], "cell": 0.01}}


@pytest.mark.parametrize("shift", [[0, 0], [0.0037, 0.0021]])
def test_still_water_keeps_its_depth_and_stays_still(shift, measured):
    planes = {"floor": ([0, 0], [0, 1]), "left": ([-0.1, 0], [1, 0]), "right": ([0.1, 0], [-1, 0])}
    colliders = {
        name: {"shape": {"type": "plane", "point": at, "normal": up}}
        for name, (at, up) in planes.items()
    }
    domain = {"min": np.subtract([-0.15, -0.05], shift).tolist(), "max": [0.15, 0.25], "cell": 0.01}
    run = ts.simulate(tank() | {"colliders": colliders, "domain": domain})
    assert measured("depth [m]", 2 * run.positions("water")[-1, :, 1].mean()) == pytest.approx(
        0.159, rel=0.02
    )
    assert measured("speed [m/s]", run.velocities("water")[-1].std()) < 0.015
    assert run.force("water:left")[-30:, 0].mean() == pytest.approx(9810 * 0.159**2 / 2, rel=0.05)


@pytest.mark.parametrize(("length", "width"), [(0.062, 0.047), (0.0655, 0.0531)])
def test_still_water_keeps_its_depth_in_3d(length, width, measured):
    water = body(box([0, 0, 0], [length, 0.08, width]), material=WATER)
    domain = {"min": [0, 0, 0], "max": [length, 0.12, width], "cell": 0.01}
    run = ts.simulate(scene_of(3, 3, water=water) | {"domain": domain})
    heights = run.positions("water")[-1, :, 1]
    assert measured("depth [m]", 2 * heights.mean()) == pytest.approx(0.0796, rel=0.02)
    assert measured("speed [m/s]", run.velocities("water")[30:].std()) < 0.002


@pytest.mark.parametrize(
    ("material", "period", "stroke"),
    [
        (WATER, 0.4, [0.02, 0]),
        ({"model": "sand", "youngs_modulus": 1e5, "density": 1600}, 0.1, [0.008, 0.0024]),
    ],
    ids=["water", "sand"],
)
def test_what_is_shaken_in_a_jug_keeps_its_depth(material, period, stroke, measured):
    walls = [
        box([-0.07, 0.08], [0.07, 0.1]),
        box([-0.07, 0.08], [-0.05, 0.6]),
        box([0.05, 0.08], [0.07, 0.6]),
    ]
    times = np.arange(0, 7.001, period / 2)
    signs = np.r_[0, (-1) ** np.arange(len(times) - 2), 0]
    motion = keyframes(times.tolist(), np.outer(signs, stroke).tolist(), interpolation="cubic")
    scene = scene_of(2, 10, it=body(box([-0.05, 0.1], [0.05, 0.18]), material=material)) | {
        "domain": {"min": [-0.2, 0], "max": [0.2, 0.5], "cell": 0.01},
        "colliders": {"jug": {"shape": {"type": "union", "of": walls}, "motion": motion}},
    }
    heights = ts.simulate(scene).positions("it")[-1, :, 1] - 0.1
    assert measured("depth [m]", 2 * heights.mean()) == pytest.approx(0.08, rel=0.05)


@pytest.mark.parametrize("kind", ["rigid", "mpm"])
def test_a_heavy_ball_sinks_to_the_floor(kind, measured):
    material = {"density": 1100} | ({"youngs_modulus": 1e5} if kind == "mpm" else {})
    ball = {"type": kind, "shape": sphere([0, 0.08], 0.025), "material": material}
    height = ts.simulate(tank(ball=ball)).positions("ball")[-1, :, 1].mean()
    assert measured("height [m]", height) == pytest.approx(0.025, abs=0.002)


@pytest.mark.parametrize(
    "shape", [sphere([0.003, 0.025], 0.025), box([-0.022, 0], [0.028, 0.05])], ids=["ball", "box"]
)
@pytest.mark.parametrize("kind", ["rigid", "mpm"])
def test_what_is_light_rises_from_the_floor_and_floats_half_under(kind, shape, measured):
    material = {"density": 500} | ({"youngs_modulus": 1e5} if kind == "mpm" else {})
    run = ts.simulate(tank(3, it={"type": kind, "shape": shape, "material": material}))
    level = 0.159 - run.summary["bodies"]["it"]["volume"] / 2 / 0.2
    assert measured("height [m]", run.positions("it")[-30:, :, 1].mean()) == pytest.approx(
        level, abs=0.003
    )


def laid_on_water(kind, thickness, density, cell):
    material = {"density": density} | ({"youngs_modulus": 5e4} if kind == "mpm" else {})
    shape = box([0.055, 0.042], [0.105, 0.042 + thickness])
    water = body(box([0, 0], [0.163, 0.041]), material=WATER | {"bulk_modulus": 2e4})
    scene = scene_of(2, 1.5, water=water, it={"type": kind, "shape": shape, "material": material})
    return scene | {"domain": {"min": [0, 0], "max": [0.163, 0.1], "cell": cell}}


@pytest.mark.parametrize(
    ("kind", "thickness", "density"), [("rigid", 0.004, 1500), ("mpm", 0.01, 1070)]
)
def test_a_heavy_plate_that_the_grid_cannot_flood_stops_the_run(kind, thickness, density):
    with pytest.raises(ts.DivergenceError, match=r"'it'.*stays on it.*`domain.cell` of 0.00[012]"):
        ts.simulate(laid_on_water(kind, thickness, density, 0.005))


@pytest.mark.parametrize(("density", "cell"), [(1500, 0.002), (2700, 0.005)])
def test_a_heavy_plate_that_is_laid_on_water_sinks(density, cell):
    assert (
        ts.simulate(laid_on_water("rigid", 0.004, density, cell)).positions("it")[-1, 0, 1] < 0.02
    )


def test_a_boat_of_a_heavy_material_floats():
    scene = laid_on_water("rigid", 0.03, 1300, 0.005)
    hull = [box([0.04, 0.042], [0.12, 0.072]), box([0.046, 0.048], [0.114, 0.08])]
    scene["bodies"]["it"]["shape"] = {"type": "difference", "of": hull}
    assert ts.simulate(scene).positions("it")[-1, 0, 1] > 0.04


def test_a_floating_ball_does_not_spin_up(measured):
    run = ts.simulate(tank(3, it=rigid(sphere([0.003, 0.15], 0.025), material={"density": 600})))
    assert measured("spin [rad/s]", np.abs(run.angular_velocities("it")).max()) < 0.5


@pytest.mark.parametrize("gap", [0.01, 0.04])
def test_an_elastic_body_is_buoyed_up_by_what_it_displaces(gap, measured):
    """It is heavy, and held near the floor or far above it."""
    material, held = {"youngs_modulus": 1e5, "density": 1200}, {"region": box([-1, -1], [1, 1])}
    it = body(box([-0.022, gap], [0.028, 0.05 + gap]), material=material, pins={"all": held})
    lift = ts.simulate(tank(1, it=it)).force("it:water")[-15:, 1].mean()
    assert measured("lift / theory", lift / (9810 * 0.05**2)) == pytest.approx(1, rel=0.05)


def test_a_thin_elastic_wall_holds_water_back(measured):
    held = {"region": box([-1, -1], [1, 1])}
    wall = body(
        box([0.0017, 0], [0.0117, 0.2]), material={"youngs_modulus": 1e5}, pins={"all": held}
    )
    scene = tank(2, wall=wall)
    scene["bodies"]["water"]["shape"] = box([-0.1, 0], [0.0017, 0.16])
    run = ts.simulate(scene)
    assert run.positions("water")[-1, :, 0].max() < 0.0067
    push = run.force("wall:water")[-30:, 0].mean()
    assert measured("push / theory", push / (9810 * 0.159**2 / 2)) == pytest.approx(1, rel=0.05)


def test_a_liquid_gains_the_momentum_that_an_elastic_body_loses(measured):
    ball = body(sphere([-0.03, 0.003], 0.02), material={"youngs_modulus": 1e5}, velocity=[1, 0.1])
    drop = body(box([0, -0.04], [0.05, 0.04]), material=WATER | {"viscosity": 1})
    domain = {"min": [-0.3, -0.3], "max": [0.3, 0.3], "cell": 0.01, "walls": "open"}
    run = ts.simulate(
        scene_of(2, 0.1, ball=ball, drop=drop) | {"gravity": [0, 0], "domain": domain}
    )
    model = Model(run.scene)
    lost, gained = (
        sign
        * model.inputs().mass[each.points]
        @ np.diff(run.velocities(each.name)[[0, -1]], axis=0)[0]
        for sign, each in zip((-1, 1), model.bodies, strict=True)
    )
    assert lost[0] > 0.3 * run.summary["bodies"]["ball"]["mass"]
    assert np.diff(run.times) @ run.force("drop:ball")[1:] == pytest.approx(lost, rel=1e-3)
    assert measured("error", relative_error(gained, lost)) < 1e-4


def test_sloshing_has_its_period_and_dies_down_alike_at_any_step(measured):
    scene = tank(2) | {"gravity": [1, -9.81], "fps": 100}
    scene["bodies"]["water"]["shape"] = box([-0.1, 0], [0.1, 0.08])
    sways = [
        simulate(scene, dt=dt).positions("water")[:, :, 0].mean(axis=1) for dt in (2.5e-4, 5e-5)
    ]
    rate = np.sqrt(9.86 * np.pi / 0.2 * np.tanh(np.pi * 0.08 / 0.2))
    period = (130 + sways[0][130:].argmax() - sways[0][:60].argmax()) / 200
    assert measured("period / theory", period * rate / (2 * np.pi)) == pytest.approx(1, rel=0.05)
    assert measured("swing left", np.ptp(sways[1][140:]) / np.ptp(sways[0][140:])) == pytest.approx(
        1, rel=0.05
    )


@pytest.mark.parametrize("on", ["wall", "elastic"])
def test_a_viscous_film_runs_down_a_slope_as_nusselt_says(on, measured):
    honey = body(box([0, 0], [0.6, 0.04]), material=WATER | {"bulk_modulus": 2e4, "viscosity": 10})
    domain = {"min": [-0.2, 0], "max": [0.9, 0.1], "cell": 0.005, "walls": "sticky"}
    scene = scene_of(2, 0.24, honey=honey) | {"domain": domain, "gravity": [1, -2]}
    if on == "elastic":
        held, material = {"region": box([-1, -1], [1, 1])}, {"youngs_modulus": 2e4, "friction": 2}
        scene["bodies"]["mat"] = body(
            box([-0.15, -0.0125], [0.75, 0]), material=material, pins={"all": held}
        )
        domain["min"][1] = -0.05
    run = ts.simulate(scene)
    middle = np.abs(run.positions("honey")[0, :, 0] - 0.3) < 0.03
    rate = (np.pi / 2 / 0.04) ** 2 * 0.01
    expected = 0.04**2 / (3 * 0.01) * (1 - 96 / np.pi**4 * np.exp(-rate * 0.24))
    found = run.velocities("honey")[-1, middle, 0].mean()
    assert measured("speed / theory", found / expected) == pytest.approx(1, rel=0.1)


def weightless(task):
    return task | {"scene": task["scene"] | {"gravity": [0, 0]}}


@pytest.mark.runtime("cpu", "f64")
@pytest.mark.parametrize(
    "task",
    [stirred(), weightless(stirred()), wading(2), wading(3)],
    ids=["rigid", "weightless", "2D", "3D"],
)
def test_gradients_hold_through_a_liquid(task, measured):
    errors = gradient_errors(task)
    assert measured("error", max(errors.values())) < 1e-3, errors


@pytest.mark.runtime("cpu", "f64")
@pytest.mark.parametrize("build", [stirred, lambda: wading(2)], ids=["rigid", "elastic"])
def test_neither_threads_nor_checkpoints_change_a_bit_of_a_liquid(build, all_cores):
    task = build()
    task["scene"] |= {"duration": 0.02, "dt": 5e-5}
    task["scene"]["domain"]["cell"] = 0.003
    ts.init("cpu", "f64", 1)
    alone = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f64", 2)
    np.testing.assert_equal(ts.Problem(task, checkpoint_every=37).value_and_grad({}), alone)


def test_water_that_has_splashed_has_its_depth_and_its_weight(measured):
    water = body(box([-0.1, 0.05], [0, 0.21]), material=WATER)
    scene = scene_of(2, 6, water=water) | {
        "domain": {"min": [-0.1, -0.03], "max": [0.1, 0.3], "cell": 0.01},
        "colliders": {"floor": floor()},
    }
    run = ts.simulate(scene)
    depth = 2 * run.positions("water")[-50:, :, 1].mean()
    assert measured("depth [m]", depth) == pytest.approx(0.08, rel=0.03)
    weight = run.force("water:floor")[-50:, 1].mean() / (9810 * 0.016)
    assert measured("force / weight", weight) == pytest.approx(1, abs=0.02)
