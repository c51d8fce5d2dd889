"""Small scenes with something to steer."""

import os
from importlib import import_module

import pytest

from builders import block, box, floor, job, keyframes, sphere
from thin_builders import line, pin, rope, scene

HAND = "bodies.cord.pins.hand.motion"
EA = "bodies.cord.material.stretch_stiffness"
MUSCLES, PULL = "bodies.block.muscles.*.signal", "bodies.cord.loads.end.force"


def optional(module, extra):
    """It may be missing on a user's machine, but not in CI."""
    if os.environ.get("CI"):
        return import_module(module)
    return pytest.importorskip(module, reason=f"needs the extra `{extra}`")


def hanging(motion=None, force=(0, 0, 0), **keys):
    cord = rope(
        line([0, 0, 0], [0.2, 0, 0], 5),
        pins={"hand": pin(sphere([0, 0, 0], 0.001), **({"motion": motion} if motion else {}))},
        loads={
            "end": {
                "region": sphere([0.2, 0, 0], 0.001),
                "force": list(force) if isinstance(force, tuple) else force,
            }
        },
    )
    markers = {"tip": {"body": "cord", "at": [0.2, 0, 0]}}
    return scene(0.15, {"cord": cord}, dt=2e-4, markers=markers) | keys


def reaching(**keys):
    path = keyframes([0, 0.15], [[0, 0, 0], [0, 0, 0]])
    parameters = {"path": {"path": f"{HAND}.values[1:]", "bounds": [-0.1, 0.1]}}
    objective = [{"type": "position", "of": "tip", "target": [0.2, 0, 0.05]}]
    return job(hanging(path), parameters, objective, **keys)


def twitching(signal=0.0, **keys):
    task = block(dt=5e-4, duration=0.06, colliders={"floor": floor(friction=0.5)}) | keys
    task["bodies"]["block"]["muscles"] = {
        name: {"region": box(low, high), "direction": [0, 1], "strength": 1e4, "signal": signal}
        for name, low, high in (("a", [-1, -1], [0.05, 1]), ("b", [0.05, -1], [1, 1]))
    }
    return task


def policy(*observe, **keys):
    return {"type": "policy", "observe": list(observe), "hidden": [3], **keys}
