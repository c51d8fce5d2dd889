"""The implicit and static integrators: their order, their contact, and their gradients."""

import json

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import (
    ROOT,
    box,
    floor,
    gradient_errors,
    job,
    keyframes,
    relative_error,
    simulate,
    sphere,
    write,
)
from thin_builders import cloth, folded_strip, grid, implicit_job, line, pin, rope, scene

SQUARE = grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3])
BALL = {"type": "rigid", "shape": sphere([0, 1, 0], 0.1)}
HOOK = {"hook": pin(sphere([0, 0, 0], 1e-3))}


def swinging():
    """Every kind of element but the sail, without contact, and soft enough to be resolved."""
    wave = {"type": "waves", "frequency": 3, "amplitudes": [1]}
    sway = {"type": "waves", "frequency": 2, "amplitudes": [[0.01, 0, 0.02]], "phases": [90]}
    sway["offset"] = [-0.01, 0, -0.02]
    sheet = cloth(
        SQUARE,
        {"stretch_stiffness": 1, "bending_stiffness": 1e-4, "damping": 5e-3},
        pins={"edge": pin(box([-1] * 3, [0, 1, 1]), motion=sway)},
        muscles={"m": {"region": box([-1] * 3, [1, 1, 0.04]), "strength": 0.1, "signal": wave}},
        self_collision=False,
    )
    arc = [[0.1 * np.sin(t), 0.1 * np.cos(t) + 0.9, 0] for t in np.linspace(0, 1, 5)]
    cord = rope(
        {"type": "polyline", "points": arc},
        {"stretch_stiffness": 0.5, "bending_stiffness": 1e-4, "damping": 5e-3},
        rest_shape="initial",
        pins={"clamp": pin(sphere([0, 1, 0], 1e-3), direction=[1, 0, 0])},
        loads={"l": {"region": sphere(arc[-1], 1e-3), "force": [0, 0, 0.003]}},
    )
    return scene(0.1, {"sheet": sheet, "cord": cord}, air={"drag": 1, "wind": [0, 1, 1]})


@pytest.mark.parametrize(("integrator", "order"), [("implicit", 2), ("implicit_euler", 1)])
def test_it_tends_to_the_explicit_run_at_its_order(integrator, order, measured):
    def end(**keys):
        run = simulate(swinging(), **keys)
        return np.vstack([run.positions(name)[-1] for name in ("sheet", "cord")]), run.force("edge")

    exact, force = end(dt=2e-6)
    coarse, fine = (end(integrator=integrator, dt=dt) for dt in (2e-3, 1e-3))
    errors = [np.abs(each - exact).max() for each, _ in (coarse, fine)]
    assert measured("order", np.log2(errors[0] / errors[1])) == pytest.approx(order, abs=0.3)
    assert measured("gap [m]", errors[1]) < {1: 1e-3, 2: 5e-5}[order]
    assert relative_error(fine[1], force) < 0.05


@pytest.mark.longer
def test_every_kind_of_parameter_through_contact(measured):
    assert measured("error", max((errors := gradient_errors(implicit_job())).values())) < 1e-3, (
        errors
    )


@pytest.mark.longer
def test_all_those_parameters_at_once(measured):
    """Each is scaled to the same effect, so that none can hide."""
    problem = ts.Problem(implicit_job())
    start, gradient = problem.initial, problem.value_and_grad({})[1]
    sizes = {name: np.abs(start[name]).max() * np.abs(gradient[name]).sum() for name in start}
    shift = 1e-4 * min(sizes.values())
    steps = {name: shift * np.sign(each) / np.abs(each).sum() for name, each in gradient.items()}
    ahead, behind = (
        problem.value({name: start[name] + side * steps[name] for name in start})
        for side in (1, -1)
    )
    assert measured("error", abs((ahead - behind) / (2 * shift * len(start)) - 1)) < 1e-3


def carried(folder, **keys):
    """A cloth on a moving mesh and a roller, tied to a rope that is tied to the roller."""
    trimesh.creation.icosphere(2, 0.03).export(folder / "ball.obj")
    ball = {"type": "mesh", "file": folder / "ball.obj", "center": [0.03, -0.0312, 0.035]}
    roller = {
        "type": "cylinder",
        "from": [0.08, -0.011, -0.1],
        "to": [0.09, -0.011, 0.2],
        "radius": 0.01,
    }
    colliders = {
        "ball": {
            "shape": ball,
            "friction": 0.4,
            "motion": keyframes([0, 0.1], [[0, 0, 0], [0.01, 0.005, 0]]),
        },
        "roller": {"shape": roller, "rotation": keyframes([0, 0.1], [[0, 0, 0], [0, 0, 60]])},
    }
    cord = rope(line([0.1, 0.006, 0.1], [0.09, 0.02, 0.18], 4), {"radius": 0.002})
    ties = {
        "knot": {"body": "cord", "region": sphere([0.1, 0.006, 0.1], 0.005), "to": "sheet"},
        "end": {"body": "cord", "region": sphere([0.09, 0.02, 0.18], 0.005), "to": "roller"},
    }
    task = scene(0.1, {"sheet": cloth(SQUARE), "cord": cord}, colliders=colliders, attachments=ties)
    paths = {
        "slide": "colliders.ball.motion.values[1]",
        "turn": "colliders.roller.rotation.values[1]",
        "radius": "colliders.roller.shape.radius",
        "place": "colliders.roller.shape.to",
        "friction": "colliders.ball.friction",
        "side": "bodies.sheet.shape.u",
        "density": "bodies.cord.material.linear_density",
    }
    objective = [
        {"type": "travel", "of": "sheet", "direction": [1, 1, 1]},
        {"type": "travel", "of": "cord", "direction": [1, 1, 0]},
        {"type": "torque", "of": "roller", "target": [0, 0, 0.01], "weight": 100},
    ]
    return job(task | {"integrator": "implicit", "dt": 0.01} | keys, paths, objective)


@pytest.mark.longer
def test_gradients_by_moving_colliders_and_through_attachments(tmp_path, measured):
    errors = gradient_errors(carried(tmp_path))
    assert measured("error", max(errors.values())) < 1e-3, errors


def test_gradients_through_steps_that_were_split(measured):
    task = job(
        swinging() | {"integrator": "implicit", "dt": 0.05, "solver": {"iterations": 4}},
        {"sway": "bodies.sheet.pins.edge.motion.amplitudes", "pull": "bodies.cord.loads.l.force"},
        [
            *({"type": "travel", "of": name, "direction": [1, 1, 1]} for name in ("sheet", "cord")),
            {"type": "force", "of": "edge", "target": [0.1, 0, 0]},
        ],
    )
    assert simulate(task["scene"]).summary["solver"]["splits"] > 1
    assert measured("error", max(gradient_errors(task).values())) < 1e-5


@pytest.mark.parametrize("integrator", ["implicit", "implicit_euler"])
def test_gradcheck_with_sliding_friction(integrator, measured):
    sheet = cloth(SQUARE | {"translate": [0, 0.001, 0]}, velocity=[1, 0, 0.3])
    task = scene(
        0.1, {"it": sheet}, colliders={"floor": floor(3, friction=0.4)}, integrator=integrator
    )
    paths = {"friction": "colliders.floor.friction", "v": "bodies.it.velocity", "g": "gravity"}
    travel = [{"type": "travel", "of": "it", "direction": [1, 0, 1]}]
    assert 0.5 < simulate(task).velocities("it")[-1, :, 0].min() < 0.7
    assert measured("error", max(gradient_errors(job(task, paths, travel)).values())) < 1e-5


@pytest.mark.longer
def test_gradcheck_on_cloth_that_slides_on_itself(tmp_path, measured):
    task = folded_strip(tmp_path)
    task["scene"]["integrator"] = "implicit"
    assert 0.004 < ts.simulate(task["scene"]).marker("m")[:, 1].min() < 0.0048
    assert measured("error", max(gradient_errors(task).values())) < 1e-3


@pytest.mark.longer
def test_gradcheck_on_the_knot(measured):
    paths = {name: f"bodies.cord.material.{name}" for name in ("friction", "radius")}
    objective = [{"type": "position", "of": "middle", "target": [0.01, 0, 0]}]
    knot = ts.load_scene(ROOT / "scenes/knot.yaml", {"integrator": "implicit", "dt": 1 / 120})
    knot = knot.as_data()
    assert measured("error", max(gradient_errors(job(knot, paths, objective)).values())) < 1e-3


def sagging(dimensions=3, **keys):
    """A clamped rope whose end comes to lie on a floor."""
    x = np.eye(dimensions)[0]
    cord = rope(
        line(0 * x, 0.3 * x, 12),
        {"bending_stiffness": 2e-4},
        pins={"clamp": pin(sphere(0 * x, 1e-3), direction=x)},
    )
    colliders = {"floor": floor(dimensions, -0.1, friction=0.3)}
    return scene(
        1,
        {"it": cord},
        dimensions=dimensions,
        colliders=colliders,
        integrator="static",
        fps=2,
        **keys,
    )


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_gradient_of_an_equilibrium(dimensions, measured):
    names = ("bending_stiffness", "linear_density", "stretch_stiffness", "radius")
    paths = {name: f"bodies.it.material.{name}" for name in names}
    objective = [
        {"type": "travel", "of": "it", "direction": [1, 1, 0][:dimensions]},
        {"type": "force", "of": "floor"},
    ]
    errors = gradient_errors(job(sagging(dimensions), paths, objective))
    assert measured("error", max(errors.values())) < 1e-5, errors


def test_the_supports_of_an_equilibrium_bear_its_weight():
    run = simulate(sagging())
    assert run.force("floor")[-1, 1] < -0.01
    borne = run.force("floor")[-1] + run.force("clamp")[-1]
    assert borne == pytest.approx([0, -0.03 * 0.3 * 9.81, 0], abs=1e-9)
    assert not run.velocities("it").any()


def test_checkpoints_change_no_bit():
    task = ts.load_job(implicit_job())
    np.testing.assert_equal(
        ts.Problem(task, checkpoint_every=5).value_and_grad({}),
        ts.Problem(task).value_and_grad({}),
    )


def test_a_rope_that_is_pushed_together_buckles():
    """It starts straight, and could stay so under 5 N."""
    push = pin(sphere([0.2, 0], 1e-3), motion=keyframes([0, 1], [[0, 0], [-0.02, 0]]))
    cord = rope(line([0, 0], [0.2, 0], 20), pins={"hook": pin(sphere([0, 0], 1e-3)), "push": push})
    task = scene(1, {"it": cord}, dimensions=2, gravity=[0, 0], integrator="static", fps=1)
    paths = {"EI": "bodies.it.material.bending_stiffness"}
    problem = ts.Problem(job(task, paths, [{"type": "force", "of": "hook"}]))
    loss, gradient = problem.value_and_grad({})
    force = np.pi**2 * 1e-5 / 0.2**2 * 1.053  # the elastica, shortened by a tenth
    assert (loss, gradient["EI"]) == pytest.approx((force**2, 2 * force**2 / 1e-5), rel=0.01)


@pytest.mark.parametrize("target", ["rope", "cloth", "plate"])
def test_nothing_passes_through_at_any_speed(target):
    """Each step would carry the rope 40 cm, and the contact is as soft as can be."""
    bar = rope(line([0.05, 0.02, -0.02], [0.05, 0.02, 0.07], 2), velocity=[0, -50, 0])
    held = {"pins": {"all": pin(box([-1] * 3, [1] * 3))}}
    keys = {"bodies": {"bar": bar}, "contact": {"stiffness": 100}, "integrator": "implicit_euler"}
    if target == "plate":
        keys["colliders"] = {"plate": {"shape": box([0, -0.001, 0], [0.1, 0, 0.05])}}
    else:
        still = (
            cloth(SQUARE, **held)
            if target == "cloth"
            else rope(line([0, 0, 0.02], [0.1, 0, 0.02], 1), **held)
        )
        keys["bodies"]["still"] = still
    run = simulate(scene(1 / 60, {}, fps=120, dt=1 / 120) | keys)
    x = run.positions("bar")
    crossing = [np.interp(0.02, each[:, 2], each[:, 1]) for each in x]
    assert 0 < min(crossing) < 0.01
    assert run.summary["crossings"] == 0


def test_a_belt_carries_cloth_along():
    belt = floor(3, -0.001, friction=0.8, motion=keyframes([0, 1], [[0, 0, 0], [0.1, 0.05, 0]]))
    run = simulate(
        scene(0.3, {"it": cloth(SQUARE)}, colliders={"belt": belt}, integrator="implicit")
    )
    assert run.velocities("it")[-1] == pytest.approx(np.tile([0.1, 0.05, 0], (16, 1)), abs=1e-3)
    assert run.force("belt")[-1, 1] == pytest.approx(-0.2 * 0.01 * 9.81, rel=0.01)


def test_a_half_grip_slips_as_it_does_in_explicit_steps():
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), pins={"p": pin(box([-1] * 3, [1] * 3), grip=0.5)})
    end = simulate(scene(0.2, {"it": cord}, integrator="implicit")).positions("it")[-1]
    assert -end[:, 1] == pytest.approx(9.81 / 50 * 0.18, rel=0.02)


def test_a_pin_that_presses_through_a_floor_stops_the_run():
    hand = pin(sphere([0, 0, 0], 1e-3), motion=keyframes([0, 0.1], [[0, 0, 0], [0, -0.1, 0]]))
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 2), pins={"hand": hand})
    task = scene(0.1, {"it": cord}, colliders={"floor": floor(3, -0.051)}, integrator="implicit")
    with pytest.raises(
        ts.DivergenceError, match="pin 'hand' would press it through 'floor'"
    ) as stop:
        simulate(task)
    assert stop.value.time == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize("iterations", [50, 400])
def test_what_nothing_holds_has_no_equilibrium(iterations):
    task = scene(1, {"it": rope(line([0, 0, 0], [0.1, 0, 0], 2))}, integrator="static")
    with pytest.raises(ts.DivergenceError, match="no equilibrium"):
        simulate(task, solver={"iterations": iterations})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bodies.ball": BALL | {"material": {"restitution": 0.5}}}, "restitution.*no effect"),
        ({"contact.friction_law": "lugre"}, "friction_law.*no effect"),
        ({"integrator": "auto", "contact.law": "hertz", "solver.accuracy": 1e-3}, "solver.*`law`"),
        ({"contact.law": "hertz"}, "contact.law.*no effect"),
        ({"integrator": "explicit", "solver.tolerance": 1e-5}, "solver.*no effect"),
        ({"integrator": "static", "bodies.it.velocity": [1, 0, 0]}, "velocity.*no meaning"),
        ({"integrator": "static", "air.density": 1.2}, "air.density.*no meaning"),
        ({"colliders.floor": floor(3)}, "inside 'floor'"),
        ({"colliders.nail.shape": box([0.041, -1, 0.037], [0.042, 1, 0.038])}, "pierced"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_scene(scene(0.1, {"it": cloth(SQUARE)}, integrator="implicit"), changes)


def test_check_says_why_and_the_summary_counts_its_work(command, tmp_path):
    cable = rope(line([0, 0, 0], [0.1, 0, 0], 10), {"stretch_stiffness": 1e5}, pins=HOOK)
    write(tmp_path / "it.yaml", scene(0.05, {"it": cable}))
    assert "integrator: implicit, because explicit steps of" in command("check", "it.yaml").stdout
    forced = "check", "it.yaml", "--set", "integrator=explicit"
    assert "try `integrator: implicit`" in command(*forced).stdout
    assert "try `integrator: implicit`" in command(*forced, "--set", "duration=9").stderr
    ts.simulate(tmp_path / "it.yaml", tmp_path / "run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    substeps = summary["solver"]["substeps"]
    assert summary["steps"] <= substeps < summary["solver"]["iterations"] < 10 * substeps
    assert 0 < summary["solver"]["residual"] < 1e-8


@pytest.mark.runtime("cpu", "f32")
@pytest.mark.longer
def test_single_precision_only_rounds_what_is_recorded():
    cable = ts.load_job(ROOT / "benchmarks/cable.yaml", {"scene.duration": 0.1})
    single = ts.Problem(cable).value_and_grad({})[1]
    ts.init("cpu", "f64")
    double = ts.Problem(cable).value_and_grad({})[1]
    assert max(relative_error(single[name], double[name]) for name in double) < 1e-9
