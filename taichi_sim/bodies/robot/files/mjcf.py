"""Reading MJCF, as MuJoCo's own compiler understands it."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.robot.files.description import (
    UNLIMITED,
    WORLD,
    Description,
    JointDescription,
    LinkDescription,
    LinkShape,
    as_key,
)
from taichi_sim.bodies.robot.files.documents import RobotDocument
from taichi_sim.errors import InputError, needing_extra
from taichi_sim.scene.spec import LARGEST

_NUMBERS = (
    *("geom_size", "geom_pos", "geom_friction", "body_pos", "body_mass", "body_inertia"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_gear", "eq_data"),
    *("dof_damping", "dof_armature", "dof_frictionloss", "jnt_stiffness"),
)
"""The arrays of MuJoCo's model that its compiler lets be infinite."""
_JOINTS = ("free", "ball", "prismatic", "revolute")
_GEOMS = (
    "plane",
    "height field",
    "sphere",
    "capsule",
    "ellipsoid",
    "cylinder",
    "box",
    "mesh",
    "sdf",
)
_SWITCHES: tuple[str, ...] = (
    "constraint",
    "equality",
    "frictionloss",
    "limit",
    "contact",
    "spring",
    "damper",
)
_SWITCHES += ("gravity", "clampctrl", "", "filterparent", "actuation")
_EQUALITIES = ("connect", "weld", "joint", "tendon", "flex")
"""These are in the order of MuJoCo's enumerations."""
_STAND_IN = "0 0 0  1e-3 0 0  0 1e-3 0  0 0 1e-3"
"""The vertices that take the place of a missing mesh, so that the file compiles."""


def read_mjcf(document: RobotDocument) -> Description:
    with needing_extra("robots", "an MJCF file"):
        import mujoco
    missing = {}
    for element, name, _ in [each for each in document.meshes() if not each[2]]:
        missing[element.get("name")] = name
        element.attrib = {"name": element.attrib["name"], "vertex": _STAND_IN, "scale": "1 1 1"}
    _, *meshes = document.bundled().items()
    try:
        spec = mujoco.MjSpec.from_string(
            ElementTree.tostring(document.root, "unicode"), assets=dict(meshes)
        )
        with warnings.catch_warnings():  # MuJoCo's own plans do not concern this file's user.
            warnings.filterwarnings("ignore", ".*deprecated")
            model = spec.compile()
    except ValueError as error:  # Its line numbers are not those of the user's file.
        cause = " ".join(re.sub(r",? (at )?line \d+", "", str(error)).split())
        raise InputError(f"is not valid MJCF: {cause}", file=document.file) from None
    for name in (name for name in _NUMBERS if not (abs(getattr(model, name)) < LARGEST).all()):
        raise InputError(f"has a {name} that is not a number under 1e30", file=document.file)
    for geom in spec.geoms:
        weighs = geom.mass > 0 if geom.mass >= 0 else geom.density > 0
        if geom.meshname in missing and weighs and not geom.parent.explicitinertial:
            cause = f"the mesh '{missing[geom.meshname]}' is missing, and gives a body its mass"
            raise InputError(cause, file=document.file)
    return _MjcfReader(model, document.file, missing).description()


class _MjcfReader:
    def __init__(self, model: Any, file: Path, missing: dict[Any, str]) -> None:
        self._model, self._file, self._missing = model, file, missing

    def description(self) -> Description:
        model = self._model
        for what in self._unsupported():
            raise self._refusal(what)
        joints = [self._joint(index) for index in range(model.njnt)]
        for index in np.flatnonzero(model.eq_active0):
            self._add_mimic(int(index), joints)
        for actuator in range(model.nu):
            self._add_actuator(actuator, joints)
        is_plane = model.geom_type == _GEOMS.index("plane")
        is_floor = is_plane & (model.geom_bodyid == 0)
        floors = [*map(self._floor, np.flatnonzero(is_floor & self._collides))]
        first = 0 if np.any(~is_floor & (model.geom_bodyid == 0)) else 1
        links = [
            self._link(body, first, joints, np.flatnonzero(~is_floor & (model.geom_bodyid == body)))
            for body in range(first, model.nbody)
        ]
        if not links:
            raise InputError("has no bodies", file=self._file)
        return Description(tuple(links), tuple(floors), tuple(model.opt.gravity.tolist()))

    def _floor(self, at: Any) -> tuple[np.ndarray, float | None]:
        model, owner = self._model, f"the plane '{self._name('geom', at)}'"
        own = self._collides & (model.geom_bodyid > 0)
        meets = (model.geom_contype & model.geom_conaffinity[at]) | (
            model.geom_conaffinity & model.geom_contype[at]
        )
        for other in np.flatnonzero(own & (meets == 0)):
            what = f"a `contype` that lets the geom '{self._name('geom', other)}' through {owner}"
            raise self._refusal(what, "Set its `contype` and `conaffinity` to 0.")
        if model.geom_condim[at] == 1 and np.any(model.geom_condim[own] == 1):
            raise self._refusal(f"a `condim` of 1 on {owner}", "Give it a `friction` of 0 instead.")
        # MuJoCo takes the larger friction of two sides, so the links get that.
        frictions = model.geom_friction[:, 0]
        frictions[own] = np.maximum(frictions[own], frictions[at])
        is_shared = np.all(frictions[own] == frictions[at])
        pose = _pose(model.geom_pos[at], model.geom_quat[at])
        return pose, float(frictions[at]) if is_shared else None

    @property
    def _collides(self) -> np.ndarray:
        return (self._model.geom_contype | self._model.geom_conaffinity) > 0

    def _name(self, kind: str, index: Any) -> str:
        return as_key(getattr(self._model, kind)(index).name) or f"{kind}_{index}"

    def _refusal(self, what: str, fix: str | None = None) -> InputError:
        return InputError(f"has {what}, which is not supported", file=self._file, fix=fix)

    def _unsupported(self) -> Iterator[str]:
        model = self._model
        for name in ("density", "viscosity"):
            if getattr(model.opt, name):
                yield f"<option {name}>"
        for bit, name in enumerate(_SWITCHES):
            if model.opt.disableflags >> bit & 1 and name:
                yield f'<flag {name}="disable">'
        counts = {"flex": model.nflex, "plugin": model.nplugin, "pair": model.npair}
        yield from (f"a <{name}>" for name, count in counts.items() if count)
        for name, flags in (("gravcomp", model.body_gravcomp), ("mocap", model.body_mocapid >= 0)):
            yield from (f"`{name}` on '{self._name('body', at)}'" for at in np.flatnonzero(flags))
        acting = ("limited", "stiffness", "damping", "frictionloss", "armature")
        for name in acting:  # Without these or an actuator, a tendon only measures.
            for at in np.flatnonzero(getattr(model, f"tendon_{name}")):
                yield f"`{name}` on the tendon '{self._name('tendon', at)}'"
        for at in np.flatnonzero(self._collides & (model.geom_condim > 3)):
            yield f"a `condim` above 3 on the geom '{self._name('geom', at)}'"
        for at in np.flatnonzero(model.jnt_limited & (model.jnt_type == _JOINTS.index("ball"))):
            yield f"a `range` on the ball joint '{self._name('joint', at)}'"
        for at in np.flatnonzero(model.jnt_type == _JOINTS.index("free")):
            dof = model.jnt_dofadr[at]
            numbers = model.dof_armature, model.dof_damping, model.dof_frictionloss
            if model.jnt_stiffness[at] or any(each[dof] for each in numbers):
                yield f"resistance in the free joint '{self._name('joint', at)}' (use <freejoint>)"

    def _joint(self, index: int) -> JointDescription:
        model, kind = self._model, _JOINTS[self._model.jnt_type[index]]
        own = JointDescription(self._name("joint", index), kind)
        if kind == "free":
            return own
        dof, at, is_scalar = model.jnt_dofadr[index], model.jnt_qposadr[index], kind != "ball"
        return replace(
            own,
            axis=model.jnt_axis[index].copy(),
            anchor=model.jnt_pos[index].copy(),
            zero=float(model.qpos0[at]) * is_scalar,
            limits=_range(model.jnt_range[index], model.jnt_limited[index]),
            damping=float(model.dof_damping[dof]),
            friction=float(model.dof_frictionloss[dof]),
            armature=float(model.dof_armature[dof]),
            stiffness=float(model.jnt_stiffness[index]),
            spring_rest=float(model.qpos_spring[at]) * is_scalar,
        )

    def _add_mimic(self, index: int, joints: list[JointDescription]) -> None:
        model, kind = self._model, _EQUALITIES[min(self._model.eq_type[index], 4)]
        follower, leader = model.eq_obj1id[index], model.eq_obj2id[index]
        shift, multiplier, *higher = model.eq_data[index, :5].tolist()
        if kind != "joint":
            fix = "Remove it, and close the loop with an attachment in the scene."
            raise self._refusal(f"the {kind} equality '{self._name('equality', index)}'", fix)
        if leader < 0 or any(higher) or joints[follower].leader:
            name = self._name("equality", index)
            raise self._refusal(f"the equality '{name}', other than one linear law of two joints")
        shift += joints[follower].zero - multiplier * joints[leader].zero
        joints[follower] = replace(
            joints[follower], leader=joints[leader].name, multiplier=multiplier, shift=shift
        )

    def _add_actuator(self, index: int, joints: list[JointDescription]) -> None:
        """Gives a joint the limits of a motor's effort, or the gains of a position servo."""
        model, owner = self._model, f"the actuator '{self._name('actuator', index)}'"
        at, gear = model.actuator_trnid[index, 0], float(model.actuator_gear[index, 0])
        if model.actuator_trntype[index] > 1 or joints[at].coordinates != [joints[at].name]:
            raise self._refusal(f"{owner} on something other than a hinge or a slide of its own")
        if np.count_nonzero(model.actuator_trnid[:, 0] == at) > 1:
            raise self._refusal(f"two actuators on the joint '{joints[at].name}'")
        gain = float(model.actuator_gainprm[index, 0])
        bias, spring, damper = model.actuator_biasprm[index, :3] * model.actuator_biastype[index]
        is_plain = not (model.actuator_dyntype[index] or model.actuator_gaintype[index] or bias)
        is_servo = model.actuator_biastype[index] == 1 and spring == -gain and damper <= 0
        if not (is_plain and gain and gear and (is_servo or not (spring or damper))):
            raise self._refusal(f"{owner}, of another kind than a motor or a position servo")
        controls = _range(model.actuator_ctrlrange[index], model.actuator_ctrllimited[index])
        forces = _range(model.actuator_forcerange[index], model.actuator_forcelimited[index])
        ranges = [
            np.sort(np.multiply(forces, gear)),
            _range(model.jnt_actfrcrange[at], model.jnt_actfrclimited[at]),
            UNLIMITED if is_servo else np.sort(np.multiply(controls, gain * gear)),
        ]
        low, high = np.array(ranges, float).T
        joints[at] = replace(joints[at], effort_limits=(float(low.max()), float(high.min())))
        if is_servo:
            low, high = np.sort(np.divide(controls, gear)).tolist()
            gains = gain * gear**2, float(abs(damper)) * gear**2
            joints[at] = replace(joints[at], gains=gains, target_limits=(low, high))

    def _link(
        self, body: int, first: int, joints: list[JointDescription], geoms: np.ndarray
    ) -> LinkDescription:
        model, solid = self._model, geoms[self._collides[geoms]]
        axes = _pose(np.zeros(3), model.body_iquat[body])[:3, :3]
        for at in solid:
            if (kind := _GEOMS[model.geom_type[at]]) in (
                "plane",
                "height field",
                "ellipsoid",
                "sdf",
            ):
                raise self._refusal(f"the {kind} '{self._name('geom', at)}' as a collision shape")
        # MuJoCo's viewer hides the groups from 3 on.
        seen = [at for at in geoms if model.geom_group[at] < 3 and 2 <= model.geom_type[at] <= 7]
        rgba = (
            model.mat_rgba[material]
            if (material := model.geom_matid[at]) >= 0
            else model.geom_rgba[at]
            for at in seen
        )
        apart = [divmod(int(each), 2**16) for each in model.exclude_signature]
        return LinkDescription(
            self._name("body", body) if body else WORLD,
            int(model.body_parentid[body]) - first if body else -1,
            _pose(model.body_pos[body], model.body_quat[body]),
            tuple(joints[at] for at in np.flatnonzero(model.jnt_bodyid == body)),
            float(model.body_mass[body]),
            model.body_ipos[body].copy(),
            axes * model.body_inertia[body] @ axes.T,
            tuple(self._shape(at, is_hull=True) for at in solid),
            tuple(self._shape(at, is_hull=False) for at in seen),
            tuple(np.unique(model.geom_friction[solid, 0]).tolist()),
            next((tuple(each[:3].tolist()) for each in rgba), None),
            tuple(sum(pair) - body - first for pair in apart if body in pair),
        )

    def _shape(self, geom: int, is_hull: bool) -> LinkShape:
        model, kind = self._model, _GEOMS[self._model.geom_type[geom]]
        own = LinkShape(
            kind,
            _pose(model.geom_pos[geom], model.geom_quat[geom]),
            model.geom_size[geom].copy(),
            masks=(int(model.geom_contype[geom]), int(model.geom_conaffinity[geom])),
            is_frictionless=model.geom_condim[geom] == 1,
        )
        if kind != "mesh":
            return own
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        if is_hull:
            from scipy.spatial import ConvexHull  # slow to load

            faces = ConvexHull(vertices).simplices
        missing = self._missing.get(model.mesh(mesh).name)
        triangles = vertices.astype(float), faces.astype(np.int64)
        return replace(own, size=np.ones(3), triangles=triangles, missing=missing)


def _range(ends: np.ndarray, is_limited: bool) -> tuple[float, float]:
    return (float(ends[0]), float(ends[1])) if is_limited else UNLIMITED


def _pose(position: np.ndarray, quaternion: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(np.roll(quaternion, -1)).as_matrix(), position
    return pose
