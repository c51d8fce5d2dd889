"""The contents of the messages `scene` and `state`."""

from typing import Any

import numpy as np

from taichi_sim.contact.obstacles import reference_to
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.controls import Control
from taichi_sim.model.poses import poses
from taichi_sim.model.start import as_quaternions
from taichi_sim.sensors.noise import noise_of
from taichi_sim.server.messages import MAX_MESSAGE_BYTES, PROTOCOL
from taichi_sim.server.streams import Stream


def describe_scene(stream: Stream) -> dict[str, Any]:
    model, scene = stream.model, stream.model.scene
    return {
        "type": "scene",
        "protocol": PROTOCOL,
        "fps": scene.fps,
        "dimensions": model.dimensions,
        "gravity": stream.numbers["gravity",].tolist(),
        "duration": stream.duration,
        "max_message_bytes": MAX_MESSAGE_BYTES,
        "bodies": [
            {
                "name": body.name,
                "kind": body.rest.spec.type,
                "start": body.points.start,
                "count": len(body.sizes),
                "faces": body.faces.tolist(),
            }
            for body in model.bodies
        ],
        "controls": {
            path: {"value": value.tolist(), "range": _range_of(stream, stream.controls[path])}
            for path, value in stream.control_values.items()
        },
        "parameters": {
            path: {"value": value.tolist()} for path, value in stream.parameter_values.items()
        },
    }


def describe_state(stream: Stream) -> dict[str, Any]:
    """Returns all but the events. An old run folder may lack some of a frame's fields."""
    model, frame = stream.model, stream.frame()
    system, sensors = model.system, model.system.force_sensors
    forces = (
        dict(zip(sensors.names, frame["forces"].tolist(), strict=True)) if "forces" in frame else {}
    )
    for at in np.flatnonzero(frame["contacts"].any(axis=1)) if "contacts" in frame else ():
        forces[":".join(sensors.contacts[at])] = frame["contacts"][at].tolist()
    angles = iter(frame["joint_positions"].tolist() if system.joint_names else ())
    robots = (body for body in model.bodies if body.rest.spec.is_articulated)
    return {
        "type": "state",
        "time": float(frame["time"]),
        "markers": dict(zip(model.probes.markers, frame["markers"].tolist(), strict=True)),
        "poses": _poses(stream),
        "joints": {
            body.name: {name: next(angles) for name in body.rest.spec.coordinates}
            for body in robots
        },
        "forces": forces,
        "sensors": {name: _reading(stream, name) for name in model.sensors.gauges},
        "controls": {path: each.tolist() for path, each in stream.control_values.items()},
        "parameters": {path: each.tolist() for path, each in stream.parameter_values.items()},
    }


def _poses(stream: Stream) -> dict[str, dict[str, list[float]]]:
    """Returns the poses of the rigid bodies' and links' centres, and of the colliders' pivots."""
    system, frame, found = stream.model.system, stream.frame(), {}
    for body in system.obstacle_bodies:
        position = in_space(frame["positions"][body.points][0])
        found[reference_to(body.key)] = position, frame["orientations"][body.index]
    pivots = {each.key: each.pivot for each in system.obstacles}
    for key in system.obstacles.movers:
        turns, shifts = poses(system.signals, key, stream.numbers, stream.times)
        found[reference_to(key)] = in_space(pivots[key]) + shifts[0], as_quaternions(turns)[0]
    return {
        name: {"position": position.tolist(), "rotation": rotation.tolist()}
        for name, (position, rotation) in found.items()
    }


def _reading(stream: Stream, name: str) -> Any:
    model, frame = stream.model, stream.frame()
    noise = noise_of(model.scene, name, round(float(frame["time"]) * model.scene.fps))
    return (frame["readings"][model.sensors.columns[name]].reshape(noise.shape) + noise).tolist()


def _range_of(stream: Stream, control: Control) -> list[float]:
    """Returns a range for a slider. Values outside it are allowed."""
    model, key = stream.model, control.keys[0]
    signals, numbers = model.system.signals, model.parameters.numbers
    if np.isfinite(limits := signals.joint_range(key)).all():
        return [float(each) for each in limits]
    if key[-1] == "grip":
        return [0.0, 1.0]
    size = float(np.ptp(np.vstack([body.rest.bounds for body in model.bodies]), axis=0).max())
    weight = 20 * float(np.sum(model.system.masses(numbers)))
    usual = {"motion": size, "rotation": 180.0, "force": weight, "signal": 1.0}
    given = 1.5 * signals.largest(key, numbers) * (key[-1] != "signal")
    most = max(given, usual.get(str(key[-1]), 0.0)) or 1.0
    return [-most, most]
