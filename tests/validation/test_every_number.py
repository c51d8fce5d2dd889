"""Each number of the scene's schema passes a gradient check, or is refused as a parameter."""

import numpy as np
import pytest
from PIL import Image
from pydantic.fields import FieldInfo

import taichi_sim as ts
import thin_builders
from builders import ROOT, block, box, everything_job, gradient_errors, job, sphere
from coupled_builders import robot_job
from learning_builders import policy, twitching
from rigid_builders import MATERIALS, rigid_job, soft_job
from solid_builders import MODELS, behind, finger_job, solid
from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.numbers import _parts_of, quantities, read_tables, walk
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.spec import Spec, is_physical

pytestmark = pytest.mark.filterwarnings("ignore::taichi_sim.SceneWarning")


def named(kind, name):
    """By the class that defines it."""
    owner = next(each for each in kind.__mro__ if name in vars(each).get("__annotations__", ()))
    return f"{owner.__name__}.{name}"


def schema_numbers():
    kinds, seen = [Scene, *(each.spec for each in BODY_KINDS.values())], set()
    return set().union(*(numbers_of(kind, seen) for kind in kinds))


def numbers_of(kind, seen):
    found = set()
    for name, field in kind.model_fields.items():
        parts = [each for each in _parts_of([field.annotation]) if not isinstance(each, FieldInfo)]
        if any(each is float or each is int for each in parts):
            found.add(named(kind, name))
        for each in parts:
            if isinstance(each, type) and issubclass(each, Spec) and each not in seen:
                seen.add(each)
                found |= numbers_of(each, seen)
    return found


def places(scene):
    """For each key of each spec: its name in the schema, its path, and if it has a gradient."""
    specs = {(): scene} | {key: each for key, _, each in walk(scene) if isinstance(each, Spec)}
    for key, spec in specs.items():
        for name, field in type(spec).model_fields.items():
            own = getattr(spec, name)
            at = (*key, field.alias or name, *(list(own)[:1] if isinstance(own, dict) else ()))
            yield named(type(spec), name), at, is_physical(field)


def spongy(F, stiffness):
    return stiffness * (F @ F.T - np.eye(len(F)))


def jobs(folder):
    """Their scenes and objectives, in which everything is at work."""
    rest = block(quasi_static={"mass_scaling": 2}, air={"drag": 1})
    rest["bodies"]["block"] |= {
        "material": {"model": "spongy", "constants": {"stiffness": 2e4}},
        "lattice": {"points": [2, 2]},
        "pins": {"hook": {"region": sphere([0, 0.1], 0.02)}},
    }
    rest["air"]["wind"] = {"type": "waves", "frequency": 2, "amplitudes": [[1, 2]], "phases": [9]}
    rest["air"]["wind"]["offset"] = [0.1, 0.2]
    plain = everything_job(2, folder)
    robot = robot_job(2, False)
    thin = thin_builders.everything_job()
    plain["scene"]["bodies"]["block"]["muscles"]["b"]["signal"] = 0.4
    finger = robot["scene"]["bodies"]["finger"]
    finger["chambers"]["air"]["pressure"] = 500
    finger["tendons"]["flexor"]["tension"] = 20
    finger["tendons"]["extensor"]["pull"] = 0.002
    thin["scene"]["bodies"]["under"]["muscles"]["m"]["signal"] = 0.4
    for each in thin["scene"]["bodies"].values():
        for pin in (pin for pin in each.get("pins", {}).values() if "grip" in pin):
            pin["grip"] = 0.6
    seen = [{"type": "clock", "frequency": 3}, {"type": "velocity", "of": "corner"}, "goal"]
    steered = job(twitching(policy(*seen, weights=[0.3] * 25), goal=[0.1, 0.2]))
    hard = rigid_job(2)
    hard["scene"]["bodies"]["ball"]["material"]["rolling_friction"] = 0.002
    solids = [finger_job("implicit"), rubbers_job()]
    return [steered, plain, hard, soft_job(2, list(MATERIALS)), robot, thin, job(rest), *solids]


def rubbers_job():
    """A beam of three rubbers with two cavities, which rubs on its paper and on its bare skin."""
    rubber = {name: {"model": name} | MODELS[name] for name in ("gent", "ogden", "mooney_rivlin")}
    paper = {"stretch_stiffness": 500.0, "friction": 0.04}
    beam = solid(
        box([0, 0], [0.06, 0.02]),
        rubber.pop("gent") | {"jm": 2.0, "friction": 0.05},
        element_size=0.01,
        regions={
            name: {"region": box([0.02 * index, -1], [0.02 * index + 0.02, 1]), "material": own}
            for index, (name, own) in enumerate(rubber.items(), 1)
        },
        layers={"paper": {"region": box([0.04, -1], [1, 0]), "material": paper}},
        chambers={
            "air": {"region": box([0.005, 0.005], [0.015, 0.015]), "pressure": 1e4},
            "water": {"region": box([0.025, 0.005], [0.035, 0.015]), "volume": 1e-6},
        },
        pins={"wall": {"region": behind(0, dimensions=2)}},
    )
    scene = {"dimensions": 2, "duration": 0.02, "fps": 100, "dt": 0.01, "gravity": [0, -100]}
    scene |= {
        "bodies": {"it": beam},
        "colliders": {
            "pad": {"shape": sphere([0.052, -0.0205], 0.02)},
            "stop": {"shape": sphere([0.031, -0.0051], 0.005)},
        },
        "markers": {"corner": {"body": "it", "at": [0.06, 0.02]}},
    }
    return job(scene)


def without_gradients(folder):
    """Scenes for the specs that those lack."""
    Image.fromarray(np.pad(np.zeros((4, 4), bool), 2, constant_values=True)).save(folder / "a.png")
    pictured = block(duration=0.02)
    pictured["bodies"]["block"] |= {
        "shape": {"type": "image", "file": folder / "a.png", "size": 0.1},
        "occupancy": {"positions": [[0.05, 0.05], [0.15, 0.15]], "values": [1, 0.9]},
    }
    ts.simulate(block(duration=0.02), folder / "run")
    later = block(initial={"run": folder / "run", "time": 0.02})
    tied = robot_job(2, thin=True)["scene"]
    cord = thin_builders.rope(thin_builders.line([0, 0, 0], [0.1, 0, 0], 4))
    cord["tendons"] = {"string": {"via": [[0, 0, 0], [0.1, 0, 0]], "tension": 0.1}}
    return [
        thin_builders.scene(0.02, {"cord": cord}),
        pictured,
        later,
        tied,
        rigid_job(2)["scene"] | {"contact": {"friction_law": "lugre"}},
        thin_builders.implicit_job(solver={"iterations": 9})["scene"],
        *(ROOT / "scenes" / f"{each}.yaml" for each in ("knot", "starfish")),
    ]


@pytest.mark.slow
def test_each_number_passes_a_gradient_check_or_is_refused(tmp_path, register, measured):
    register(spongy)
    waiting, errors, refused = schema_numbers(), {}, set()
    tasks = jobs(tmp_path)
    for task in tasks:
        scene = ts.load_scene(task["scene"])
        known, chosen = quantities(scene, read_tables(scene)), {}
        for name, key, _ in places(scene):
            if name in waiting and key in known:
                chosen.setdefault(name.replace(".", "_"), format_key(key))
        found = gradient_errors(job(task["scene"], chosen, task["objective"]))
        errors |= {
            name.replace("_", ".", 1 + name.startswith("_")): each for name, each in found.items()
        }
        waiting -= {name for name in waiting if found.get(name.replace(".", "_"), 1) < 1e-3}
    for source in [task["scene"] for task in tasks] + without_gradients(tmp_path):
        scene = ts.load_scene(source)
        travel = {"type": "travel", "of": next(iter(scene.bodies)), "direction": scene.gravity}
        for name, key, has_gradient in places(scene):
            if name in waiting - refused and not has_gradient:
                with pytest.raises(ts.InputError, match="no number with a gradient"):
                    ts.load_job(job(scene.as_data(), {"it": format_key(key)}, [travel]))
                refused.add(name)
    measured("checked", len(schema_numbers() - waiting)), measured("refused", len(refused))
    assert {name: errors.get(name) for name in waiting - refused} == {}
