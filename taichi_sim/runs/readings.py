"""What a run's sensors have read, from its stored frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from taichi_sim.bodies.rest import using_meshes
from taichi_sim.errors import InputError
from taichi_sim.geometry.volume_mesh import VolumeMesh
from taichi_sim.machine import lacking_memory
from taichi_sim.model.interpolation import between_readings
from taichi_sim.model.model import Model
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.sensors import PICTURES
from taichi_sim.sensors.meshes import COLLIDERS
from taichi_sim.sensors.noise import noise_of


def gauge_readings(scene: Scene, name: str, times: np.ndarray, stored: np.ndarray) -> np.ndarray:
    spec: Any = scene.sensors[name]
    values = between_readings(scene, spec, times, times) @ stored
    noise = [noise_of(scene, name, frame) for frame in range(len(times))]
    return values.reshape(len(times), *spec.shape(scene.dimensions)) + noise


def pictures(
    scene: Scene,
    meshes: Mapping[str, VolumeMesh],
    frames: np.ndarray,
    chosen: np.ndarray,
    name: str,
    kind: str,
) -> np.ndarray:
    with using_meshes(meshes):
        model = Model(scene)
    rig, mesh, numbers = model.sensors.cameras[name], model.sensors.mesh, model.parameters.numbers
    shape = len(chosen), *rig.lens.size[::-1], *PICTURES[kind]
    if lack := lacking_memory(4 * np.prod(shape, dtype=float)):
        raise InputError(f"its {len(chosen):,} pictures {lack}", key=name, fix="Choose `frames`.")
    if model.action_space.size:
        numbers = model.action_space.replaying(numbers, frames["time"], frames["actions"])
    found, poses = np.empty(shape, np.float32), mesh.collider_poses(numbers, frames["time"][chosen])
    for index, pose, picture in zip(chosen, poses, found, strict=True):
        frame = frames[index]
        fields = {each: frame[each].astype(float) for each in mesh.series} | {COLLIDERS: pose}
        mount = frame["readings"][model.sensors.columns[name]]
        picture[...] = rig.picture(kind, mesh, fields, mount, numbers)
    return found
