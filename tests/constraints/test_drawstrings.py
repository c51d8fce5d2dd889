"""Tendons on cloth and rope, in every integrator."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import box, gradient_errors, job, keyframes, sphere
from thin_builders import cloth, grid, line, pin, rope, scene

G, MASS, EA, LENGTH = 9.81, 0.1, 20.0, 0.3
EVERY = pytest.mark.parametrize("integrator", ["explicit", "implicit", "static"])


def hoist(integrator, dimensions=3, **drive):
    """A weight on a soft rope, and a tendon beside the rope's lower two thirds."""
    down = -LENGTH * np.eye(dimensions)[1]
    cord = rope(
        line(0 * down, down, 6),
        {"linear_density": 1e-4, "stretch_stiffness": EA, "damping": 0},
        pins={"hook": pin(sphere(0 * down, 1e-3))},
        loads={"weight": {"region": sphere(down, 1e-3), "mass": MASS}},
        tendons={"cable": {"via": [down / 3, 0.6 * down, down], **drive}},
        self_collision=False,
    )
    air = {} if integrator == "static" else {"air": {"drag": 30}}
    run = ts.simulate(
        scene(1, {"it": cord}, integrator=integrator, fps=2, **air) | {"dimensions": dimensions}
    )
    return -run.positions("it")[-1, -1, 1] - LENGTH


@EVERY
def test_a_tension_takes_part_of_a_weight(integrator):
    expected = (MASS * G - 0.6 * 2 / 3) * LENGTH / EA
    assert hoist(integrator, tension=0.6) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("pull", "share"), [(0.002, 1), (-0.1, 0)])
def test_a_drawn_tendon_shares_the_weight_and_a_slack_one_does_not(pull, share):
    own, cable = EA / (LENGTH * 2 / 3), share * 60 / (LENGTH * 2 / 3)
    expected = MASS * G * LENGTH / 3 / EA + (MASS * G - cable * pull) / (own + cable)
    assert hoist("static", 2, pull=pull, stiffness=60) == pytest.approx(expected, rel=0.01)


def curtain(integrator):
    """One cord gathers a curtain's hem, and another lifts a corner."""
    hem = [[0.013, -0.1, 0.03], [0.05, -0.06, 0.018], [0.1, -0.1, 0.03]]
    # The cord is slack at first. A flat hem would buckle to the side that rounding chooses.
    pull = keyframes([0, 0.03, 0.1], [-0.002, 0, 0.03])
    tendons = {
        "hem": {"via": hem, "pull": pull, "stiffness": 5},
        "lift": {"via": [[0, 0, 0], [0.04, -0.04, 0.012], [0.1, -0.1, 0.03]], "tension": 0.01},
    }
    sheet = cloth(
        grid([0, 0, 0], [0.1, 0, 0], [0, -0.1, 0.03], [3, 3]),
        {"bending_stiffness": 1e-4},
        pins={"rail": pin(box([-1, -1e-3, -1], [1, 1, 1]))},
        tendons=tendons,
        self_collision=False,
    )
    return scene(0.1, {"it": sheet}, integrator=integrator)


@pytest.mark.longer
def test_explicit_and_implicit_steps_gather_a_curtain_alike():
    explicit, implicit = (
        ts.simulate(curtain(each)).positions("it") for each in ("explicit", "implicit")
    )
    assert np.abs(explicit - implicit).max() < 0.02 * np.ptp(explicit, axis=0).max()


@pytest.mark.longer
@EVERY
def test_gradcheck_through_tendons(integrator, measured):
    own = "hem.stiffness", "hem.pull.values", "lift.tension"
    paths = {each.replace(".", "_"): f"bodies.it.tendons.{each}" for each in own}
    paths["stretch"] = "bodies.it.material.stretch_stiffness"
    travel = [{"type": "travel", "of": "it", "direction": [1, 1, 1]}]
    task = curtain(integrator) | ({"dt": 0.01} if integrator == "implicit" else {})
    errors = gradient_errors(job(task, paths, travel))
    assert measured("error", max(errors.values())) < 1e-5, errors


@pytest.mark.parametrize(
    ("point", "words"),
    [([0.05, -0.05, 0.016], "1 of the tendon 'hem' lies"), ([-1e-4, -0.1, 0.03], "at one place")],
)
def test_a_route_that_the_cloth_cannot_hold_is_refused(point, words):
    beside = {"bodies.it.tendons.hem.via": [[0, -0.1, 0.03], point]}
    with pytest.raises(ts.InputError, match=words):
        ts.simulate(ts.load_scene(curtain("auto"), beside))


def test_its_route_is_no_parameter():
    travel = [{"type": "travel", "of": "it", "direction": [1, 1, 1]}]
    with pytest.raises(ts.InputError, match="via"):
        ts.Problem(job(curtain("auto"), {"via": "bodies.it.tendons.hem.via"}, travel))
