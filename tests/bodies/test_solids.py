"""What a solid's parts do, what it touches, and what it refuses."""

import json

import meshio
import numpy as np
import pytest
import trimesh
from typer.testing import CliRunner

import taichi_sim as ts
from builders import block, body, box, floor, gradient_errors, job, keyframes, sphere, write
from solid_builders import (
    MODELS,
    RUBBER,
    behind,
    has_crossing,
    mirrors,
    pulled_cube,
    ramp,
    solid,
    static,
    without,
)
from taichi_sim.cli.main import app
from taichi_sim.formulas import det, log
from taichi_sim.model.model import Model

longer = pytest.mark.longer
CUBE = box([0, 0, 0], [0.02] * 3)
WALL = {"wall": {"region": behind(0)}}


def bar(length=0.05, **keys):
    """A bar of 1 cm², with E = 0.3 MPa, between planes of symmetry."""
    return solid(box([0, 0, 0], [length, 0.01, 0.01]), element_size=0.01, pins=mirrors(), **keys)


def length_of(run, name="it"):
    return np.ptp(run.positions(name)[-1, :, 0])


def test_a_load_a_pressure_and_a_muscle_each_give_their_closed_form():
    end = behind(0, 0.05, -1)
    muscle = {
        "region": box([-1] * 3, [1] * 3),
        "direction": [1, 0, 0],
        "strength": 3e4,
        "signal": 1,
    }
    nominal, true = (lambda x: 1e5 * (x - x**-2)), (lambda x: 1e5 * (x * x - 1 / x))
    for keys, stress, wanted in (
        ({"loads": {"pull": {"region": end, "force": [9, 0, 0]}}}, nominal, 9e4),
        ({"pressures": {"push": {"region": end, "pressure": 5e4}}}, true, -5e4),
        ({"muscles": {"all": muscle}}, nominal, -3e4),
    ):
        run = ts.simulate(static(bodies={"it": bar(0.05, **keys)}))
        assert stress(length_of(run) / 0.05) == pytest.approx(wanted, rel=3e-3)
    assert np.abs(run.stress("it")[-1]).max() < 1e-3  # The muscle's and the rubber's cancel.


@longer
def test_paper_on_two_sides_bears_its_share():
    sides = {"type": "union", "of": [behind(1), behind(1, 0.01, -1)]}
    paper = {"region": sides, "material": {"stretch_stiffness": 3e3, "poisson_ratio": 0.499}}
    scene = pulled_cube(RUBBER, [1.001], element_size=0.01, layers={"paper": paper})
    assert -ts.simulate(scene).force("plate")[-1, 0] == pytest.approx(1e-3 * (30 + 60), rel=3e-3)


@longer
def test_a_wound_tube_grows_long_and_one_thread_twists_it():
    def rod(radius, start, end):
        return {"type": "cylinder", "from": [start, 0, 0], "to": [end, 0, 0], "radius": radius}

    def tip(both_ways):
        wrap = {"from": [0, 0, 0], "to": [0.04, 0, 0], "pitch": 0.003, "stiffness": 500}
        air = {"region": rod(0.004, 0.003, 0.037), "pressure": 2e4}
        tube = solid(rod(0.006, 0, 0.04), element_size=0.006, pins=WALL, chambers={"air": air})
        tube["fibres"] = {"wrap": wrap | {"both_ways": both_ways}}
        markers = {
            "rim": {"body": "it", "at": [0.04, 0.006, 0]},
            "side": {"body": "it", "at": [0.02, 0.006, 0]},
        }
        run = ts.simulate(static(bodies={"it": tube}, markers=markers))
        return run.marker("rim")[-1], np.linalg.norm(run.marker("side")[-1, 1:])

    (x, y, z), radius = tip(True)
    # A bare tube would swell by 8%, and hardly grow.
    assert radius == pytest.approx(0.006, rel=0.015)
    assert x > 0.0405
    assert abs(np.arctan2(z, y)) < 0.02 < 0.04 < abs(np.arctan2(*tip(False)[0][:0:-1]))


@longer
def test_a_tendon_bends_a_beam_by_its_moment():
    via = [[x, 0.008, 0.005] for x in (0, 0.035, 0.07, 0.1)]
    beam = solid(
        box([0, 0, 0], [0.1, 0.01, 0.01]),
        pins=WALL,
        tendons={"cable": {"via": via, "tension": 0.01}},
    )
    markers = {"middle": {"body": "it", "at": [0.08, 0.005, 0.005]}}
    rise = np.diff(ts.simulate(static(bodies={"it": beam}, markers=markers)).marker("middle")[:, 1])
    assert rise == pytest.approx(0.01 * 0.003 * 0.08**2 / (2 * 3e5 * 1e-8 / 12), rel=0.05)


@longer
def test_a_pressure_follows_the_face_that_it_turns():
    """The force is always the pressure times the chord of the beam's back, and normal to it."""
    back = {"region": behind(1, 0.004, -1, 2), "pressure": ramp(20)}
    beam = solid(
        box([0, 0], [0.1, 0.004]),
        pins={"wall": {"region": behind(0, 0, 1, 2)}},
        pressures={"back": back},
    )
    run = ts.simulate(
        static(2, bodies={"it": beam}, markers={"end": {"body": "it", "at": [0.1, 0.004]}})
    )
    x, y = run.marker("end")[-1] - [0, 0.004]
    assert y < -0.01
    assert run.force("wall")[-1] == pytest.approx([20 * y, -20 * x], rel=1e-3)


@longer
def test_a_free_ring_in_2d_swells_in_place_by_volume():
    ring = without(sphere([0.3, -0.2], 0.02), sphere([0.3, -0.2], 0.01))
    area = np.pi * 1e-4
    run = ts.simulate(static(2, bodies={"it": solid(ring, chambers={"oil": {"volume": area}})}))
    assert run.volume("oil") == pytest.approx([area, 2 * area], rel=2e-3)
    inner, outer = 2, 1.25  # the squared stretches
    exact = 1e5 * (np.log(inner / outer) + 1 / outer - 1 / inner) / 2
    assert run.pressure("oil")[-1] == pytest.approx(exact, rel=0.01)
    assert np.mean(
        [run.positions("it")[-1].min(axis=0), run.positions("it")[-1].max(axis=0)], axis=0
    ) == pytest.approx([0.3, -0.2], abs=1e-4)


@longer
def test_a_pin_grabs_and_lets_go():
    pins = WALL | {"hand": {"region": behind(0, 0.02, -1), "grab": 0.25, "release": 0.75}}
    pins["hand"]["motion"] = keyframes([0, 0.25, 0.5], [[0, 0, 0], [0, 0, 0], [0.004, 0, 0]])
    run = ts.simulate(static(fps=4, bodies={"it": solid(CUBE, element_size=0.02, pins=pins)}))
    assert run.positions("it")[:, :, 0].max(axis=1) == pytest.approx(
        [0.02, 0.02, 0.024, 0.024, 0.02]
    )


@longer
def test_a_pile_of_every_kind_rests_with_its_weight_on_a_mesh(tmp_path):
    trimesh.creation.box(bounds=[[-0.03, -0.002, -0.03], [0.07, 0, 0.07]]).export(
        tmp_path / "table.stl"
    )
    material = RUBBER | {"viscosity": 200}
    cloth = {
        "type": "cloth",
        "shape": {
            "type": "grid",
            "origin": [0.003, 0.0425, 0.003],
            "u": [0.015, 0, 0],
            "v": [0, 0, 0.015],
            "resolution": [3, 3],
        },
        "material": {"area_density": 2, "stretch_stiffness": 200},
    }
    rope = {
        "type": "rope",
        "shape": {
            "type": "line",
            "from": [0.034, 0.0225, 0.005],
            "to": [0.034, 0.0225, 0.03],
            "segments": 4,
        },
        "material": {"linear_density": 0.05, "stretch_stiffness": 50, "radius": 0.002},
    }
    bodies = {
        "low": solid(box([0, 0.0003, 0], [0.04, 0.02, 0.04]), material, element_size=0.02),
        "high": solid(
            box([0.001, 0.0205, 0.001], [0.021, 0.041, 0.021]), material, element_size=0.02
        ),
        "towel": cloth,
        "cord": rope,
        "brick": {
            "type": "rigid",
            "shape": box([0.005, 0.02, 0.026], [0.02, 0.03, 0.037]),
            "mass": 0.01,
        },
    }
    table = {"shape": {"type": "mesh", "file": tmp_path / "table.stl"}}
    run = ts.simulate(
        {"duration": 0.15, "fps": 20, "bodies": bodies, "colliders": {"table": table}}
    )
    masses = {name: each["mass"] for name, each in run.summary["bodies"].items()}
    for pair, names in {
        "table:low": masses,
        "low:high": ["high", "towel"],
        "high:towel": ["towel"],
        "low:cord": ["cord"],
        "low:brick": ["brick"],
    }.items():
        assert run.force(pair)[-1, 1] == pytest.approx(
            -9.81 * sum(map(masses.get, names)), rel=0.02
        ), pair
    assert run.summary["crossings"] == 0


@longer
@pytest.mark.parametrize("share", [0.9, 1.5])
def test_a_block_that_starts_on_a_slope_stays_or_slides(share):
    angle = share * np.arctan(0.4)
    gravity = [9.81 * np.sin(angle), -9.81 * np.cos(angle), 0]
    block = solid(
        box([0, 0, 0], [0.04, 0.01, 0.03]), RUBBER | {"viscosity": 100}, element_size=0.02
    )
    scene = {
        "duration": 10 if share < 1 else 0.3,
        "fps": 10,
        "gravity": gravity,
        "bodies": {"it": block},
    }
    x = (
        ts.simulate(scene | {"colliders": {"floor": floor(3, friction=0.4)}})
        .positions("it")[..., 0]
        .mean(axis=1)
    )
    if share < 1:
        assert abs(x[-1] - x[0]) < 1e-4
    else:
        assert np.diff(x, 2)[-1] / 0.01 == pytest.approx(gravity[0] + 0.4 * gravity[1], rel=0.02)


@longer
def test_an_attached_weight_may_be_set_into_a_solid():
    nut = box([0.045, 0.003, -0.002], [0.055, 0.007, 0.012])
    scene = static(
        gravity=[9.81, 0, 0], attachments={"glue": {"body": "it", "region": nut, "to": "nut"}}
    )
    scene["bodies"] = {
        "it": bar() | {"pins": WALL},
        "nut": {"type": "rigid", "shape": nut, "mass": 0.1},
    }
    run = ts.simulate(scene)
    assert run.force("wall")[-1, 0] == pytest.approx(9.81 * 0.105, rel=1e-4)
    assert np.diff(run.positions("nut")[:, 0, 0]) == pytest.approx(0.981 * 0.045 / 30, rel=0.15)


@longer
def test_a_slotted_beam_is_stopped_by_its_own_walls():
    shape = without(box([0, 0, 0], [0.03, 0.012, 0.008]), box([0.014, 0.003, -1], [0.015, 1, 1]))
    lift = {"lift": {"region": behind(0, 0.03, -1), "force": [0, 0.15, 0]}}
    own, passing = (
        ts.simulate(static(bodies={"it": solid(shape, pins=WALL, loads=lift, self_collision=each)}))
        for each in (True, False)
    )
    assert not has_crossing(own, "it")
    assert has_crossing(passing, "it")


@longer
def test_bursting_names_the_place_and_keeps_the_frames(tmp_path):
    ring = without(sphere([0, 0], 0.012), sphere([0.0005, 0], 0.01))
    scene = static(
        2,
        fps=4,
        bodies={"it": solid(ring, element_size=0.004, chambers={"air": {"pressure": ramp(2.2e4)}})},
    )
    with pytest.raises(ts.DivergenceError, match=r"bursts at \[0\.01.*'air' is past the most"):
        ts.simulate(scene, tmp_path)
    assert ts.load_run(tmp_path).times[-1] >= 0.5


def test_a_body_that_nothing_holds_is_named_with_the_way_it_goes():
    loose = solid(CUBE, element_size=0.02, pins=mirrors("xz"))
    with pytest.raises(ts.DivergenceError, match=r"'it'.*nothing holds it.*along \[0, -1, 0\]"):
        ts.simulate(static(gravity=[0, -9.81, 0], bodies={"it": loose}))


def foam(F, stiffness, firmness=2.0):
    eye = np.eye(len(F))
    return stiffness * (F @ F.T - eye + firmness * log(det(F)) * eye)


def foam_energy(F, stiffness, firmness):
    return stiffness * (np.sum(F * F) / 2 - log(det(F)) + firmness / 2 * log(det(F)) ** 2)


@longer
def test_a_users_material_needs_its_energy(register):
    scene = pulled_cube(
        {"model": "foam", "constants": {"stiffness": 1e5}}, [1.5], element_size=0.01
    )
    register(foam)
    with pytest.raises(ts.InputError, match="'foam' has no elastic energy"):
        ts.simulate(scene)
    register(foam, lambda F, stiffness, firmness: foam_energy(F, 2 * stiffness, firmness))
    with pytest.raises(ts.InputError, match="does not give its stress"):
        ts.simulate(scene)
    register(foam, foam_energy)
    same = pulled_cube(
        {"youngs_modulus": 8e5 / 3, "poisson_ratio": 1 / 3}, [1.5], element_size=0.01
    )
    assert ts.simulate(scene).force("plate") == pytest.approx(
        ts.simulate(same).force("plate"), abs=1e-6
    )


@pytest.mark.parametrize(
    ("outer", "inner", "ratio"),
    [
        ({"youngs_modulus": 2e9}, {"model": "yeoh", "c1": 1e5}, 0.499),
        ({"model": "yeoh", "c1": 1e5}, {"model": "neo_hookean", "youngs_modulus": 2e9}, 0.3),
        ({"youngs_modulus": 2e9, "poisson_ratio": 0.4}, {"model": "yeoh", "c1": 1e5}, None),
    ],
)
def test_a_region_has_its_own_models_default_ratio_unless_its_body_gives_one(outer, inner, ratio):
    part = solid(CUBE, outer, regions={"half": {"region": behind(0, 0.01), "material": inner}})
    scene = ts.load_scene(static(bodies={"it": part}))
    assert scene.bodies["it"].regions["half"].material.poisson_ratio == ratio


def test_a_users_function_named_gent_takes_the_place_of_the_built_in_one(register):
    def gent(F, stiffness, firmness=2.0):
        return foam(F, stiffness, firmness)

    def tip(model):
        scene = block(duration=0.02)
        scene["bodies"]["block"]["material"] = {"model": model, "constants": {"stiffness": 1e4}}
        return ts.simulate(scene).positions("block")

    register(gent), register(foam)
    assert tip("gent") == pytest.approx(tip("foam"), abs=1e-12)


@longer
def test_a_simulator_steps_a_solid_in_worlds_of_their_own_stiffness():
    beam = solid(
        box([0, 0], [0.06, 0.02]), element_size=0.02, pins={"wall": {"region": behind(0, 0, 1, 2)}}
    )
    scene = {"dimensions": 2, "duration": 0.03, "fps": 100, "dt": 0.005, "bodies": {"it": beam}}
    path, moduli = "bodies.it.material.youngs_modulus", [3e5, 5e4]
    simulator = ts.Simulator(scene, worlds=2)
    state = simulator.reset({path: moduli})
    for _ in range(3):
        state = simulator.step(state)
    for found, modulus in zip(state.positions("it"), moduli, strict=True):
        run = ts.simulate(ts.load_scene(scene, {path: modulus}))
        assert found == pytest.approx(run.positions("it")[-1], abs=1e-7)


@longer
@pytest.mark.parametrize("model", ["mooney_rivlin", "gent", "ogden"])
def test_a_rubber_has_its_gradients_and_is_the_same_in_mpm(model):
    material = {"model": model, "poisson_ratio": 0.45, "viscosity": 0} | MODELS[model]
    beam = solid(box([0, 0], [0.06, 0.02]), material, pins={"wall": {"region": behind(0, 0, 1, 2)}})
    scene = {
        "dimensions": 2,
        "duration": 0.02,
        "fps": 100,
        "gravity": [100, -300],
        "markers": {"corner": {"body": "it", "at": [0.06, 0.01]}},
    }
    domain = {"min": [-0.1, -0.1], "max": [0.1, 0.1], "cell": 0.004, "walls": "open"}
    own, other = (
        scene | {"bodies": {"it": beam}},
        scene | {"bodies": {"it": beam | {"type": "mpm"}}, "domain": domain},
    )
    moves = [np.diff(ts.simulate(each).marker("corner")[::2], axis=0) for each in (own, other)]
    assert np.linalg.norm(moves[0] - moves[1]) < 0.03 * np.linalg.norm(moves[0])
    parameters = {name: f"bodies.it.material.{name}" for name in MODELS[model]}
    assert max(gradient_errors(job(own | {"dt": 0.01}, parameters)).values()) < 1e-5


@longer
def test_a_field_of_stiffness_has_its_gradient():
    beam = solid(
        box([0, 0], [0.06, 0.02]), element_size=0.02, pins={"wall": {"region": behind(0, 0, 1, 2)}}
    )
    scene = static(
        2,
        gravity=[0, -30],
        bodies={"it": beam},
        markers={"corner": {"body": "it", "at": [0.06, 0]}},
    )
    field = {"path": "bodies.it.material.youngs_modulus", "per": "element", "bounds": [1e5, 1e6]}
    assert gradient_errors(job(scene, {"E": field}))["E"] < 1e-5


def test_a_mesh_follows_the_numbers_of_its_shape():
    def shape(height, radius, **pose):
        bore = {
            "type": "cylinder",
            "from": [0.03, -1, 0.01],
            "to": [0.03, 1, 0.01],
            "radius": radius,
        }
        return (
            without(
                box([0, 0, 0], [0.04, 0.02, 0.02]),
                box([0.004, 0.004, 0.004], [0.02, height, 0.016]),
                bore,
            )
            | pose
        )

    wanted = shape(0.016, 0.005, rotate=[0, 50, 10], translate=[0.1, 0, 0])
    model = Model(
        ts.load_scene(static(bodies={"it": solid(wanted, laid_out_as=shape(0.012, 0.004))}))
    )
    volume = model.bodies[0].formed(model.parameters.numbers).sizes.sum()
    assert volume == pytest.approx(
        0.02 * (8e-4 - np.pi * 0.005**2) - 0.016 * 0.012 * 0.012, rel=5e-4
    )


@longer
def test_a_job_makes_a_new_mesh_where_its_shape_would_fold_the_first(tmp_path):
    """The notch must deepen until a fifth of the beam is left, for it to bend as far as asked."""

    def scene(left):
        shape = without(box([0, 0], [0.06, 0.02]), box([0.02, left], [0.03, 1]))
        beam = solid(shape, element_size=0.003, pins={"wall": {"region": behind(0, 0, 1, 2)}})
        return static(
            2,
            gravity=[0, -1],
            bodies={"it": beam},
            markers={"corner": {"body": "it", "at": [0.06, 0]}},
        )

    aim = [
        {
            "type": "position",
            "of": "corner",
            "target": ts.simulate(scene(0.004)).marker("corner")[-1].tolist(),
        }
    ]
    left = {"path": "bodies.it.shape.of[1].min[1]", "bounds": [0.002, 0.018], "scale": "log"}
    result = ts.solve(
        job(scene(0.016), {"left": left}, aim, optimizer={"method": "lbfgs", "iterations": 12}),
        tmp_path,
    )
    assert result.parameters["left"] == pytest.approx(0.004, rel=0.01)
    assert result.scene.bodies["it"].laid_out_as.of[1].min[1] < 0.01
    again, best = ts.simulate(tmp_path / "best.yaml"), ts.load_run(tmp_path / "best")
    assert again.marker("corner") == pytest.approx(best.marker("corner"), abs=1e-9)


@longer
def test_a_run_opens_draws_and_exports_without_a_mesher(tmp_path, monkeypatch):
    run = ts.simulate(pulled_cube(RUBBER, [1.5], element_size=0.01), folder := tmp_path / "run")
    monkeypatch.setattr("taichi_sim.geometry.meshing.process.call", None)
    for command in (
        ["export", folder, "-o", tmp_path / "cube.pvd"],
        ["export", folder, "-o", tmp_path / "cube.glb"],
        [
            "render",
            folder,
            "-o",
            tmp_path / "cube.png",
            "--size",
            "96x64",
            "--set",
            "view.color=stress",
        ],
    ):
        done = CliRunner().invoke(app, list(map(str, command)))
        assert done.exit_code == 0, done.output
    mesh = meshio.read(tmp_path / "cube_0001.vtu")
    assert np.array_equal(mesh.cells_dict["tetra10"], run.cells("cube"))
    assert mesh.point_data["cauchy_stress"][:, 0] == pytest.approx(
        1e5 * (1.5**2 - 1 / 1.5), rel=3e-3
    )
    assert mesh.point_data["stress"].ravel() == pytest.approx(
        mesh.point_data["cauchy_stress"][:, 0], rel=1e-4
    )


@longer
def test_a_design_gives_an_stl_for_each_body(tmp_path):
    bodies = {
        name: solid(box([0, 0, z], [0.03, 0.01, z + 0.01]), element_size=0.02, pins=WALL)
        for name, z in (("left", 0), ("a/b", 0.02))
    }
    scene = static(
        gravity=[0, -9.81, 0],
        bodies=bodies,
        markers={"corner": {"body": "left", "at": [0.03, 0, 0]}},
    )
    height = {"path": "bodies.*.shape.max[1]", "shared": True, "bounds": [0.008, 0.014]}
    aim = [{"type": "strain", "of": "left"}]
    task = job(scene, {"height": height}, aim, optimizer={"method": "lbfgs", "iterations": 3})
    done = CliRunner().invoke(
        app,
        [
            "optimize",
            str(write(tmp_path / "job.yaml", task)),
            "-o",
            str(tmp_path / "out"),
            "--json",
        ],
    )
    assert json.loads(done.stdout)["designs"] == [
        "design.stl",
        "design_1_left.stl",
        "design_2_a_b.stl",
    ]
    part = trimesh.load(tmp_path / "out/design_2_a_b.stl")
    assert part.is_watertight
    assert part.volume == pytest.approx(30 * 14 * 10, rel=1e-4)


@pytest.mark.parametrize(
    ("keys", "scene", "message"),
    [
        ({}, {"integrator": "explicit"}, "'it' is solid, which has no explicit steps"),
        ({}, {"bodies": {"jelly": body(CUBE)}}, "mpm takes only explicit steps, and 'it' is solid"),
        (
            {"material": {"model": "sand", "youngs_modulus": 1e5}},
            {},
            "'sand' has no elastic energy",
        ),
        (
            {"material": {"model": "ogden", "mu": [1e5, 1], "alpha": [2]}},
            {},
            "alpha: needs one number",
        ),
        (
            {"material": RUBBER | {"relaxation": {"fractions": [0.6, 0.4], "times": [1, 2]}}},
            {},
            "less than 1",
        ),
        ({"occupancy": 0.5}, {}, "occupancy: this key is not supported"),
        (
            {"chambers": {"air": {"pressure": 1, "volume": 0}}},
            {},
            "either a `pressure` or a `volume`",
        ),
        ({"chambers": {"air": {"pressure": 1}}}, {}, "finds no closed void in 'it'"),
        ({"pins": {"wall": {"region": behind(0, -1)}}}, {}, "selects no node of 'it'"),
        ({"shape": without(CUBE, behind(0, 1))}, {}, "shape: is empty"),
        ({"element_size": 1e-5}, {}, "Raise `element_size`"),
        ({}, {"colliders": {"floor": floor(3, 0.001)}}, "starts in 'floor', at"),
    ],
)
def test_what_cannot_be_right_is_refused(keys, scene, message):
    bodies = {"it": solid(CUBE, element_size=0.02) | keys} | scene.get("bodies", {})
    with pytest.raises(ts.InputError, match=message):
        ts.simulate(static() | scene | {"bodies": bodies})


@longer
def test_a_sudden_pressure_costs_a_bounded_number_of_steps_and_keeps_the_slow_swing():
    air = {"region": box([0.005, 0.005, 0.002], [0.045, 0.008, 0.008]), "pressure": 2e4}
    beam = solid(
        box([0, 0, 0], [0.05, 0.01, 0.01]), element_size=0.02, pins=WALL, chambers={"air": air}
    )
    scene = {"duration": 0.04, "fps": 25, "bodies": {"it": beam}}
    scene["markers"] = {"tip": {"body": "it", "at": [0.05, 0, 0]}}
    run, finer = (ts.simulate(scene | {"solver": {"refinement": each}}) for each in (1, 4))
    assert run.summary["solver"]["substeps"] < 300
    assert run.marker("tip")[-1, 1] == pytest.approx(finer.marker("tip")[-1, 1], rel=0.02)


@longer
@pytest.mark.parametrize("height", [0, 5e-6, 3e-5, 1e-3])
def test_a_pinned_base_that_lies_a_little_in_a_floor_bears_just_the_weight(height):
    pins = {"base": {"region": behind(1, dimensions=2)}}
    block = solid(box([0, 0], [0.02, 0.02]), element_size=0.008, pins=pins)
    ground = {"floor": {"shape": behind(1, height, dimensions=2)}}
    run = ts.simulate(static(2, gravity=[0, -10], bodies={"it": block}, colliders=ground))
    assert run.force("base")[-1, 1] == pytest.approx(-4, rel=1e-6)


@longer
def test_no_convergence_under_pressure_names_the_pressure():
    ring = without(sphere([0, 0], 0.012), sphere([0, 0], 0.01))
    body = solid(ring, element_size=0.004, chambers={"air": {"pressure": 1e4}})
    with pytest.raises(ts.DivergenceError, match="pressure may be past the most that it can bear"):
        ts.simulate(static(2, bodies={"it": body}, solver={"iterations": 1}))
