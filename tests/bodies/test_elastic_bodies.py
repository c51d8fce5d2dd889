"""Elastic MPM bodies with default settings, against closed forms and finite elements."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import body, box, floor, gradient_errors, job, keyframes, simulate, sphere
from coupled_builders import open_domain
from mpm_builders import closing_fork, fork
from rigid_builders import scene_of

pytestmark = [pytest.mark.longer, pytest.mark.runtime("cpu", "f32")]
IN_F64 = pytest.mark.runtime("cpu", "f64")
SILICONE = {"youngs_modulus": 2.6e5, "poisson_ratio": 0.49, "density": 1070}
WALL = {"type": "plane", "point": [0, 0, 0], "normal": [1, 0, 0]}


def cantilever(**keys):
    beam = body(
        box([0, 0, 0], [0.05, 0.01, 0.01]), material=SILICONE, pins={"clamp": {"region": WALL}}
    )
    return (
        scene_of(3, 0.4, beam=beam)
        | {
            "air": {"drag": 150},
            "domain": open_domain(3, 0.005, 0.1),
            "markers": {"tip": {"body": "beam", "at": [0.05, 0.005, 0.005]}},
        }
        | keys
    )


def sag_of(run):
    return run.marker("tip")[0, 1] - run.marker("tip")[-1, 1]


@pytest.mark.parametrize(("start", "cell"), [(-0.0225, 0.005), (-0.02, 0.005), (-0.02, 0.003)])
def test_a_beam_sags_as_finite_elements_say_wherever_the_domain_starts(start, cell, measured):
    run = simulate(cantilever(), **{"domain.min[0]": start, "domain.cell": cell})
    assert measured("sag [m]", sag_of(run)) == pytest.approx(3.75e-3, rel=0.05)


@pytest.mark.parametrize("joint", [0.025, 0.0213])
def test_a_group_of_two_halves_sags_as_one_beam(joint, measured):
    scene = cantilever()
    whole = sag_of(ts.simulate(scene))
    half = scene["bodies"]["beam"] | {"group": "one", "shape": box([0, 0, 0], [joint, 0.01, 0.01])}
    end = half | {"shape": box([joint, 0, 0], [0.05, 0.01, 0.01]), "pins": {}}
    scene["markers"]["tip"]["body"] = "end"
    run = ts.simulate(scene | {"bodies": {"beam": half, "end": end}})
    assert measured("sag / whole", sag_of(run) / whole) == pytest.approx(1, rel=0.01)


def test_a_beam_does_not_creep_as_its_clamp_is_lifted(measured):
    lift = keyframes([0.3, 1.1], [[0, 0, 0], [0, 0.05, 0]], interpolation="cubic")
    soft = {"youngs_modulus": 7e4, "poisson_ratio": 0.45, "density": 1070}
    clamp = {"region": box([-0.015, -0.005, -0.005], [0, 0.02, 0.02]), "motion": lift}
    beam = body(box([-0.01, 0, 0], [0.06, 0.015, 0.015]), material=soft, pins={"wrist": clamp})
    marker = {"tip": {"body": "beam", "at": [0.06, 0.0075, 0.0075]}}
    scene = cantilever(
        duration=1.5, fps=10, air={"drag": 60}, bodies={"beam": beam}, markers=marker
    )
    heights = ts.simulate(scene).marker("tip")[:, 1] - 0.0075
    assert measured("after / before", (heights[-1] - 0.05) / heights[3]) == pytest.approx(
        1, rel=0.01
    )


def test_a_strip_stretches_to_four_times_its_length(measured):
    yeoh = {
        "model": "yeoh",
        "c1": 1.7e4,
        "c2": -200,
        "c3": 23,
        "poisson_ratio": 0.495,
        "density": 1070,
    }
    pull = keyframes([0, 0.4], [[0, 0, 0], [0.072, 0, 0]])
    pins = {
        "clamp": {"region": WALL},
        "grip": {"region": box([0.024, -1, -1], [1, 1, 1]), "motion": pull},
    }
    strip = body(box([-0.002, 0, 0], [0.026, 0.006, 0.006]), material=yeoh, pins=pins)
    scene = scene_of(3, 0.46, strip=strip) | {
        "gravity": [0, 0, 0],
        "domain": open_domain(3, 0.002, 0.12),
    }
    force = -ts.simulate(scene | {"air": {"drag": 50}}).force("grip")[-1, 0]
    assert measured("force [N]", force) == pytest.approx(6.85, rel=0.1)


@pytest.mark.parametrize("layers", [1, 2])
def test_contact_adds_no_give_to_a_block_in_a_press(layers, measured):
    rubber = {
        "youngs_modulus": 7e4,
        "poisson_ratio": 0.45,
        "density": 1070,
        "friction": 0.1 * (layers - 1),
    }
    heights = np.linspace(0, 0.02, layers + 1)
    blocks = {
        f"block{at}": body(box([0, heights[at], 0], [0.02, heights[at + 1], 0.02]), material=rubber)
        for at in range(layers)
    }
    stroke = keyframes([0, 0.2], [[0, 0, 0], [0, -0.002, 0]], interpolation="cubic")
    plate = {
        "shape": {"type": "plane", "point": [0, 0.02, 0], "normal": [0, -1, 0]},
        "motion": stroke,
    }
    colliders = {"floor": floor(3, friction=0), "plate": plate | {"friction": 0}}
    scene = scene_of(3, 0.4, **blocks) | {"gravity": [0, 0, 0], "air": {"drag": 100}}
    run = ts.simulate(scene | {"domain": open_domain(3, 0.005, 0.05), "colliders": colliders})
    assert measured("force [N]", run.force("plate")[-1, 1]) == pytest.approx(3.10, rel=0.05)


def test_a_fit_does_not_follow_its_bounds(tmp_path, measured):
    block = body(box([-0.03, 0], [0.03, 0.07]), material={"youngs_modulus": 3e4, "viscosity": 30})
    scene = scene_of(2, 0.15, block=block) | {
        "fps": 100,
        "domain": {"min": [-0.1, 0], "max": [0.1, 0.2], "cell": 0.01},
        "markers": {
            "top": {"body": "block", "at": [0, 0.07]},
            "side": {"body": "block", "at": [0.03, 0.02]},
        },
    }
    ts.simulate(scene, tmp_path)
    block["material"]["youngs_modulus"] = 2e4
    track = [{"type": "track", "data": tmp_path / "markers.csv"}]
    for most in (5e4, 3e5, 3e6):
        modulus = {
            "path": "bodies.block.material.youngs_modulus",
            "bounds": [5e3, most],
            "scale": "log",
        }
        found = ts.solve(
            job(scene, {"E": modulus}, track, optimizer={"method": "lbfgs"})
        ).parameters["E"]
        assert measured(f"E up to {most:g}", found) == pytest.approx(3e4, rel=0.02)


@pytest.mark.parametrize(
    "more", [{}, {"model": "plasticine", "yield_stress": 1e6}], ids=["rest grid", "world grid"]
)
def test_a_bounce_does_not_depend_on_the_step(more, measured):
    ball = body(sphere([0, 0.24], 0.04), material={"youngs_modulus": 1e5} | more)
    scene = scene_of(2, 0.5, ball=ball) | {
        "domain": {"min": [-0.1, 0], "max": [0.1, 0.3], "cell": 0.01}
    }
    heights = [
        simulate(scene, dt=dt).positions("ball")[15:, :, 1].mean(axis=1).max()
        for dt in ("auto", 2e-5)
    ]
    assert heights[0] > 0.1
    assert measured("rebound, short / auto", heights[1] / heights[0]) == pytest.approx(1, rel=0.05)


def test_a_viscosity_damps_alike_at_any_step_and_cell(measured):
    scene = cantilever(air={"drag": 0}, fps=500, duration=0.32)
    scene["bodies"]["beam"]["material"] = SILICONE | {"poisson_ratio": 0.4, "viscosity": 150}
    decays = []
    for changes in ({}, {"dt": 1e-5}, {"domain.cell": 0.003}):
        heights = simulate(scene, **changes).marker("tip")[:, 1]
        decays.append(np.log(np.ptp(heights[:55]) / np.ptp(heights[100:155])))
    assert decays[0] > 0.4
    assert measured("spread", np.ptp(decays) / decays[0]) < 0.05


def test_a_prong_stays_until_the_other_is_pushed_into_it(measured):
    def moves(force):
        run = ts.simulate(fork(3, force) | {"duration": 0.5, "air": {"drag": 30}})
        return [run.marker(name)[-1, 1] - run.marker(name)[0, 1] for name in ("upper", "lower")]

    upper, lower = moves(0.1)
    assert abs(lower) < 0.01 * upper
    upper, lower = moves(-0.3)
    assert lower < -0.005
    assert measured("gap closed [m]", lower - upper) == pytest.approx(0.01, abs=0.0005)


@IN_F64
@pytest.mark.parametrize("dimensions", [2, 3])
def test_gradients_hold_through_self_contact(dimensions, measured):
    assert measured("error", max(gradient_errors(closing_fork(dimensions)).values())) < 1e-3


@IN_F64
def test_neither_threads_nor_checkpoints_change_a_bit_of_self_contact(all_cores):
    task = closing_fork(2)
    task["scene"]["domain"]["cell"] = 0.004
    found = []
    for threads, every in ((1, None), (2, None), (3, 37)):
        ts.init("cpu", "f64", threads)
        found.append(ts.Problem(task, checkpoint_every=every).value_and_grad({}))
    assert found[0][1]["friction"] != 0
    np.testing.assert_equal(found[1:], found[:1] * 2)


@IN_F64
@pytest.mark.parametrize("speed", [2.35, 3.5])
def test_a_thin_tube_that_is_thrown_flat_opens_again(speed, measured):
    """When it is flat, the outer sides of its walls are within the range of contact."""
    outer, inner = (
        {"type": "cylinder", "from": [-half, 0, 0], "to": [half, 0, 0], "radius": radius}
        for half, radius in ((0.015, 0.011), (1, 0.008))
    )
    shape = {"type": "difference", "of": [outer, inner]}
    shape |= {"rotate": [10, 20, 40], "translate": [0, 0.02, 0]}
    rubber = {"youngs_modulus": 6e4, "poisson_ratio": 0.48, "density": 1070}
    scene = scene_of(3, 0.1, tube=body(shape, material=rubber, velocity=[0, -speed, 0]))
    scene |= {"domain": open_domain(3, 0.005, 0.3), "colliders": {"floor": floor(3)}}
    run = ts.simulate(scene | {"fps": 400})
    energies = np.mean(np.sum(run.velocities("tube") ** 2, axis=2), axis=1) / speed**2
    assert measured("energy that is left", energies[run.times > 0.019].max()) < 0.5
    spreads = np.array([np.linalg.eigvalsh(np.cov(x.T)) ** 0.5 for x in run.positions("tube")])
    assert spreads[:, 0].min() < 0.6 * spreads[0, 0]
    # The open tube rings between two ovals, and is round only as it passes from one to the other.
    late = spreads[run.times > 0.06]
    assert late[late[:, 0].argmax()] == pytest.approx(spreads[0], rel=0.15)


def test_a_sheet_thinner_than_the_particles_spacing_bears_a_press(measured):
    sheet = body(
        box([0, 0, 0], [0.031, 0.0016, 0.012]), material={"youngs_modulus": 5e4, "poisson_ratio": 0}
    )
    stroke = keyframes([0, 0.03], [[0, 0, 0], [0, -0.00024, 0]], interpolation="cubic")
    top = {"type": "plane", "point": [0, 0.0016, 0], "normal": [0, -1, 0]}
    scene = scene_of(3, 0.1, sheet=sheet) | {"air": {"drag": 500}}
    scene["colliders"] = {"floor": floor(3), "plate": {"shape": top, "motion": stroke}}
    force = ts.simulate(scene | {"domain": open_domain(3, 0.005, 0.05)}).force("plate")[-1, 1]
    expected = 2.5e4 * (1 / 0.85 - 0.85) * 0.031 * 0.012
    assert measured("force over the closed form's", force / expected) == pytest.approx(1, abs=0.1)


def test_a_straight_strip_that_is_bent_round_meets_itself():
    """It is convex, so the run starts without a search for contacts."""
    turn = keyframes([0, 0.5], [0, 180])
    way = keyframes([0, 0.25, 0.5, 0.7], [[0, 0], [-0.04, 0.06], [-0.2, 0.04], [-0.2, 0.01]])
    hand = {
        "region": box([0.19, -1], [1, 1]),
        "pivot": [0.2, 0.005],
        "rotation": turn,
        "motion": way,
    }
    table = {"region": box([-1, -1], [0.1, 0])}
    strip = body(
        box([0, 0], [0.2, 0.01]),
        material={"youngs_modulus": 5e4},
        pins={"hand": hand, "table": table},
    )
    scene = scene_of(2, 0.8, strip=strip) | {"domain": open_domain(2, 0.005), "air": {"drag": 30}}
    scene["bodies"]["strip"]["pins"]["hand"]["release"] = 0.7
    ends = ts.simulate(scene | {"duration": 1.2}).positions("strip")
    folded = ends[-1, ends[0, :, 0] > 0.18]
    assert folded[:, 0].max() < 0.06
    assert folded[:, 1].min() == pytest.approx(0.01125, abs=0.0005)


def test_alike_chambers_swell_alike_and_stay_whole(measured):
    starts = 0.005 + 0.011 * np.arange(3)
    slits = [box([x + 0.007, 0.007, -1], [x + 0.009, 1, 1]) for x in starts[:2]]
    shape = {"type": "difference", "of": [box([0, 0, -0.008], [0.034, 0.015, 0.008]), *slits]}
    pressure = keyframes([0, 0.03], [0, 2e4])
    cavities = [box([x, 0.003, -0.006], [x + 0.005, 0.013, 0.006]) for x in starts]
    chambers = {
        f"air{at}": {"region": each, "pressure": pressure} for at, each in enumerate(cavities)
    }
    yeoh = {"model": "yeoh", "c1": 3.6e4, "c2": 250, "c3": 23, "density": 1070}
    finger = body(shape, material=yeoh, chambers=chambers, pins={"base": {"region": WALL}})
    scene = scene_of(3, 0.08, finger=finger) | {"gravity": [0, 0, 0], "air": {"drag": 300}}
    run = ts.simulate(scene | {"domain": open_domain(3, 0.002, 0.06)})
    volumes = np.array([run.volume(name) for name in chambers])
    assert volumes[:, 0] == pytest.approx(0.005 * 0.01 * 0.012, rel=0.01)
    assert run.pressure("air1").tolist() == pytest.approx([0, 4e4 / 3, 2e4, 2e4, 2e4])
    growth = volumes[:, -1] / volumes[:, 0]
    assert growth.min() > 1.5
    # The first has a thick wall at the clamp, and the last no neighbour to lean on.
    assert measured("last / middle", growth[2] / growth[1]) == pytest.approx(1, abs=0.15)
    assert np.abs(volumes[:, -1] / volumes[:, -2] - 1).max() < 0.02


def test_a_pin_twists_a_rod_with_the_torque_of_saint_venant(measured):
    rod = {"type": "cylinder", "from": [0, 0.0013, 0], "to": [0.0517, 0.0013, 0], "radius": 0.0071}
    end = {"region": box([0.0517, -1, -1], [1, 1, 1]), "pivot": [0.05, 0.0013, 0]}
    end["rotation"] = keyframes([0, 0.05], [[0, 0, 0], [20, 0, 0]])
    own = body(
        rod, material={"youngs_modulus": 1.3e5}, pins={"clamp": {"region": WALL}, "end": end}
    )
    scene = scene_of(3, 0.14, rod=own) | {"gravity": [0, 0, 0], "air": {"drag": 300}}
    torque = ts.simulate(scene | {"domain": open_domain(3, 0.004, 0.06)}).torque("clamp")[-1, 0]
    expected = 5e4 * np.pi / 2 * 0.0071**4 * np.radians(20) / 0.0517
    assert measured("torque / theory", torque / expected) == pytest.approx(1, rel=0.03)


def test_pins_along_one_axis_let_a_bar_narrow(measured):
    pull = keyframes([0, 0.05], [[0, 0, 0], [0.0001, 0, 0]])
    pins = {"left": {"region": WALL, "axes": ["x"]}}
    pins["right"] = {"region": box([0.0113, -1, -1], [1, 1, 1]), "axes": ["x"], "motion": pull}
    bar = body(box([0, 0, 0], [0.0113, 0.0171, 0.0139]), material=SILICONE, pins=pins)
    scene = scene_of(3, 0.1, bar=bar) | {"gravity": [0, 0, 0], "air": {"drag": 500}}
    force = ts.simulate(scene | {"domain": open_domain(3, 0.005, 0.05)}).force("left")[-1, 0]
    expected = 2.6e5 * 0.0171 * 0.0139 * 0.0001 / 0.0113
    assert measured("force / theory", force / expected) == pytest.approx(1, rel=0.02)


@IN_F64
def test_a_pin_takes_what_is_in_it_when_it_grabs_and_drops_that():
    lift = keyframes([0.1, 0.2], [[0, 0], [0, 0.05]], interpolation="cubic")
    hand = {"region": box([-1, 0.03], [1, 0.06]), "motion": lift, "grab": 0.1, "release": 0.3}
    block = body(
        box([0, 0.02], [0.04, 0.06]),
        material={"youngs_modulus": 2e5, "viscosity": 300},
        pins={"hand": hand},
    )
    scene = scene_of(2, 0.6, block=block) | {
        "domain": open_domain(2, 0.01),
        "colliders": {"floor": floor()},
    }
    run = ts.simulate(scene | {"air": {"drag": 10}})
    heights = run.positions("block")[:, :, 1].mean(axis=1)
    assert heights[14] == pytest.approx(heights[5] + 0.05, abs=0.001)
    assert heights[[5, -1]] == pytest.approx(0.02, abs=0.003)
    assert not run.force("hand")[[*range(6), *range(16, 31)]].any()
