"""Small scenes of solids."""

import numpy as np

from builders import box, job, keyframes, sphere
from learning_builders import optional

RUBBER = {"youngs_modulus": 3e5, "poisson_ratio": 0.499}
MODELS = {
    "neo_hookean": {"youngs_modulus": 3e5},
    "corotated": {"youngs_modulus": 3e5},
    "yeoh": {"c1": 5e4, "c2": 400.0, "c3": 3.0},
    "mooney_rivlin": {"c10": 4e4, "c01": 1e4},
    "gent": {"shear_modulus": 1e5, "jm": 80.0},
    "ogden": {"mu": [1.5e5, 300.0, -2500.0], "alpha": [1.3, 4.0, -2.0]},
}


def solid(shape, material=RUBBER, **keys):
    return {"type": "solid", "shape": shape, "material": material} | keys


def static(dimensions=3, fps=1, **keys):
    return {
        "dimensions": dimensions,
        "duration": 1,
        "fps": fps,
        "integrator": "static",
        "gravity": [0] * dimensions,
    } | keys


def ramp(last, first=None):
    return keyframes([0, 1], [np.multiply(last, 0).tolist() if first is None else first, last])


def behind(axis, at=0.0, side=1, dimensions=3):
    """The half-space below `at` on an axis, or with `side` -1 above it."""
    normal = np.eye(dimensions)[axis]
    return {"type": "plane", "point": (at * normal).tolist(), "normal": (side * normal).tolist()}


def mirrors(axes="xyz", dimensions=3):
    """Pins on the planes of symmetry through the origin."""
    return {
        name: {"region": behind("xyz".index(name), 0, 1, dimensions), "axes": [name]}
        for name in axes
    }


def without(*shapes):
    return {"type": "difference", "of": list(shapes)}


def octant(shape):
    return without(shape, *(behind(axis) for axis in range(3)))


def pulled_cube(material, stretches, side=0.01, **keys):
    """A cube between smooth plates, which reaches each of `stretches` in a frame."""
    count = len(stretches)
    moves = [[side * (each - 1), 0, 0] for each in (1, *stretches)]
    motion = keyframes(np.linspace(0, 1, count + 1).tolist(), moves)
    pins = mirrors() | {"plate": {"region": behind(0, side, -1), "axes": ["x"], "motion": motion}}
    cube = solid(box([0, 0, 0], [side] * 3), material, pins=pins, **keys)
    return static(fps=count, bodies={"cube": cube})


def has_crossing(run, body):
    faces = run.faces(body)
    used, faces = np.unique(faces), np.searchsorted(np.unique(faces), faces)
    ipctk = optional("ipctk", "dev")
    return any(
        ipctk.has_intersections(ipctk.CollisionMesh(x, ipctk.edges(faces), faces), x)
        for x in run.positions(body)[:, used].astype(float)
    )


def finger_job(integrator):
    """Every part that a solid can have, at work against a rough pad."""
    relaxation = {"fractions": [0.3, 0.2], "times": [0.02, 0.3]}
    shape = without(
        box([0, 0, -0.006], [0.04, 0.014, 0.006]),
        box([0.004, 0.005, -0.003], [0.018, 0.011, 0.003]),
    )
    rising = {"type": "keyframes", "times": [0, 0.04]}
    finger = solid(
        shape,
        {
            "model": "yeoh",
            "c1": 4e4,
            "c2": 3e3,
            "c3": 900.0,
            "poisson_ratio": 0.49,
            "density": 1100.0,
        }
        | {"viscosity": 40.0, "friction": 0.6, "relaxation": relaxation},
        element_size=0.012,
        lattice={"points": [2, 2, 1]},
        regions={"tip": {"region": behind(0, 0.034, -1), "material": {"c1": 7e4, "friction": 0.9}}},
        layers={
            "paper": {
                "region": box([-1, -1, -1], [0.02, 0, 1]),
                "material": {"stretch_stiffness": 4e3, "area_density": 0.3},
            }
        },
        fibres={
            "wrap": {
                "from": [0.003, 0.007, 0],
                "to": [0.019, 0.007, 0],
                "pitch": 0.009,
                "stiffness": 3.0,
            }
        },
        muscles={
            "flexor": {
                "region": box([0.02, -1, -1], [0.034, 0.005, 1]),
                "direction": [1, 0.2, 0.1],
                "strength": 2e4,
                "signal": rising | {"values": [0, 0.8]},
            }
        },
        chambers={
            "air": {"at": [0.01, 0.008, 0], "pressure": rising | {"values": [0, 2e4]}},
            "water": {
                "region": box([0.023, 0.007, -0.003], [0.031, 0.011, 0.003]),
                "volume": rising | {"values": [0, 4e-8]},
            },
        },
        pressures={"thumb": {"region": box([0.02, 0.014, -1], [0.034, 1, 1]), "pressure": 300.0}},
        loads={
            "weight": {"region": behind(0, 0.04, -1), "force": [0.01, -0.05, 0.01], "mass": 1e-3}
        },
        tendons={"cable": {"via": [[0.002, 0.002, 0], [0.03, 0.002, 0.001]], "tension": 0.05}},
        pins={
            "base": {
                "region": behind(0),
                "motion": rising | {"values": [[0, 0, 0], [1e-4, 0, 2e-4]]},
            }
        },
    )
    scene = {
        "integrator": integrator,
        "duration": 0.04,
        "fps": 50,
        "bodies": {"finger": finger},
        "colliders": {"pad": {"shape": sphere([0.0363, -0.0203, 0.0004], 0.02), "friction": 0.4}},
        "markers": {
            "tip": {"body": "finger", "at": [0.042, 0.007, 0.001]},
            "knuckle": {"body": "finger", "at": [0.02, 0.013, 0]},
        },
    } | ({} if integrator == "static" else {"dt": 0.01})
    own = {
        "material": "c1 c2 c3 poisson_ratio density relaxation.fractions relaxation.times",
        "regions.tip.material": "c1 friction",
        "layers.paper.material": "stretch_stiffness poisson_ratio area_density",
        "muscles.flexor": "direction strength signal.values",
        "chambers": "air.pressure.values water.volume.values",
        "loads.weight": "force mass",
        "shape": "of[0].max of[1].min",
        "pins.base": "motion.values[1]",
    }
    paths = [f"{key}.{name}" for key, names in own.items() for name in names.split()]
    paths += ["fibres.wrap.stiffness", "pressures.thumb.pressure", "tendons.cable.tension"]
    paths += [
        "lattice.displacements",
        *["material.viscosity", "velocity"] * (integrator != "static"),
    ]
    if integrator == "static":  # Its steps of load take far longer, and share most of the rest.
        scene |= {"fps": 25, "dt": 0.04, "solver": {"accuracy": 1e-3}}
        paths = [
            each
            for each in paths
            if each.endswith((".c2", "water.volume.values", "thumb.pressure", "force", "].min"))
        ]
    parameters = {
        path.replace(".", "_").replace("[", "").replace("]", ""): f"bodies.finger.{path}"
        for path in paths
    }
    objective = [
        {"type": "position", "of": "tip", "target": [0.04, 0, 0.004], "weight": 1e4},
        {"type": "force", "of": "pad", "target": [0.1, 0, 0.1], "weight": 10},
        {"type": "force", "of": "base"},
        {"type": "bend", "of": ["knuckle", "tip"], "target": -20},
        {"type": "strain", "of": "finger", "limit": 0.1, "weight": 0.01},
        {"type": "stress", "of": "finger", "weight": 1e-6},
    ]
    return job(scene, parameters | {"pad": "colliders.pad.shape.radius"}, objective)
