"""Bad input about rigid bodies, colliders and loads."""

import pytest

import taichi_sim as ts
from builders import box, floor, job, keyframes, sphere
from rigid_builders import rigid, scene_of

BALL = "bodies.ball"


def scene():
    return scene_of(2, 0.1, ball=rigid(sphere([0, 0.2], 0.1))) | {"colliders": {"floor": floor()}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({f"{BALL}.mass": 1, f"{BALL}.material.density": 5}, "not both"),
        ({f"{BALL}.inertia": [1, 2, 3]}, "one in 2D"),
        ({f"{BALL}.inertia": 0}, "above 0"),
        ({f"{BALL}.angular_velocity": [0, 0, 1]}, "one in 2D"),
        ({f"{BALL}.material.restitution": 1.2}, "less than or equal to 1"),
        ({f"{BALL}.shape": floor()["shape"]}, "no end"),
        ({f"{BALL}.shape.center": [0, 0.02]}, "0.08 m inside 'floor'"),
        ({"bodies.twin": rigid(box([0, 0.1], [1, 1]))}, "inside"),
        ({f"{BALL}.pins": {}}, "pins"),
        ({"colliders.floor.thickness": 0.01}, "no effect"),
        ({"colliders.floor.motion": keyframes([0], [[0, 0, 0]])}, "2 numbers"),
        ({"contact.rigid_stiffness": 1e6}, "no effect"),
        ({"contact.damping": 0.9}, "no effect"),
        ({"contact.stiffness": 1e8, "dt": 0.01}, "stable step"),
    ],
)
def test_in_a_scene(changes, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_scene(scene(), changes)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ({"type": "force", "of": "flor"}, "Did you mean 'floor'"),
        ({"type": "force", "of": "floor", "target": [1, 2, 3]}, "2 numbers"),
        ({"type": "torque", "of": "floor", "target": [1, 2]}, "1 number"),
        ({"type": "shape", "of": "ball", "target": sphere([0, 0], 1)}, "is rigid"),
    ],
)
def test_in_an_objective(term, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_job(job(scene(), {"v": f"{BALL}.velocity"}, [term]))


def test_a_body_that_is_crushed_between_colliders_stops_the_run():
    lid = {"type": "plane", "point": [0, 0.31], "normal": [0, -1]}
    press = {"shape": lid, "motion": keyframes([0, 0.1], [[0, 0], [0, -0.3]])}
    with pytest.raises(ts.DivergenceError, match=r"'ball'.*pinched"):
        ts.simulate(ts.load_scene(scene(), {"colliders.press": press}))
