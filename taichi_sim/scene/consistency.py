"""Whether the keys of a scene, each valid by itself, make sense together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.numbers import of_joint, walk
from taichi_sim.scene.policies import SensorReading
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.settings import Contact
from taichi_sim.scene.shapes import (
    turns_about_its_box,
)
from taichi_sim.scene.solver_settings import SolverSettings
from taichi_sim.scene.spec import (
    Spec,
    is_physical,
)

_HINTS = {
    "restitution": "Soft bodies bounce by their `viscosity` and `contact.damping`.",
    "air.density": "Use `drag`.",
}


def require_consistent(scene: Scene) -> None:
    stepped = _with_needed_steps(scene)
    _keys_suit_the_bodies(stepped)
    _keys_suit_the_integrator(stepped)
    _keys_suit_hard_contact(stepped)
    _layouts_match_their_shapes(scene)
    _colors_have_owners(scene)
    _attachments_have_two_ends(scene)
    _markers_have_bodies(scene)
    _sensors_have_bodies(scene)


def needing_implicit_steps(scene: Scene) -> str | None:
    """Returns the name of a body that has no explicit steps, or None."""
    return next((name for name, body in scene.bodies.items() if body.needs_implicit_steps), None)


def _with_needed_steps(scene: Scene) -> Scene:
    """Returns the scene with implicit steps in place of `auto`, if a body needs those."""
    if not (name := needing_implicit_steps(scene)):
        return scene
    own = f"'{name}' is {scene.bodies[name].type}"
    for other, body in scene.bodies.items():
        if "integrator" not in body.honours:
            cause = f"{body.type} takes only explicit steps, and {own}, which takes none"
            raise scene.source.error(("bodies", other, "type"), cause, "Make both of one type.")
    if scene.integrator == "explicit":
        raise scene.source.error(
            ("integrator",), f"{own}, which has no explicit steps", "Leave it out."
        )
    return _as_implicit(scene)


def _keys_suit_the_bodies(scene: Scene) -> None:
    """Refuses the keys that the bodies would not honour. See `BodySpec.honours`."""
    bodies, contact = scene.bodies.values(), scene.contact
    for body in (body for body in bodies if body.needs_domain and scene.domain is None):
        raise scene.source.error(("domain",), f"is required with a body of type {body.type}")
    # These act on the whole scene, so every body must honour them.
    for name, is_given in (("integrator", scene.is_implicit), ("quasi_static", scene.quasi_static)):
        for owner, body in scene.bodies.items() if is_given else ():
            if name not in body.honours:
                what = f"'{scene.integrator}' " * (name == "integrator")
                cause = f"{what}is for {_honouring(name)}, but '{owner}' is {body.type}"
                raise scene.source.error((name,), cause, "Leave it out.")
    given: dict[Key, str] = {
        ("contact", key): f"contact.{key}"
        for key, value in contact
        if key not in ("stiffness", "smoothing") and _is_set(key, value)
    }
    if contact.law == "complementarity":
        given["contact", "law"] = "contact.complementarity"
    given |= {("air", "density"): "air.density"} if scene.air.density else {}
    for name, collider in scene.colliders.items():
        if collider.restitution is not None:
            given["colliders", name, "restitution"] = "restitution"
    for key, name in given.items():
        if not any(name in body.honours for body in bodies):
            cause = f"has no effect on these bodies: it acts only on {_honouring(name)}"
            raise scene.source.error(key, cause, _HINTS.get(name))
        # A kind's own stiffness sets it apart from that of the other soft bodies.
        others = (body for body in bodies if name not in body.honours and not body.is_obstacle)
        if name.endswith("_stiffness") and not any(others):
            raise scene.source.error(key, "has no effect on these bodies", "Use `stiffness`.")
    for owner, body in scene.bodies.items() if contact.lugre else ():
        if (name := "contact.friction_law") not in body.honours:
            cause = f"'lugre' is for {_honouring(name)}, but '{owner}' is {body.type}"
            raise scene.source.error(("contact", "friction_law"), cause, "Leave it out.")


def _is_set(key: str, value: Any) -> bool:
    """Returns whether a key of `contact` asks for more than all bodies do."""
    return value != getattr(Contact(), key) and (key, value) != ("law", "linear")


def _keys_suit_hard_contact(scene: Scene) -> None:
    contact, error = scene.contact, scene.source.error
    if not scene.has_hard_contact:
        return
    cause = "has no effect on the hard contact of rigid bodies and links"
    idle: list[Key] = [
        ("contact", key) for key in scene.idle_contact_keys if _is_set(key, getattr(contact, key))
    ]
    idle += [key for key in explicit_only(scene) if key[-1] in ("rolling_friction", "friction_law")]
    if contact.law == "linear" and all(body.is_obstacle for body in scene.bodies.values()):
        idle.append(("contact", "law"))
    for key in idle:
        raise error(key, cause, "Leave it out.")


def _honouring(name: str) -> str:
    *others, last = (each for each, kind in BODY_KINDS.items() if name in kind.spec.honours)
    return " and ".join(filter(None, (", ".join(others), last)))


def explicit_only(scene: Scene) -> Iterator[Key]:
    """Yields the keys that are given, and that only explicit steps honour."""
    for name, value in scene.contact:
        if not name.endswith(("stiffness", "smoothing")) and _is_set(name, value):
            yield "contact", name
    for key, _, value in walk(scene):
        if (
            key[-1] in ("restitution", "rolling_friction") and isinstance(value, float) and value
        ) or (key[-1] == "friction" and of_joint(key) and isinstance(value, Spec)):
            yield key


def _keys_suit_the_integrator(scene: Scene) -> None:
    chosen = f"`integrator: {scene.integrator}`"
    if scene.solver and scene.integrator == "explicit":
        raise scene.source.error(("solver",), f"has no effect on {chosen}", "Leave it out.")
    for key in explicit_only(scene) if scene.is_implicit else ():
        cause = f"has no effect on the barrier of {chosen}"
        if of_joint(key) and key[-1] == "friction":
            cause = f"is LuGre's, which {chosen} does not have"
        fix = "Leave it out." if needing_implicit_steps(scene) else "Use `integrator: explicit`."
        raise scene.source.error(key, cause, fix)
    for name in ("times", "for_gradients", "refinement") if scene.solver else ():
        is_given = getattr(scene.solver, name) != getattr(SolverSettings(), name)
        is_static = name == "refinement" and scene.integrator == "static"
        if is_given and not (is_static or _as_implicit(scene).has_adaptive_steps):
            cause = "is for steps in time that their error chooses"
            fix = (
                "Leave it out" + (scene.integrator != "static") * ", or give `solver.accuracy` too"
            )
            raise scene.source.error(("solver", name), cause, f"{fix}.")
    for place, is_given in _of_motion(scene) if scene.integrator == "static" else ():
        if is_given:
            fix = "Leave it out, or use `integrator: implicit`."
            raise scene.source.error(place, f"has no meaning for {chosen}", fix)


def _as_implicit(scene: Scene) -> Scene:
    """Returns the scene with `implicit` in place of `auto`."""
    return scene.model_copy(update={"integrator": "implicit"} if scene.integrator == "auto" else {})


def _of_motion(scene: Scene) -> Iterator[tuple[Key, bool]]:
    """Yields each key that has no effect in a static scene, and whether it is given."""
    yield ("air", "density"), bool(scene.air.density)
    for name, body in scene.bodies.items():
        yield ("bodies", name, "velocity"), any(body.velocity)
        yield (
            ("bodies", name, "angular_velocity"),
            bool(np.any(getattr(body, "angular_velocity", 0))),
        )
        for member, pin in body.pins.items():
            yield ("bodies", name, "pins", member, "grip"), pin.grip is not None


def _layouts_match_their_shapes(scene: Scene) -> None:
    for name, body in scene.bodies.items():
        if body.laid_out_as and _skeleton(body.laid_out_as) != _skeleton(body.shape):
            cause = "may differ from `shape` only in dimensions and poses"
            raise scene.source.error(("bodies", name, "laid_out_as"), cause, "Leave it out.")


def _colors_have_owners(scene: Scene) -> None:
    for name in scene.view.translucent:
        _require_known(scene, ("view", "translucent"), name, bodies=False)
    for name in scene.view.colors:
        _require_known(scene, ("view", "colors", name), name)


def _attachments_have_two_ends(scene: Scene) -> None:
    for name, each in scene.attachments.items():
        _require_known(scene, ("attachments", name, "body"), each.body, colliders=False)
        _require_known(scene, ("attachments", name, "to"), each.to)
        if each.body == each.to:
            raise scene.source.error(("attachments", name, "to"), "must be another body")
        ends = (scene.bodies.get(end.partition(".")[0]) for end in (each.body, each.to))
        if each.release and all(end is None or end.is_obstacle for end in ends):
            raise scene.source.error(("attachments", name, "release"), "is only for a soft body")


def _markers_have_bodies(scene: Scene) -> None:
    for name, marker in scene.markers.items():
        _require_known(scene, ("markers", name, "body"), marker.body, colliders=False)
        if name in scene.bodies:
            raise scene.source.error(("markers", name), "a body has this name too", "Rename one.")


def _sensors_have_bodies(scene: Scene) -> None:
    for name, sensor in scene.sensors.items():
        if sensor.on:
            _require_known(scene, ("sensors", name, "on"), sensor.on, colliders=False)
    gauges = [name for name, each in scene.sensors.items() if each.type != "camera"]
    for key, _, seen in walk(scene):
        if isinstance(seen, SensorReading) and seen.of not in gauges:
            cause = f"the scene has no IMU, tactile pad or strain gauge '{seen.of}'"
            raise scene.source.error((*key, "of"), cause, suggest(seen.of, gauges))


def _require_known(
    scene: Scene, key: Key, name: str, bodies: bool = True, colliders: bool = True
) -> None:
    owner, _, link = name.partition(".")
    if key[0] != "view" and owner in scene.bodies and (links := scene.bodies[owner].part_names):
        if link not in links:
            cause = f"'{owner}' has no link '{link}'" if link else f"must name a link of '{owner}'"
            raise scene.source.error(
                key, cause, suggest(name, (f"{owner}.{each}" for each in links))
            )
    elif not ((bodies and name in scene.bodies) or (colliders and name in scene.colliders)):
        what = " or ".join(["body"] * bodies + ["collider"] * colliders)
        known = [*scene.bodies] * bodies + [*scene.colliders] * colliders
        raise scene.source.error(key, f"there is no {what} '{name}'", suggest(name, known))


def _skeleton(shape: Spec) -> list[Any]:
    """Returns a shape's values without the numbers that have a gradient."""
    return [
        [_skeleton(part) for part in value] if name == "of" else value
        for name, value in shape
        if not is_physical(type(shape).model_fields[name])
        or (name == "rotate" and turns_about_its_box(shape))
    ]
