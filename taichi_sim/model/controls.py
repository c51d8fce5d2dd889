"""Matching the paths that a program wants to control to the signals of a scene."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_origin

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.model.signals import is_signal
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.keys import Key, format_key, matches, parse_pattern, suggest
from taichi_sim.scene.numbers import of_joint, walk, width_of
from taichi_sim.scene.scene import Scene

_WHERE_ABSENT = {"motion": 0.0, "rotation": 0.0, "force": 0.0, "grip": 1.0}
"""The neutral value of each signal that can be controlled even where the scene leaves it out."""


@dataclass(frozen=True)
class Control:
    keys: list[Key]
    shape: tuple[int, ...]
    """The shape of one world's value."""


def signals_of(scene: Scene) -> dict[Key, Any]:
    """Returns all signals that can be controlled, with None where the scene leaves one out."""
    idle = _idle_joints(scene)
    return {
        key: value
        for key, field, value in walk(scene)
        if is_signal(key)
        and get_origin(field.annotation) is not dict  # A pin may be named `grip`.
        and (value is not None or (key in idle if of_joint(key) else key[-1] in _WHERE_ABSENT))
    }


def _idle_joints(scene: Scene) -> dict[Key, float]:
    own = ((name, body.absent_signals()) for name, body in scene.bodies.items())
    return {("bodies", name, *key): value for name, each in own for key, value in each.items()}


def find_controls(scene: Scene, paths: Sequence[str]) -> tuple[Scene, dict[str, Control]]:
    """Returns the scene with any controlled signals that it lacked, and the controls by path."""
    signals, controls, taken = signals_of(scene), {}, set[Key]()
    for path in [paths] if isinstance(paths, str) else paths:
        try:
            pattern = parse_pattern(str(path))
        except ValueError as error:
            raise InputError(str(error), key="controls") from None
        keys = [key for key in signals if matches(pattern, key)]
        widths = {width_of(scene, key) for key in keys}
        if not keys:
            fix = suggest(path, map(format_key, signals))
            raise InputError(f"the scene has no signal at '{path}'", key="controls", fix=fix)
        if len(widths) > 1:
            raise InputError(f"'{path}' matches values of different shapes", key="controls")
        for key in taken.intersection(keys):
            raise InputError(f"names {format_key(key)} twice", key="controls")
        taken.update(keys)
        shape = (len(keys),) * ("*" in pattern) + (*(widths - {1}),)
        controls[path] = Control(keys, shape)
    idle = _idle_joints(scene)
    absent = {
        key: np.full(
            width_of(scene, key), idle[key] if key in idle else _WHERE_ABSENT[str(key[-1])]
        ).squeeze()
        for key in taken
        if signals[key] is None
    }
    return with_values(scene, absent) if absent else scene, controls


def keys_of(controls: dict[str, Control]) -> list[Key]:
    return [key for each in controls.values() for key in each.keys]


def is_controlled(key: Key, controls: dict[str, Control]) -> bool:
    """Returns whether `key` lies in a signal that a control replaces, and so has no effect."""
    return any(key[: len(each)] == each for each in keys_of(controls))


def refuse_overruled(parameters: Iterable[Key], controls: dict[str, Control]) -> None:
    for key in parameters:
        if is_controlled(key, controls):
            raise InputError("belongs to a control: give its value to `step`", key=format_key(key))
