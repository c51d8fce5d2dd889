"""Seeded scenes of every kind of body with default settings, and what any right run must obey.

A scene is a column of bodies that fall on a floor. It is 1 cm to 1 m in size and far from the
origin, and its materials are stiff or soft against their own weight.
"""

from typing import NamedTuple

import numpy as np
import trimesh

import taichi_sim as ts
from builders import box, keyframes, sphere
from robot_builders import joint, link, text, urdf
from taichi_sim.model.model import Model
from thin_builders import grid, line

G = 9.81


class Family(NamedTuple):
    """What decides a scene's kernels. A short list of these bounds the time spent compiling."""

    kinds: str
    dimensions: int = 3
    integrator: str = "auto"
    obstacle: str = "fixed"


FAMILIES = [
    Family("elastic", 2),
    Family("elastic"),
    Family("elastic elastic", 2, obstacle="moving"),
    Family("elastic rigid"),
    Family("sand", 2),
    Family("snow", 2),
    Family("plasticine"),
    Family("fluid", 2),
    Family("fluid rigid", 2),
    Family("fluid elastic", 2),
    Family("rope", 2),
    Family("rope rope"),
    Family("rope", obstacle="mesh"),
    Family("cloth"),
    Family("cloth", obstacle="moving"),
    Family("cloth rope rigid"),
    Family("elastic cloth"),
    Family("rope rigid", 3, "implicit"),
    Family("cloth", 3, "static"),
    Family("rigid rigid rigid", 2),
    Family("rigid rigid", obstacle="mesh"),
    Family("robot"),
    Family("robot rigid rope"),
    Family("solid", 2),
    Family("solid rigid robot"),
]


class Drawing:
    """Draws one scene. The bodies are laid out with y up, in cubes of side `size`."""

    def __init__(self, seed, folder):
        self.family, self.folder = FAMILIES[seed % len(FAMILIES)], folder
        self.rng, self.dimensions = np.random.default_rng(seed), self.family.dimensions
        self.size, self.density = self.power(-2, 0), self.power(2.3, 3.5)
        self.origin = self.size * self.power(-1, 1.5) * self.direction()
        self.up = np.eye(self.dimensions)[1]
        self.speed = (G * self.size) ** 0.5
        self.is_static = self.family.integrator == "static"
        self.is_driven = self.family.obstacle == "moving"
        """Whether anything but gravity can do work on the bodies."""
        self.spin_energy = 0.0
        """A bound on the energy of the rotations at the start [J]."""
        self.scene = self._scene()

    def power(self, low, high):
        return 10 ** self.rng.uniform(low, high)

    def chance(self, probability):
        return self.rng.random() < probability

    def direction(self):
        found = self.rng.normal(size=self.dimensions)
        return found / np.linalg.norm(found)

    def turn(self, most):
        return self.rng.uniform(-most, most, 3 if self.dimensions == 3 else None)

    def _scene(self):
        kinds, size = self.family.kinds.split(), self.size
        duration = self.rng.uniform(0.8, 1.6) * size / self.speed
        self.frames = int(self.rng.integers(2, 4) if self.is_static else self.rng.integers(5, 13))
        scene = {"dimensions": self.dimensions, "duration": duration, "fps": self.frames / duration}
        scene |= {"integrator": self.family.integrator, "gravity": -G * self.up}
        scene |= {"colliders": self._colliders(duration), "bodies": {}, "markers": {}}
        for at, kind in enumerate(self.rng.permutation(kinds).tolist()):
            center = self.origin + size * ((at + 0.55) * self.up + 0.1 * self.direction())
            made = getattr(self, f"_{kind}", lambda center, kind=kind: self._flowing(center, kind))
            body = scene["bodies"][f"{kind}{at}"] = made(center)
            if not (self.is_static or body.get("base") == "fixed" or "pins" in body):
                body["velocity"] = self.speed * (0.3 * self.direction() - (0.3 + at) * self.up)
        if any(each["type"] == "mpm" for each in scene["bodies"].values()):
            reach = size * self.rng.uniform(3, 6, (2, self.dimensions))
            if "fluid" in kinds:
                reach *= 5  # A splash flies far, and the walls record no force.
            cell = size / self.rng.uniform(*((12, 20) if self.dimensions == 2 else (7, 9)))
            scene["domain"] = {"min": self.origin - reach[0], "max": self.origin + reach[1]}
            scene["domain"] |= {"cell": cell, "walls": "slip"}
        return plain(scene)

    def _colliders(self, duration):
        self.normal = self.up + self.rng.choice([0, 0.3]) * self.direction()
        self.normal /= np.linalg.norm(self.normal)
        self.floor = self.origin - 0.15 * self.size * self.normal
        plane = {"type": "plane", "point": self.floor, "normal": self.normal}
        center = self.floor - 0.15 * self.size * self.up + 0.2 * self.size * self.direction() * 0.5
        bump = {"shape": self._shape(center, 0.7), "friction": self.rng.uniform(0, 1)}
        if self.family.obstacle == "mesh":
            file = self.folder / "rock.stl"
            trimesh.convex.convex_hull(self.rng.normal(size=(20, 3))).export(file)
            bump["shape"] = {"type": "mesh", "file": str(file), "size": 0.6 * self.size}
            bump["shape"]["center"] = center
        if self.family.obstacle == "moving":
            path = [0 * self.up, 0.3 * self.size * (self.up + self.direction())]
            bump["motion"] = keyframes([0, duration], path)
        return {"floor": {"shape": plane, "friction": self.rng.uniform(0, 1)}, "bump": bump}

    def _shape(self, center, scale=1.0):
        """A solid that fits in a ball of `scale` times `size` across."""
        radius, kind = 0.4 * scale * self.size, self.rng.integers(4 if self.dimensions == 3 else 3)
        if kind == 0:
            return sphere(center, radius * self.rng.uniform(0.7, 1))
        if kind == 1:
            half = radius * self.rng.uniform(0.45, 0.65, self.dimensions)
            return box(-half, half) | {"rotate": self.turn(90), "translate": center}
        axis = 0.5 * radius * self.direction()
        ends = {"from": center - axis, "to": center + axis}
        return {"type": ("capsule", "cylinder")[kind - 2], "radius": 0.55 * radius} | ends

    def _modulus(self):
        return self.density * self.speed**2 * self.power(1.3, 2.7)

    def _material(self):
        density = self.density * self.rng.uniform(0.5, 2)
        return {"density": density, "friction": self.rng.uniform(0, 1)}

    def _elastic(self, center, kind="mpm"):
        modulus = self._modulus()
        material = self._material() | {"poisson_ratio": self.rng.uniform(0, 0.45)}
        material |= self.rng.choice(
            [{"youngs_modulus": modulus}, {"model": "yeoh", "c1": modulus / 6, "c2": modulus / 99}]
        )
        body = {"type": kind, "shape": self._shape(center), "material": material}
        if self.chance(0.25):
            body["pins"] = {"hook": {"region": sphere(center, 0.15 * self.size)}}
        return body

    def _solid(self, center):
        return self._elastic(center, "solid")

    def _flowing(self, center, model):
        modulus = self._modulus()
        material = {"model": model, "density": self.density} | {
            "sand": {"youngs_modulus": modulus, "friction_angle": self.rng.uniform(20, 45)},
            "snow": {"youngs_modulus": modulus},
            "plasticine": {"youngs_modulus": modulus, "yield_stress": modulus * self.power(-2, -1)},
            "fluid": {"bulk_modulus": 300 * self.density * self.speed**2},
        }[model]
        return {"type": "mpm", "shape": self._shape(center), "material": material}

    def _rigid(self, center):
        material = self._material()
        body = {"type": "rigid", "shape": self._shape(center), "material": material}
        if self.chance(0.5):
            body["angular_velocity"] = spin = self.turn(self.speed / self.size)
            inertia = 0.05 * material["density"] * self.size ** (self.dimensions + 2)
            self.spin_energy += inertia * np.sum(np.square(spin)) / 2
        return body

    def _thin(self, body, density, start):
        """Gives cloth or rope its stiffness against a `density`, and at times a pin."""
        body["material"] |= {
            "stretch_stiffness": density * self.speed**2 * self.power(1.5, 3.5),
            "bending_stiffness": density * G * self.size**3 * self.power(-4, -1.5),
            "friction": self.rng.uniform(0, 1),
        }
        if self.is_static or self.chance(0.4):
            body["pins"] = {"hook": {"region": sphere(start, 0.02 * self.size)}}
        return body

    def _span(self):
        """A vector about `size` long that is nearly level."""
        span = self.direction() * (1 - self.up)
        span = span / np.linalg.norm(span) + self.rng.uniform(-0.3, 0.3) * self.up
        return span * self.size * self.rng.uniform(0.7, 1.3)

    def _rope(self, center):
        span, radius = self._span(), self.size * self.rng.uniform(0.01, 0.03)
        density = self.density * (np.pi * radius**2 if self.dimensions == 3 else 2 * radius)
        shape = line(center - span / 2, center + span / 2, int(self.rng.integers(4, 20)))
        material = {"linear_density": density, "radius": radius}
        return self._thin(
            {"type": "rope", "shape": shape, "material": material}, density, shape["from"]
        )

    def _cloth(self, center):
        u, thickness = self._span(), self.size * self.rng.uniform(0.01, 0.03)
        v = np.cross(u, self.up) * self.rng.uniform(0.6, 1.2)
        shape = grid(center - (u + v) / 2, u, v, self.rng.integers(3, 8, 2))
        material = {"area_density": self.density * thickness, "thickness": thickness}
        body = {"type": "cloth", "shape": shape, "material": material}
        return self._thin(body, material["area_density"], shape["origin"])

    def _robot(self, center):
        count = int(self.rng.integers(2, 5))
        length, parts, joints = 0.9 * self.size / count, [], {}
        sides = np.array([0.9 * length, 0.12 * self.size, 0.15 * self.size])
        mass = self.density * sides.prod()
        moments = mass * (np.sum(sides**2) - sides**2) / 12
        for at in range(count):
            middle = (length / 2, 0, 0)
            parts.append(
                link(f"l{at}", mass, middle, moments, f'<box size="{text(sides)}"/>', middle)
            )
            if at:
                limit = '<limit lower="-1.2" upper="1.2" effort="1e6" velocity="1e3"/>'
                ends = (f"j{at}", f"l{at - 1}", f"l{at}")
                parts.append(joint(*ends, "revolute", (length, 0, 0), self.direction(), limit))
                joints[f"j{at}"] = self.rng.choice(
                    [{}, {"target": 0}, {"friction": 0.1 * mass * G * length}]
                )
        file = urdf(self.folder / "chain.urdf", *parts)
        body = {"type": "robot", "file": str(file), "base": str(self.rng.choice(["fixed", "free"]))}
        body |= {"rotate": [-90, 0, 0], "translate": center - [0.45 * self.size, 0, 0]}
        return body | {"joints": joints}


def plain(value):
    """Returns it without NumPy's types, as a YAML file would have it."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [*map(plain, value)]
    return value.item() if isinstance(value, np.generic) else value


def errors_of(drawing, run):
    """Returns how far a run breaks each law, as a fraction of that law's natural scale."""
    model = Model(run.scene)
    mass = model.system.masses(model.parameters.numbers)[:, None]
    x, v = (
        np.concatenate([read(name) for name in run.summary["bodies"]], axis=1).astype(float)
        for read in (run.positions, run.velocities)
    )
    assert np.isfinite([x, v]).all()
    errors = {"depth": -np.min((x - drawing.floor) @ drawing.normal) / drawing.size}
    if not drawing.is_driven:
        energy = np.sum(mass * (v**2 / 2 + G * x * drawing.up), axis=(1, 2))
        gain = energy.max() - energy[0] - drawing.spin_energy
        errors["energy"] = gain / (mass.sum() * drawing.speed**2)
    loads = sum(run.force(name) for name in run.summary["gauges"]) + mass.sum() * G * drawing.up
    if drawing.is_static:
        errors["momentum"] = np.abs(loads[-1]).max() / (mass.sum() * G)
    else:
        change = np.sum(mass * (v[-1] - v[0]), axis=0) + np.diff(run.times) @ loads[1:]
        errors["momentum"] = np.abs(change).max() / (mass.sum() * drawing.speed)
    return errors


def outcome(seed, folder):
    """Runs a seed's scene into `folder`. Returns its errors, or the named error that ended it."""
    drawing = Drawing(seed, folder)
    try:
        run = ts.simulate(drawing.scene, folder / "run")
    except (ts.InputError, ts.DivergenceError) as error:
        return error
    return errors_of(drawing, run)
