"""The result of a simulation."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.errors import InputError
from taichi_sim.geometry.frames import dot, unit, without_spin
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.volume_mesh import VolumeMesh
from taichi_sim.model.start import as_matrices
from taichi_sim.runs.elements import read_elements
from taichi_sim.runs.folders import BEST_RUN, ELEMENTS, FACES, SCENE, SUMMARY, current
from taichi_sim.runs.summary import check_summary, read_summary
from taichi_sim.scene.document import open_document
from taichi_sim.scene.frames import TRAJECTORY, UNREADABLE, read_trajectory
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.loading import validate_scene
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.sensors import PICTURES
from taichi_sim.sensors.forces import KINDS, contact_names


class Run:
    """Recorded frames, from `simulate` or `load_run`."""

    def __init__(
        self,
        summary: dict[str, Any],
        frames: np.ndarray,
        faces: dict[str, np.ndarray],
        scene: Callable[[], Scene],
        meshes: dict[str, VolumeMesh] | None = None,
    ) -> None:
        self.summary = summary
        """What `summary.json` holds."""
        self._frames, self._faces, self._scene = frames, faces, scene
        self._meshes = meshes or {}

    @cached_property
    def scene(self) -> Scene:
        """The scene that was run, with a number for each `auto`."""
        return self._scene()

    @property
    def times(self) -> np.ndarray:
        """The time of each frame [s], (frames,)."""
        return np.array(self._frames["time"])

    def positions(self, body: str) -> np.ndarray:
        """Returns the positions of a body's points [m], (frames, points, dimensions)."""
        return np.asarray(self._frames["positions"][:, self._points(body)])

    def velocities(self, body: str) -> np.ndarray:
        """Returns the velocities of a body's points [m/s], (frames, points, dimensions)."""
        return np.asarray(self._frames["velocities"][:, self._points(body)])

    def quantity(self, body: str, name: str) -> np.ndarray:
        """Returns more of a body's state, such as its `deformations`: (frames, points, ...)."""
        require_name("body", body, self.summary["bodies"])
        stored = (each for each in self._frames.dtype.names or () if self._frames[each].size)
        require_name("quantity", name, [each for each in stored if body in self._having(each)])
        counts = self._having(name)
        start = sum([*counts.values()][: [*counts].index(body)])
        return np.array(self._frames[name][:, start : start + counts[body]])

    def faces(self, body: str) -> np.ndarray:
        """Returns the triangles of a cloth or of a solid's surface as point indices, (faces, 3)."""
        require_name("body", body, self.summary["bodies"])
        return self._faces.get(body, np.zeros((0, 3), dtype=int)).copy()

    def cells(self, body: str) -> np.ndarray:
        """Returns a solid's elements as point indices in VTK's order: (elements, 10), in 2D 6."""
        require_name("solid body", body, self._meshes)
        return self._meshes[body].cells.copy()

    def stress(self, body: str) -> np.ndarray:
        """Returns Cauchy's stress at a solid's points [Pa], (frames, points, 3, 3)."""
        require_name("solid body", body, self._meshes)
        return self.quantity(body, "stresses")

    def directors(self, body: str) -> np.ndarray:
        """Returns the material frame of each of a rope's segments, (frames, segments, 3, 3).

        Its rows are the first director, the second, and the tangent.
        """
        require_name("rope body", body, self._having("directors"))
        x = in_space(self.positions(body).astype(float))
        is_closed = getattr(self.scene.bodies[body].shape, "closed", False)
        tangents = unit(np.roll(x, -1, axis=1) - x)[:, : None if is_closed else -1]
        if self.summary["dimensions"] == 2:
            first = np.cross([0, 0, 1], tangents)
        elif "directors" in (self._frames.dtype.names or ()):
            first = self.quantity(body, "directors")[:, : tangents.shape[1]]
            first = unit(first - tangents * dot(first, tangents))
        else:
            first = without_spin(tangents, self.scene.bodies[body].normal)
        return np.stack([first, np.cross(tangents, first), tangents], axis=2)

    def marker(self, name: str) -> np.ndarray:
        """Returns a marker's position [m], (frames, dimensions)."""
        require_name("marker", name, self.summary["markers"])
        return np.array(self._frames["markers"][:, self.summary["markers"].index(name)])

    def force(self, name: str) -> np.ndarray:
        """Returns the force on a pin or a collider [N], or for `a:b` that on `a` from `b`.

        The shape is (frames, dimensions). Each row is the mean over the frame that ends there.
        """
        gauges = self._listed("gauges")
        if name not in gauges and ":" in str(name):
            contacts = self._listed("contacts")
            names = contact_names(contacts)
            require_name(KINDS["forces"], name, names)
            is_reversed, index = divmod(names.index(name), len(contacts))
            return self._frames["contacts"][:, index] * (-1.0) ** is_reversed + 0.0
        require_name(KINDS["forces"], name, gauges)
        return np.array(self._frames["forces"][:, gauges.index(name)])

    def torque(self, name: str) -> np.ndarray:
        """Returns the torque on a pin or collider about its pivot [N·m], (frames, 3).

        In 2D the shape is (frames,).
        """
        require_name(KINDS["torques"], name, gauges := self._listed("gauges"))
        return self._about_axes(np.array(self._frames["torques"][:, gauges.index(name)]))

    def sensor(
        self, name: str, picture: str | None = None, frames: Any = slice(None)
    ) -> np.ndarray:
        """Returns a sensor's readings, with the frames on the first axis. `frames` indexes that.

        A camera's `picture` is "mask" (0 to 1), "depth" ([m], 0 for nothing) or "color" (0 to 1).
        """
        from taichi_sim.runs import readings  # It is slow to import.

        require_reading(self.scene, name, picture)
        try:
            chosen = np.asarray(np.arange(len(self._frames))[frames])
        except (IndexError, TypeError):
            cause = f"must index the {len(self._frames)} frames, but is {frames!r}"
            raise InputError(cause, key="frames") from None
        if picture:
            found = readings.pictures(
                self.scene, self._meshes, self._frames, chosen.ravel(), name, picture
            )
            return found.reshape(*chosen.shape, *found.shape[1:])
        stored = self._frames["readings"][:, slice(*self.summary["sensors"][name])]
        return readings.gauge_readings(self.scene, name, self.times, stored)[chosen]

    def pressure(self, name: str) -> np.ndarray:
        """Returns the pressure in a chamber [Pa], (frames,)."""
        return self._of_chamber("pressures", name)

    def volume(self, name: str) -> np.ndarray:
        """Returns a chamber's volume [m³], or in 2D its area [m²], (frames,)."""
        return self._of_chamber("volumes", name)

    def joint_names(self, body: str) -> list[str]:
        """Returns the names of a robot's coordinates. A joint that mimics another has none."""
        require_name(
            "robot", body, [name for name, own in self.summary["bodies"].items() if "joints" in own]
        )
        return list(self.summary["bodies"][body]["joints"])

    def joint_positions(self, body: str) -> np.ndarray:
        """Returns a robot's coordinates [rad or m], (frames, joints)."""
        return self._of_joints("joint_positions", body)

    def joint_velocities(self, body: str) -> np.ndarray:
        """Returns their velocities [rad/s or m/s], (frames, joints)."""
        return self._of_joints("joint_velocities", body)

    def joint_efforts(self, body: str) -> np.ndarray:
        """Returns what its drives give [N·m or N] in each frame's last step, (frames, joints)."""
        return self._of_joints("joint_efforts", body)

    def rotations(self, body: str) -> np.ndarray:
        """Returns a rigid body's or a link's rotation matrices, (frames, dimensions, dimensions).

        They are relative to its shape as the scene gives it. A link's are those of its frame.
        """
        size = self.summary["dimensions"]
        return as_matrices(self._of_rigid("orientations", body))[:, :size, :size]

    def angular_velocities(self, body: str) -> np.ndarray:
        """Returns a rigid body's angular velocity [rad/s]: (frames, 3), or (frames,) in 2D."""
        return self._about_axes(self._of_rigid("angular_velocities", body))

    def _about_axes(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.summary["dimensions"] == 3 else vectors[:, 2]

    def _listed(self, key: str) -> list:
        if key not in self.summary:
            what = "forces" if key == "gauges" else key
            raise InputError(f"this run is from before {what} were recorded", fix="Run it again.")
        return self.summary[key]

    def _of_chamber(self, field: str, name: str) -> np.ndarray:
        require_name("chamber", name, names := self._listed("chambers"))
        return np.array(self._frames[field][:, names.index(name)])

    def _of_rigid(self, field: str, body: str) -> np.ndarray:
        rows = {name: (name, 0) for name in self._having(field)} | self._links()
        require_name("rigid body", body, rows)
        return self.quantity(rows[body][0], field)[:, rows[body][1]]

    def _links(self) -> dict[str, tuple[str, int]]:
        """Returns each link's robot and its index in that, by `robot.link`."""
        entries = self.summary["bodies"].items()
        return {
            f"{name}.{link}": (name, at)
            for name, own in entries
            for at, link in enumerate(own.get("links", ()))
        }

    def _of_joints(self, field: str, body: str) -> np.ndarray:
        count, entries = len(self.joint_names(body)), self.summary["bodies"]
        start = sum(
            len(entries[name].get("joints", ())) for name in [*entries][: [*entries].index(body)]
        )
        return (
            np.array(self._frames[field][:, start : start + count])
            if count
            else np.zeros((len(self._frames), 0))
        )

    def _having(self, quantity: str) -> dict[str, int]:
        """Returns the point count of each body whose kind has this quantity."""
        return {
            name: entry["count"]
            for name, entry in self.summary["bodies"].items()
            if quantity in BODY_KINDS[entry["type"]].spec.quantities
        }

    def _points(self, body: str) -> slice:
        if link := self._links().get(body):
            return slice(start := self._points(link[0]).start + link[1], start + 1)
        require_name("body", body, self.summary["bodies"])
        entry = self.summary["bodies"][body]
        return slice(entry["start"], entry["start"] + entry["count"])


def require_name(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise InputError(f"there is no {kind} '{name}'", fix=suggest(str(name), known))


def require_reading(scene: Scene, name: str, picture: str | None) -> None:
    require_name("sensor", name, scene.sensors)
    if scene.sensors[name].type != "camera":
        if picture is not None:
            raise InputError(f"'{name}' is not a camera, so it has no picture '{picture}'")
    elif picture not in PICTURES:
        raise InputError(
            f"'{name}' is a camera, so name a picture", fix=suggest(str(picture), PICTURES)
        )


def load_run(folder: Path | str) -> Run:
    """Open a run folder, even one whose run diverged or was killed."""
    folder = Path(folder)
    summary = read_summary(folder)
    if "iterations" in summary:
        raise InputError(
            "is a job folder", file=folder, fix=f"Its best run is {folder / BEST_RUN}."
        )
    frames = read_trajectory(current(folder, TRAJECTORY))
    check_summary(summary, frames, folder / SUMMARY)
    scene = open_document(current(folder, SCENE))  # Read it now: a later run may replace it.
    faces = _read_faces(current(folder, FACES), summary["bodies"])
    meshes = read_elements(current(folder, ELEMENTS), summary["bodies"])
    summary = summary | {"frames": len(frames)}
    return Run(summary, frames, faces, lambda: validate_scene(scene), meshes)


def _read_faces(file: Path, bodies: dict[str, Any]) -> dict[str, np.ndarray]:
    cloths = {
        name: entry for name, entry in bodies.items() if BODY_KINDS[entry["type"]].spec.has_faces
    }
    try:
        faces = np.load(file).astype(int).reshape(-1, 3) if cloths else np.zeros((0, 3))
    except UNREADABLE as error:
        raise InputError(f"is not readable: {error}", file=file) from error
    own = {name: faces - entry["start"] for name, entry in cloths.items()}
    return {
        name: at[(at[:, 0] >= 0) & (at[:, 0] < cloths[name]["count"])] for name, at in own.items()
    }
