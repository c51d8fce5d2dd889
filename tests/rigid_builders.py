"""Scenes with rigid bodies, moving colliders and the materials that flow."""

import numpy as np
import trimesh

from builders import body, box, floor, job, keyframes, sphere


def rigid(shape, **keys):
    return {"type": "rigid", "shape": shape} | keys


def scene_of(dimensions, duration, **bodies):
    return {"dimensions": dimensions, "duration": duration, "fps": 50, "bodies": bodies}


def write_mesh(file, mesh):
    mesh.export(file)
    return {"type": "mesh", "file": str(file), "units": "m"}


def open_box(low, high):
    """Five faces without thickness."""
    mesh = trimesh.creation.box(bounds=[low, high])
    mesh.update_faces(mesh.face_normals[:, 1] < 0.5)
    return mesh


def every_path(scene, *prefixes):
    """A parameter for each number that has a gradient and lies under one of the prefixes."""
    import taichi_sim as ts
    from taichi_sim.scene.keys import format_key
    from taichi_sim.scene.numbers import quantities

    paths = map(format_key, quantities(ts.load_scene(scene), {}))
    return {path.replace(".", "_"): path for path in paths if path.startswith(prefixes)}


def _cut(dimensions):
    def cut(*vector):
        return list(vector[:dimensions])

    def about(*vector):
        return list(vector) if dimensions == 3 else vector[2]

    return cut, about


def tool(dimensions, shape, motion, **keys):
    cut, about = _cut(dimensions)
    return {
        "shape": shape,
        "friction": 0.6,
        "motion": keyframes([0, 0.06], [cut(0, 0, 0), cut(*motion)]),
        "rotation": keyframes([0, 0.06], [about(0, 0, 0), about(3, -4, 12)]),
    } | keys


def notched(dimensions, low, high):
    """A box without one corner, which only a distance field can describe."""
    corner = np.array(high[:dimensions])
    cutter = sphere(corner.tolist(), 0.4 * min(corner - low[:dimensions]))
    turn = [1, 2, 3] if dimensions == 3 else 2
    parts = [box(low[:dimensions], high[:dimensions]), cutter]
    return {"type": "difference", "of": parts, "rotate": turn, "translate": [1e-4] * dimensions}


def rigid_job(dimensions):
    """Four bodies hit each other, a floor and a tool."""
    cut, about = _cut(dimensions)
    rod = {"from": cut(-0.09, 0.026, -0.01), "to": cut(-0.05, 0.032, 0.03), "radius": 0.02}
    material = {"density": 700, "friction": 0.4, "restitution": 0.6}
    scene = scene_of(
        dimensions,
        0.06,
        brick=rigid(
            box(cut(0, 0.004, 0), cut(0.08, 0.05, 0.06)) | {"rotate": about(-1, 5, 2)},
            mass=0.3 if dimensions == 3 else 3,
            inertia=about(2e-4, 3e-4, 2.5e-4 if dimensions == 3 else 2.5e-3),
            material={"friction": 0.3, "restitution": 0.5},
            velocity=cut(-0.3, -0.2, 0.1),
            force=cut(0.1, -0.2, 0.1),
            torque=keyframes([0, 0.06], [about(1e-3, 0, 2e-3), about(0, 1e-3, -1e-3)]),
        ),
        ball=rigid(
            sphere(cut(0.03, 0.085, 0.03), 0.025),
            material=material,
            velocity=cut(0.1, -0.9, 0),
            angular_velocity=about(3, 1, -8),
        ),
        roller=rigid({"type": "cylinder", **rod}, material=material, velocity=cut(0.8, -0.2, 0)),
        chip=rigid(
            notched(dimensions, [0.095, 0.003, 0], [0.14, 0.04, 0.05]),
            material=material,
            velocity=cut(-0.1, -0.2, 0),
        ),
    )
    for each in scene["bodies"].values():  # a job's step would have to allow for 1 N·m, from zero
        each.setdefault("torque", about(1e-4, -1e-4, 1e-4))
    ground = floor(dimensions, friction=0.5, restitution=0.7)
    ground["shape"]["point"][0] = 0.01  # at zero, differences would take a metre for its size
    paddle = {"type": "capsule", "from": cut(0.163, 0.02, 0), "to": cut(0.165, 0.06, 0.04)}
    scene |= {
        "air": {"drag": 0.5, "wind": cut(1, 0, 1)},
        "contact": {"law": "linear"},
        "colliders": {
            "floor": ground,
            "paddle": tool(
                dimensions,
                paddle | {"radius": 0.015},
                (-0.03, 0, 0.004),
                restitution=0.4,
                pivot=cut(0.16, 0.03, 0),
            ),
        },
        "markers": {"corner": {"body": "brick", "at": cut(0.08, 0.05, 0.06)}},
    }
    goal = cut(0.3, -0.2, 0.1)
    objective = [
        {"type": "position", "of": "corner", "target": goal},
        {"type": "velocity", "of": "corner", "target": goal, "weight": 0.01},
        *({"type": "travel", "of": name, "direction": goal} for name in ("ball", "roller", "chip")),
        {"type": "distance", "of": "chip", "to": "paddle"},
        {"type": "force", "of": "floor", "weight": 1e-6, "interval": [0, 0.06]},
        {"type": "torque", "of": "paddle", "weight": 0.01, "interval": [0, 0.06]},
    ]
    return job(scene, every_path(scene, "bodies", "colliders", "gravity", "air"), objective)


MATERIALS = {
    "plasticine": {"youngs_modulus": 5e4, "yield_stress": 1500},
    "sand": {"youngs_modulus": 5e4, "friction_angle": 25, "cohesion": 20},
    "snow": {"youngs_modulus": 2e4},
    "fluid": {"bulk_modulus": 5e4},
    "yeoh": {"c1": 1e4, "c2": 2e3, "c3": 500},
}


def soft_job(dimensions, models):
    """A rigid body and a tool press on slabs of the given models, of which the first is pinned."""
    cut, about = _cut(dimensions)
    width, slabs = 0.1 / len(models), {}
    for index, name in enumerate(models):
        shape = box(cut(index * width, 0, 0), cut((index + 1) * width, 0.05, 0.05))
        material = {"model": name, "viscosity": 2, **MATERIALS[name]}
        slabs[name] = body(shape, material=material, velocity=cut(0.1, -0.4, 0.05))
    path = keyframes([0, 0.06], [cut(0, 0, 0), cut(0.004, 0.003, 0.001)])
    grip = box(cut(-0.05, 0.02, -0.05), cut(0.008, 0.06, 0.1))
    slabs[models[0]]["pins"] = {"hand": {"region": grip, "motion": path}}
    ball = rigid(
        sphere(cut(0.035, 0.072, 0.02), 0.02),
        material={"density": 2000, "friction": 0.4},
        velocity=cut(0.1, -1, 0),
        angular_velocity=about(3, 1, -8),
    )
    punch = notched(dimensions, [0.065, 0.049, -0.01], [0.11, 0.1, 0.06])
    scene = scene_of(dimensions, 0.06, **slabs, ball=ball) | {
        "air": {"drag": 1},
        "domain": {"min": [-0.2] * dimensions, "max": [0.3] * dimensions, "cell": 0.02},
        "colliders": {
            "floor": floor(dimensions, -0.001, friction=0.5),
            "punch": tool(dimensions, punch, (0.003, -0.03, 0.002)),
        },
        "markers": {"corner": {"body": models[-1], "at": cut(0.1, 0.05, 0.05)}},
    }
    scene["domain"]["walls"] = "open"
    return job(scene, _moved(scene), _loads_and_motion(dimensions, "punch", 10**-dimensions))


def thin_job():
    """A ball lands on a cloth, and a roller winds up a clamped rope."""
    sheet = {
        "type": "cloth",
        "shape": {"type": "grid", "origin": [0, 0, 0], "u": [0.1, 0, 0], "v": [0, 0, 0.1]},
        "material": {"area_density": 0.5, "stretch_stiffness": 100, "friction": 0.4},
        "pins": {"rim": {"region": box([-1, -1, -1], [0.001, 1, 1])}},
        "self_collision": False,
    }
    sheet["shape"]["resolution"] = [4, 4]
    hand = {"region": sphere([0, 0.1, 0], 0.002), "direction": [1, 0.1, 0]}
    cord = {
        "type": "rope",
        "shape": {"type": "line", "from": [0, 0.1, 0], "to": [0.1, 0.1, 0], "segments": 5},
        "material": {"linear_density": 0.05, "stretch_stiffness": 20, "bending_stiffness": 1e-4},
        "pins": {"hand": hand | {"motion": keyframes([0, 0.06], [[0, 0, 0], [0.002, 0.001, 0]])}},
    }
    ball = rigid(
        sphere([0.04, 0.024, 0.055], 0.02),
        material={"density": 100, "friction": 0.5},
        velocity=[0.1, -0.5, 0],
        angular_velocity=[3, 1, -8],
    )
    roller = {"type": "capsule", "from": [0.05, 0.085, -0.03], "to": [0.052, 0.085, 0.03]}
    scene = scene_of(3, 0.06, sheet=sheet, cord=cord, ball=ball) | {
        "air": {"drag": 1},
        "colliders": {
            "roller": tool(3, roller | {"radius": 0.01}, (0.002, 0.008, 0)),
            "step": {"shape": notched(3, [0.07, -0.05, -0.02], [0.13, -0.011, 0.12])},
        },
        "markers": {"corner": {"body": "sheet", "at": [0.1, 0, 0.05]}},
    }
    return job(scene, _moved(scene), _loads_and_motion(3, "roller", 1e3))


def _moved(scene):
    fixed = ("_force", "_torque", "_occupancy", "floor_shape")
    paths = every_path(scene, "bodies", "colliders", "air.drag")
    return {name: path for name, path in paths.items() if not any(each in name for each in fixed)}


def _loads_and_motion(dimensions, collider, weight):
    goal, always = [0.3, -0.2, 0.1][:dimensions], {"interval": [0, 0.06]}
    weight = weight if weight > 1 else {2: 1e-4, 3: 0.1}[dimensions]
    return [
        {"type": "position", "of": "corner", "target": goal},
        {"type": "travel", "of": "ball", "direction": goal},
        *(
            {"type": kind, "of": name, "weight": weight * factor, **always}
            for kind, factor in (("force", 1e-3), ("torque", 1))
            for name in (collider, "hand")
        ),
    ]
