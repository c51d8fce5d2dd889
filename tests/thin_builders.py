"""Small scenes of cloth and rope."""

import numpy as np
import trimesh
from PIL import Image, ImageDraw
from scipy.spatial import Delaunay

from builders import box, floor, job, keyframes, sphere


def grid(origin, u, v, resolution):
    return {"type": "grid", "origin": origin, "u": u, "v": v, "resolution": resolution}


def line(start, end, segments):
    return {"type": "line", "from": start, "to": end, "segments": segments}


def cloth(shape, material=(), **keys):
    fabric = {"area_density": 0.2, "stretch_stiffness": 100, "bending_stiffness": 1e-5} | dict(
        material
    )
    return {"type": "cloth", "shape": shape, "material": fabric} | keys


def rope(shape, material=(), **keys):
    cord = {"linear_density": 0.03, "stretch_stiffness": 50, "bending_stiffness": 1e-5} | dict(
        material
    )
    return {"type": "rope", "shape": shape, "material": cord} | keys


def scene(duration, bodies, **keys):
    return {"duration": duration, "fps": 20, "bodies": bodies} | keys


def pin(region, **keys):
    return {"region": region, **keys}


def write_obj(file, points, faces, uvs=None):
    """A flat sheet at y = 0, from points (x, z)."""
    lines = [f"v {x} 0 {z}" for x, z in points] + [
        f"vt {u} {v}" for u, v in ([] if uvs is None else uvs)
    ]
    corner = "{0}" if uvs is None else "{0}/{0}"
    lines += ["f " + " ".join(corner.format(at + 1) for at in face) for face in faces]
    file.write_text("\n".join(lines))
    return {"type": "mesh", "file": file}


def sheet(kind, folder, length, width, cells, behind=1, warp=0):
    """A rectangle from `behind` cells before x = 0 to `length`, and the cloth's keys for a warp at
    that angle [degrees] from x. The vertices at x ≤ 0 and at the end are on the lattice."""
    counts, spacing = np.add(cells, [behind, 0]), np.divide([length, width], cells)
    along = np.array([np.cos(np.radians(warp)), np.sin(np.radians(warp))])
    direction = {"warp": np.insert(along, 1, 0)}
    if kind == "grid":
        sides = [[counts[0] * spacing[0], 0, 0], [0, 0, width]]
        order = -1 if warp == 90 else 1
        shape = grid([-behind * spacing[0], 0, 0], *sides[::order], counts[::order].tolist())
        return {"shape": shape} | (direction if warp % 90 else {})
    index = np.arange(np.prod(counts + 1)).reshape(counts + 1)
    points = np.indices(counts + 1).reshape(2, -1).T - np.array([behind, 0.0])
    if kind == "quads":
        faces = np.dstack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]])
        uvs = points * spacing @ np.array([along, [-along[1], along[0]]]).T
        return {
            "shape": write_obj(folder / "quads.obj", points * spacing, faces.reshape(-1, 4), uvs)
        }
    x, z = points.T
    loose = np.column_stack([(x > 0) & (x < x.max()), (x > 0) & (z > 0) & (z < z.max())])
    points += loose * np.random.default_rng(0).uniform(-0.3, 0.3, points.shape)
    faces = Delaunay(points).simplices
    return {"shape": write_obj(folder / "irregular.obj", points * spacing, faces)} | direction


def drape_disc(file, spacing, seed=0, jitter=False):
    """Cusick's 30 cm disc in rings, one of them the 18 cm support's rim."""
    random, count = np.random.default_rng(seed), round(0.06 / spacing / 0.87)
    points = [np.zeros((1, 2))]
    for radius in (0.04, 0.07, *np.linspace(0.09, 0.15, count + 1)):
        around = round(2 * np.pi * radius / (spacing if radius > 0.08 else 0.025))
        shake = random.uniform(-0.25, 0.25, (2, around)) * jitter
        angles = (np.arange(around) + random.random() + shake[0]) * 2 * np.pi / around
        radii = radius + shake[1] * 0.06 / count * (0.091 < radius < 0.149)
        points.append(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    points = np.vstack(points)
    return write_obj(file, points, Delaunay(points).simplices)


def drape_coefficient(run, body):
    """The share [%] of the ring between the support and the flat disc that the drape shades."""
    picture, corners = Image.new("1", (1280, 1280)), run.positions(body)[-1][run.faces(body)]
    for triangle in corners[..., [0, 2]] * 4000 + 640:
        ImageDraw.Draw(picture).polygon([*map(tuple, triangle)], 1)
    return 100 * (np.sum(picture) / 4000**2 / np.pi - 0.09**2) / (0.15**2 - 0.09**2)


def everything():
    """Cloth on cloth on colliders, and ropes on that, with all that can act on them."""
    up = [[0, 0, 0], [0.004, 0.003, 0.001], [-0.003, 0.006, 0.004]]
    wave = {"type": "waves", "frequency": 9, "amplitudes": [0.6]}
    under = cloth(
        grid([0, 0.001, 0], [0.1, 0, 0], [0, 0, 0.1], [5, 4]),
        {"stretch_stiffness": [60, 90], "shear_stiffness": 8, "friction": 0.5},
        velocity=[0.1, -0.05, 0.05],
        muscles={
            "m": {
                "region": box([-1] * 3, [0.05, 1, 1]),
                "direction": [1, 0, 0.2],
                "strength": 2,
                "signal": wave,
            }
        },
        loads={
            "l": {
                "region": sphere([0.1, 0, 0], 0.03),
                "mass": 1e-4,
                "force": [0.002, -0.003, 0.001],
            }
        },
    )
    hand = pin(
        sphere([0.013, 0.004, 0.017], 0.025),
        motion=keyframes([0, 0.03, 0.06], up, interpolation="cubic"),
        rotation=keyframes([0, 0.06], [[0, 0, 0], [5, 20, 10]]),
        grab=0.01,
        grip=keyframes([0, 0.04], [0.3, 0.95]),
        release=0.05,
    )
    over = cloth(
        grid([0.013, 0.0032, 0.017], [0.07, 0, 0.01], [-0.01, 0, 0.06], [3, 3]),
        {"friction": 0.3},
        velocity=[-0.15, -0.1, 0.1],
        pins={"hand": hand},
    )
    end = pin(
        sphere([0.04, 0.0085, -0.03], 0.005),
        direction=[0.3, 0.1, 1],
        rotation=keyframes([0, 0.06], [[0, 0, 0], [9, 4, 0]]),
    )
    cord = rope(
        line([0.04, 0.0085, -0.03], [0.06, 0.0085, 0.13], 7),
        {"friction": 0.6},
        velocity=[0.2, -0.1, 0],
        loads={"l": {"region": sphere([0.06, 0.0085, 0.13], 0.005), "force": [0, 0, 0.2]}},
        pins={"end": end},
    )
    bent = {
        "type": "polyline",
        "points": [[0, 0.017, 0.04], [0.03, 0.017, 0.05], [0.07, 0.017, 0.052], [0.1, 0.017, 0.04]],
    }
    cross = rope(bent, {"radius": 0.0042}, velocity=[0.1, -0.3, 0.1], rest_shape="initial")
    return scene(
        0.06,
        {"under": under, "over": over, "cord": cord, "cross": cross},
        fps=100,
        settle=0.005,
        air={"drag": 1, "wind": [1, -2, 0.5], "density": 1.2},
        # Stated, since at some stiffnesses a derivative cancels, and has no relative error to test.
        contact={"law": "hertz", "static_friction_ratio": 1.2, "stiffness": 2**24},
        colliders={
            "floor": floor(3, -0.0012, friction=0.4),
            "block": {"shape": box([0.031, -0.05, 0.012], [0.048, 0, 0.09]), "friction": 0.2},
            "ball": {"shape": sphere([0.073, -0.02, 0.061], 0.02), "friction": 0.3},
        },
        markers={
            "spot": {"body": "over", "at": [0.05, 0.004, 0.05]},
            "corner": {"body": "under", "at": [0, 0.001, 0.1]},
            "tip": {"body": "cord", "at": [0.06, 0.0085, 0.12]},
        },
    )


def everything_job():
    shared = ("stretch_stiffness", "bending_stiffness", "damping", "friction")
    paths = [
        *(
            f"bodies.under.material.{name}"
            for name in (*shared, "area_density", "shear_stiffness", "thickness")
        ),
        *(f"bodies.cord.material.{name}" for name in (*shared, "linear_density", "radius")),
        *(
            f"bodies.under.{path}"
            for path in (
                "muscles.m.strength",
                "muscles.m.signal.amplitudes",
                "loads.l.mass",
                "loads.l.force",
            )
        ),
        *(f"bodies.over.pins.hand.{name}.values[1:]" for name in ("motion", "rotation", "grip")),
        *(
            "bodies.cord.pins.end.rotation.values[1]",
            "bodies.cross.material.bending_stiffness",
            "bodies.*.velocity",
        ),
        *("colliders.floor.friction", "colliders.block.friction", "colliders.ball.friction"),
        *("gravity", "air.drag", "air.wind", "air.density"),
    ]
    objective = [
        {"type": "distance", "of": "spot", "to": "tip", "weight": 10},
        {"type": "distance", "of": "ball", "to": "cross", "weight": 10},
        {"type": "travel", "of": "corner", "direction": [1, 0.2, -1], "time": 0.02, "weight": 5},
        {"type": "travel", "of": "tip", "direction": [0, 0, 1], "weight": 5},
    ]
    return job(
        everything(),
        {path.translate(str.maketrans(".*[]", "____")): path for path in paths},
        objective,
    )


def job_for_f32():
    """At 0.3 the derivative by the ball's friction all but cancels, and has no percent to test."""
    task = everything_job()
    task["scene"]["colliders"]["ball"]["friction"] = 0.2
    return task


def implicit_job(integrator="implicit", **keys):
    """`everything_job` with what the barrier has no use for left out, and a load in the loss."""
    task = everything_job()
    task["scene"] |= {"integrator": integrator, "contact": {"stiffness": 2**20}, "dt": 0.005} | keys
    task["scene"]["bodies"]["cross"]["shape"]["translate"] = [0, 0.0002, 0]
    task["objective"] += [
        {"type": "force", "of": "block", "target": [0, 0.1, 0]},
        {"type": "force", "of": "end", "target": [0.1, 0, 0]},
        {"type": "torque", "of": "end", "target": [0.01, 0.01, 0], "weight": 100},
        {"type": "force", "of": "hand", "time": 0.03},
    ]
    return task


def folded_strip(folder):
    """A strip folded back on itself, whose upper layer is dragged along."""
    path = [
        *((x, 0.0015) for x in np.arange(8) / 50),
        (0.15, 0.004),
        *((x, 0.0062) for x in 0.137 - np.arange(5) / 50),
    ]
    vertices = [[x, y, z + y] for x, y in path for z in (0, 0.02, 0.04)]
    faces = [
        face
        for i in range(len(path) - 1)
        for a in (3 * i, 3 * i + 1)
        for face in ([a, a + 1, a + 4], [a, a + 4, a + 3])
    ]
    trimesh.Trimesh(vertices, faces, process=False).export(folder / "folded.obj")
    hand = {
        "region": box([0, 0.004, -1], [0.06, 1, 1]),
        "motion": keyframes([0, 0.2], [[0, 0, 0], [-0.01, -0.0015, 0.004]]),
    }
    strip = cloth(
        {"type": "mesh", "file": folder / "folded.obj"},
        {"thickness": 0.003, "friction": 0.4, "damping": 5e-4},
        pins={"hand": hand},
    )
    task = scene(
        0.2,
        {"it": strip},
        colliders={"floor": floor(3, friction=0.8)},
        markers={"m": {"body": "it", "at": [0.1, 0.0062, 0.02]}},
    )
    paths = {
        name: f"bodies.it.material.{name}"
        for name in ("friction", "thickness", "stretch_stiffness")
    }
    paths["hand"] = "bodies.it.pins.hand.motion.values[1]"
    objective = [{"type": "travel", "of": "m", "direction": [1, 1, 1]}]
    return job(task, paths, objective)


def _all_of(task, paths, objective):
    return job(
        task, {path.translate(str.maketrans(".*[]", "____")): path for path in paths}, objective
    )


def _stepped(integrator):
    own = {"explicit": {}, "implicit": {"dt": 0.005}}[integrator]
    return own | {"integrator": integrator, "fps": 100, "contact": {"stiffness": 2**22}}


def rod_job(integrator):
    """A flat, curled rod that is twisted on a floor, and a coil on it, tied to a collider."""
    ends = {
        "a": pin(sphere([0, 0.004, 0], 1e-3), direction=[1, 0.05, 0.1]),
        "b": pin(
            sphere([0.12, 0.004, 0], 0.005),
            direction=[1, 0, 0],
            grip=keyframes([0, 0.06], [0.7, 0.9]),
            rotation=keyframes([0, 0.06], [[0, 0, 0], [70, 5, 3]]),
        ),
    }
    material = {
        "bending_stiffness": [1e-4, 2e-4],
        "twist_stiffness": 1e-4,
        "rest_curvature": [3, -5],
        "rest_twist": 100,
        "bending_damping": 1e-3,
        "friction": 0.3,
    }
    shape = {"type": "helix", "from": [0.05, 0.0222, -0.02], "to": [0.06, 0.0222, 0.03]}
    coil = rope(
        shape | {"radius": 0.012, "turns": 2, "segments": 14},
        {"radius": 0.002, "bending_stiffness": 5e-5},
        rest_shape="initial",
        velocity=[0, -0.3, 0],
    )
    task = scene(
        0.06,
        {"tape": rope(line([0, 0.004, 0], [0.12, 0.004, 0], 8), material, pins=ends), "coil": coil},
        colliders={
            "floor": floor(3, friction=0.3),
            "hook": {
                "shape": sphere([0.06, 0.06, 0.06], 0.01),
                "rotation": keyframes([0, 1], [[0, 0, 0], [50, 0, 20]]),
            },
        },
        attachments={
            "tie": {"body": "coil", "region": box([-1, -1, 0.023], [1, 1, 1]), "to": "hook"}
        },
        markers={
            "m": {"body": "tape", "at": [0.07, 0.01, 0.003]},
            "n": {"body": "coil", "at": [0.05, 0.034, -0.02]},
        },
        **_stepped(integrator),
    )
    paths = [
        *(f"bodies.tape.material.{name}" for name in (*material, "radius", "linear_density")),
        *(f"bodies.coil.shape.{name}" for name in ("radius", "to")),
        *(f"bodies.tape.pins.b.{name}.values[1]" for name in ("rotation", "grip")),
        *("bodies.coil.material.bending_stiffness", "colliders.hook.rotation.values[1]", "gravity"),
    ]
    objective = [
        {"type": "travel", "of": "m", "direction": [1, 2, 3]},
        {"type": "travel", "of": "n", "direction": [1, 2, -1]},
        {"type": "velocity", "of": "m", "target": [0, 0.1, 0], "weight": 0.1},
        *({"type": "torque", "of": name, "target": [0.01, 0.01, 0], "weight": 10} for name in "ab"),
    ]
    return _all_of(task, paths, objective)


def shell_job(integrator, folder):
    """A woven sheet with a strain limit, dragged over a floor, and a curved, inflated one on it."""
    material = {
        "gsm": 200,
        "stretch_stiffness": [60, 90],
        "shear_stiffness": 8,
        "poisson_ratio": 0.2,
        "strain_limit": 0.02,
        "bending_length": [0.02, 0.015],
        "bending_damping": 1e-3,
        "thickness": 0.002,
        "friction": 0.3,
    }
    hand = pin(box([-1] * 3, [0, 1, 1]), rotation=keyframes([0, 0.06], [[0, 0, 0], [5, 9, 0]]))
    hand["pivot"] = [0, 0, 0.03]
    woven = {
        "type": "cloth",
        "material": material,
        **sheet("irregular", folder, 0.08, 0.06, [4, 3], warp=20),
    }
    woven |= {
        "pins": {"hand": hand},
        "loads": {"l": {"region": box([0.079, -1, -1], [1, 1, 1]), "force": [0.05, 0, 0.01]}},
        "muscles": {
            "m": {
                "region": box([0, -1, 0], [0.05, 1, 1]),
                "strength": 0.2,
                "signal": 0.5,
                "direction": [1, 0, 1],
            }
        },
    }
    trimesh.creation.icosphere(1, 0.02).export(folder / "ball.obj")
    ball = cloth(
        {"type": "mesh", "file": folder / "ball.obj", "translate": [0.043, 0.0225, 0.031]},
        {"friction": 0.3, "poisson_ratio": 0.3},
        chambers={"air": {"pressure": 100}},
        velocity=[0.1, -0.2, 0],
        lattice={"points": [2, 2, 2]},
    )
    markers = {
        "m": {"body": "woven", "at": [0.08, 0, 0.02]},
        "n": {"body": "ball", "at": [0.043, 0.042, 0.031]},
    }
    bodies, colliders = {"woven": woven, "ball": ball}, {"floor": floor(3, -0.0035, friction=0.3)}
    task = scene(0.06, bodies, colliders=colliders, markers=markers, **_stepped(integrator))
    paths = [
        *(f"bodies.woven.material.{name}" for name in material),
        *(
            f"bodies.woven.{name}"
            for name in ("pins.hand.rotation.values[1]", "muscles.m.strength")
        ),
        *(
            f"bodies.ball.material.{name}"
            for name in ("stretch_stiffness", "bending_stiffness", "poisson_ratio")
        ),
        *(f"bodies.ball.{name}" for name in ("chambers.air.pressure", "lattice.displacements")),
    ]
    objective = [
        {"type": "travel", "of": "m", "direction": [1, 2, 3]},
        {"type": "travel", "of": "n", "direction": [1, 2, -1]},
        {"type": "torque", "of": "hand", "target": [0.01, 0.01, 0], "weight": 10},
    ]
    return _all_of(task, paths, objective)
