"""Solids against closed forms, at default settings."""

import meshio
import numpy as np
import pytest
from scipy.optimize import brentq

import taichi_sim as ts
from builders import box, floor, gradient_errors, keyframes, sphere
from solid_builders import (
    MODELS,
    RUBBER,
    behind,
    finger_job,
    mirrors,
    octant,
    pulled_cube,
    ramp,
    solid,
    static,
    without,
)

longer = pytest.mark.longer


@longer
def test_a_patch_of_distorted_elements_has_one_stress(tmp_path, measured):
    """Pins take every node of the surface where one F would, and the nodes within are free."""
    corners = np.array(
        [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.17, 0.31, 0.22], [0.41, 0.37, 0.08]]
    )
    cells = [
        [4, 1, 2, 3],
        [0, 4, 2, 3],
        [0, 1, 4, 3],
        [0, 1, 2, 5],
        [5, 1, 2, 4],
        [0, 5, 2, 4],
        [0, 1, 5, 4],
    ]
    meshio.write_points_cells(file := tmp_path / "patch.vtu", corners, [("tetra", cells)])
    F = np.array([[1.3, 0.25, -0.1], [0.05, 0.8, 0.2], [0.1, -0.15, 0.97]])
    nodes = [(corners[a] + corners[b]) / 2 for a in range(4) for b in range(a + 1)]
    pins = {
        f"p{at}": {"region": sphere(x.tolist(), 1e-3), "motion": ramp((F @ x - x).tolist())}
        for at, x in enumerate(nodes)
    }
    patch = solid({"type": "mesh", "file": file}, pins=pins, self_collision=False)
    stress = ts.simulate(static(bodies={"patch": patch})).stress("patch")[-1]
    mu, J = 3e5 / 2.998, np.linalg.det(F)
    exact = mu * (F @ F.T + (499 * np.log(J) - 1) * np.eye(3)) / J
    assert measured("error", np.abs(stress - exact).max() / np.abs(exact).max()) < 1e-8


@pytest.mark.parametrize("ratio", [pytest.param(0.3, marks=longer), 0.499])
def test_a_cantilever_bends_as_timoshenko_and_the_elastica_say(ratio, measured):
    E, length, side = 1e6, 0.2, 0.01
    material = {"youngs_modulus": E, "poisson_ratio": ratio}
    beam = solid(
        box([0, 0, 0], [length, side, side]), material, pins={"wall": {"region": behind(0)}}
    )

    def tip(load):
        gravity = [0, -load * E * side**2 / 12 / (1000 * length**3), 0]
        markers = {"tip": {"body": "beam", "at": [length, side / 2, side / 2]}}
        run = ts.simulate(static(gravity=gravity, bodies={"beam": beam}, markers=markers))
        assert run.scene.bodies["beam"].element_size == pytest.approx(side / 2, rel=0.01)
        reach, height, _ = run.marker("tip")[-1]
        return reach, side / 2 - height

    shear = 2 * (1 + ratio) / 3 * (side / length) ** 2 * (12 + 11 * ratio) / (10 + 10 * ratio)
    drop = tip(0.01)[1] / (0.01 * length / 8 * (1 + shear))
    assert measured("over Timoshenko", drop) == pytest.approx(1, abs=0.02)
    reach, drop = tip(10)
    assert measured("drop over reach", drop / reach) == pytest.approx(1.0668, rel=0.02)


def energy_of(model, stretches):
    """Each model's energy as the textbooks have it, at ν = 0.499."""
    c, J = MODELS[model], np.prod(stretches)
    own = stretches / J ** (1 / 3)
    first, second = np.sum(own**2) - 3, np.sum(own**-2) - 3
    if model == "neo_hookean":
        return 3e5 / 2.998 * (np.sum(stretches**2) / 2 - np.log(J) + 499 / 2 * np.log(J) ** 2)
    if model == "corotated":
        return 3e5 / 2.998 * (np.sum((stretches - 1) ** 2) + 499 / 2 * (J - 1) ** 2)
    shear, of_shape = {
        "yeoh": lambda: (2 * c["c1"], c["c1"] * first + c["c2"] * first**2 + c["c3"] * first**3),
        "mooney_rivlin": lambda: (1e5, c["c10"] * first + c["c01"] * second),
        "gent": lambda: (1e5, -5e4 * c["jm"] * np.log(1 - first / c["jm"])),
        "ogden": lambda: (
            np.dot(c["mu"], c["alpha"]) / 2,
            sum(mu / a * (np.sum(own**a) - 3) for mu, a in zip(c["mu"], c["alpha"], strict=True)),
        ),
    }[model]()
    return of_shape + shear * (499 + 2 / 3) / 2 * np.log(J) ** 2


def nominal_stress(model, stretch):
    def slope(axis, across):
        return energy_of(model, np.array([stretch, across, across]) + 1e-20j * np.eye(3)[axis]).imag

    return 1e20 * slope(
        0, brentq(lambda each: slope(1, each) * 1e20, 0.9 / stretch**0.5, 1.2 / stretch**0.5)
    )


@longer
@pytest.mark.parametrize("model", MODELS)
def test_a_cube_in_tension_and_compression_has_its_models_stress(model, measured):
    material, errors = {"model": model, "poisson_ratio": 0.499} | MODELS[model], []
    # Below about 0.6 a cube's edges wrinkle, unless its elements are too large to show that.
    for stretches, size in (([2, 5], "auto"), ([0.65], "auto"), ([0.5], 0.01)):
        run = ts.simulate(pulled_cube(material, stretches, element_size=size))
        exact = np.array([nominal_stress(model, each) for each in stretches])
        errors += [*np.abs(-run.force("plate")[1:, 0] / 1e-4 / exact - 1)]
    assert measured("error", max(errors)) < 0.01


@longer
def test_a_thick_sphere_is_inflated_by_volume_past_its_greatest_pressure(measured):
    inner, outer, mu = 0.01, 0.015, 3e5 / 2.998
    volume = 4 / 3 * np.pi * inner**3 / 8
    water = {"region": sphere([0, 0, 0], inner), "volume": ramp(26 * volume)}
    shell = solid(octant(sphere([0, 0, 0], outer)), chambers={"water": water}, pins=mirrors())
    run = ts.simulate(static(fps=10, bodies={"shell": shell}))
    assert run.volume("water") == pytest.approx(volume * (1 + 26 * run.times), rel=2e-3)
    stretches = (1 + 26 * run.times * np.array([[(inner / outer) ** 3], [1]])) ** (1 / 3)
    exact = np.subtract(*(2 * mu * (1 / stretches + 1 / (4 * stretches**4))))
    assert 0 < exact.argmax() < 4
    assert measured("error", np.abs(run.pressure("water")[1:] / exact[1:] - 1).max()) < 0.02


@longer
def test_a_sphere_on_a_plane_follows_hertz(measured):
    radius, depth = 0.02, 0.0006
    hand = {"region": behind(1, radius, -1), "axes": ["y"], "motion": ramp([0, -depth, 0])}
    half = without(sphere([0, radius, 0], radius), behind(1, radius, -1))
    ball = solid(half, {"youngs_modulus": 1e6}, pins={"hand": hand})
    run = ts.simulate(static(bodies={"ball": ball}, colliders={"floor": floor(3, friction=0)}))
    hertz = 4 / 3 * 1e6 / 0.91 * radius**0.5 * depth**1.5
    force = -run.force("floor")[-1, 1]
    measured("over Hertz", force / hertz)
    # Hertz's half-space also gives way beyond the ball's centre. Tatara (1989) corrects for that.
    beyond = force / (np.pi * 1e6 * radius) * (1.3 / 4 + 0.91 / 2)
    assert measured("over Tatara", force / hertz / (1 + beyond / depth) ** 1.5) == pytest.approx(
        1, abs=0.05
    )


@longer
def test_a_clamped_column_buckles_at_eulers_load_from_a_symmetric_start(measured):
    E, length, side = 1e6, 0.2, 0.008
    euler = np.pi**2 * E * side**4 / 12 / (2 * length) ** 2
    force = keyframes(
        [0, 1 / 3, 2 / 3, 1], [[0, -share * euler, 0] for share in (0, 0.97, 1.03, 1.1)]
    )
    column = solid(
        box([0, 0, 0], [side, length, 1.5 * side]),
        {"youngs_modulus": E},
        pins={"foot": {"region": behind(1)}},
        loads={
            "top": {
                "region": behind(1, length, -1),
                "force": force | {"values": (1.5 * np.array(force["values"])).tolist()},
            }
        },
    )
    markers = {"top": {"body": "column", "at": [side / 2, length, 0.75 * side]}}
    run = ts.simulate(static(fps=3, bodies={"column": column}, markers=markers))
    sway = np.abs(run.marker("top")[:, 0] - side / 2) / length
    assert sway[1] < 1e-3 < 0.1 < sway[2]
    # The elastica sways by 0.508 of its length at 1.1 times Euler's load.
    assert measured("sway", sway[3]) == pytest.approx(0.508, rel=0.05)


@longer
def test_a_step_of_strain_relaxes_by_its_prony_series(measured):
    fractions, times = np.array([0.3, 0.45]), np.array([0.07, 0.6])
    relaxation = {"fractions": fractions.tolist(), "times": times.tolist()}
    scene = pulled_cube(RUBBER | {"relaxation": relaxation}, [1.3], element_size=0.01) | {
        "fps": 100
    }
    scene["bodies"]["cube"]["pins"]["plate"]["motion"]["times"] = [0, 0.01]
    run = ts.simulate(scene)
    sudden = 1e5 * (1.3 - 1.3**-2) * 1e-4
    series = 1 - (1 - np.exp(-(run.times[1:, None] - 0.005) / times)) @ fractions
    assert measured("error", np.abs(-run.force("plate")[1:, 0] / sudden / series - 1).max()) < 0.01


@longer
@pytest.mark.parametrize("time", [0.02, 0.2, 0.7])
def test_a_load_creeps_by_its_prony_series_however_few_the_frames(time, measured):
    material = RUBBER | {"relaxation": {"fractions": [0.5], "times": [time]}}
    pull = {"end": {"region": behind(0, 0.01, -1), "force": [0.03, 0, 0]}}
    cube = solid(
        box([0, 0, 0], [0.01] * 3), material, element_size=0.01, pins=mirrors(), loads=pull
    )
    x = ts.simulate(static(bodies={"cube": cube})).positions("cube")[..., 0].max(axis=1)
    exact = 1e-5 * (2 - np.exp(-0.5 / time))
    assert abs(measured("error", (x[1] - x[0]) / exact - 1)) < 0.01


@longer
def test_a_part_swings_alike_as_mpm_and_as_a_solid(measured):
    shape = without(box([0, 0, 0], [0.08, 0.02, 0.02]), box([0.05, 0.01, -1], [1, 1, 1]))
    material = {"youngs_modulus": 2e5, "poisson_ratio": 0.45, "viscosity": 30}
    part = solid(shape, material, pins={"wall": {"region": behind(0)}})
    scene = {
        "duration": 0.1,
        "fps": 100,
        "markers": {"tip": {"body": "part", "at": [0.08, 0.005, 0.01]}},
    }
    domain = {"min": [-0.1] * 3, "max": [0.1] * 3, "cell": 0.005, "walls": "open"}
    own, other = (
        0.005 - ts.simulate(scene | more).marker("tip")[:, 1]
        for more in (
            {"bodies": {"part": part}},
            {"bodies": {"part": part | {"type": "mpm"}}, "domain": domain},
        )
    )
    assert measured("difference", np.abs(own - other).max() / own.max()) < 0.05


@longer
@pytest.mark.parametrize("integrator", ["static", "implicit"])
def test_every_number_of_a_solid_has_its_gradient(integrator, measured):
    errors = gradient_errors(finger_job(integrator))
    assert measured("worst", max(errors.values())) < 1e-3, errors


def chambers(**keys):
    """Half of two and a half chambers of the bundled PneuNet, at its greatest pressure."""
    cavities = [box([x, 0.003, -1], [x + 0.005, 0.017, 0.007]) for x in (-1e-4, 0.01, 0.02)]
    slots = [box([x, 0.007, -1], [x + 0.001, 1, 1]) for x in (0.007, 0.017)]
    channel = box([0.002, 0.003, -1], [0.022, 0.005, 0.001])
    finger = solid(
        without(box([0, 0, 0], [0.027, 0.02, 0.01]), channel, *cavities, *slots),
        {"model": "yeoh", "c1": 110e3, "c2": 20e3},
        layers={"paper": {"region": behind(1), "material": {"stretch_stiffness": 6.5e5}}},
        chambers={"air": {"pressure": ramp(27e3)}},
        pins={"base": {"region": behind(0)}} | mirrors("z"),
        **keys,
    )
    markers = {name: {"body": "it", "at": [0.027, y, 0]} for name, y in (("a", 0), ("b", 0.003))}
    run = ts.simulate(static(fps=3, bodies={"it": finger}, markers=markers))
    return run, np.degrees(np.arctan2(*(run.marker("b") - run.marker("a"))[-1, :2]))


@longer
def test_halving_the_elements_of_thin_walls_barely_changes_their_bend(measured):
    run, coarse = chambers()
    assert run.summary["penetration"] > 0
    fine = chambers(element_size=run.scene.bodies["it"].element_size / 2)[1]
    assert abs(measured("change", fine / coarse - 1)) < 0.03


@longer
def test_a_solid_has_the_same_bits_on_any_number_of_threads():
    runs = []
    for threads in (1, 2):
        ts.init("cpu", "f64", threads=threads)
        runs.append(ts.simulate(pulled_cube(RUBBER, [1.5], element_size=0.0014)).positions("cube"))
    assert runs[0].shape[1] > 2500  # enough for the factorisation to take threads
    assert np.array_equal(*runs)


@longer
@pytest.mark.parametrize("strain", [0.01, 0.1])
def test_a_thin_pad_between_planes_of_symmetry_bears_on_a_smooth_floor(strain, measured):
    hand = {"region": behind(1, 0.003, -1), "axes": ["y"], "motion": ramp([0, -0.003 * strain, 0])}
    pad = solid(box([0, 0, 0], [0.02, 0.003, 0.02]), pins=mirrors("xz") | {"hand": hand})
    run = ts.simulate(static(bodies={"pad": pad}, colliders={"floor": floor(3, friction=0)}))
    exact = 4e-4 * nominal_stress("neo_hookean", 1 - strain)
    assert abs(measured("error", run.force("floor")[-1, 1] / exact - 1)) < 0.03
    assert run.positions("pad")[-1, :, 1].min() > -1e-5


@longer
def test_a_force_has_its_gradient_in_the_step_where_friction_starts_to_slip(measured):
    """The stuck contact is stiff, so a small correction there is not yet convergence."""
    task = finger_job("implicit")
    task["scene"] |= {"fps": 100, "duration": 0.02}
    task["objective"] = [{"type": "force", "of": "pad", "target": [0.1, 0, 0.1]}]
    task["parameters"] = {"c1": {"path": "bodies.finger.material.c1"}}
    assert measured("error", gradient_errors(task)["c1"]) < 1e-3
