"""A steel quarter circle swings under its weight, and so bends and twists. Needs `pip install
pyelastica`. Each simulator is timed on the fewest segments that follow a fine run within 1%."""

import time
from collections.abc import Callable

import elastica
import numpy as np

import taichi_sim as ts

RADIUS, WIRE, DENSITY, YOUNG, SHEAR = 0.3, 0.001, 7850.0, 2.05e11, 2.05e11 / 2.6
LENGTH, AREA, MOMENT = np.pi / 2 * RADIUS, np.pi * WIRE**2, np.pi * WIRE**4 / 4
FRAMES, FPS, TOLERANCE = 20, 100, 0.01


def arc(lengths: np.ndarray) -> np.ndarray:
    angles = lengths / RADIUS
    return RADIUS * np.column_stack([np.sin(angles), 0 * angles, 1 - np.cos(angles)])


def nodes(segments: int, behind: float) -> np.ndarray:
    """The clamp holds the first segment. Ours acts at its end, and PyElastica's at its middle."""
    return arc((np.arange(segments + 1) - behind) * LENGTH / (segments - behind))


def ours(segments: int, **keys: object) -> np.ndarray:
    points = nodes(segments, 1)
    material = {"linear_density": DENSITY * AREA, "stretch_stiffness": YOUNG * AREA, "damping": 0}
    material |= {"bending_stiffness": YOUNG * MOMENT, "radius": WIRE}
    clamp = {"type": "sphere", "center": points[:2].mean(axis=0), "radius": LENGTH / segments}
    rod = {"type": "rope", "shape": {"type": "polyline", "points": points}, "material": material}
    rod |= {"rest_shape": "initial", "self_collision": False, "pins": {"clamp": {"region": clamp}}}
    scene = {"duration": FRAMES / FPS, "fps": FPS, "bodies": {"rod": rod}}
    return ts.simulate(scene | keys).positions("rod")[1:, -1, 1]


def peer(segments: int) -> np.ndarray:
    class World(elastica.BaseSystemCollection, elastica.Constraints, elastica.Forcing):
        pass

    points, up = nodes(segments, 0.5), np.array([0.0, 1.0, 0.0])
    chords = np.diff(points, axis=0)
    sizes = np.linalg.norm(chords, axis=1, keepdims=True)
    tangents = chords / sizes
    frames = np.stack([0 * tangents + up, np.cross(tangents, up), tangents]).transpose(0, 2, 1)
    rod = elastica.CosseratRod.straight_rod(
        *(segments, points[0], tangents[0], up, sizes.sum(), WIRE, DENSITY),
        youngs_modulus=YOUNG,
        shear_modulus=SHEAR,
        position=points.T.copy(),
        directors=frames.copy(),
    )
    rod.rest_kappa[:] = rod.kappa
    world, stepper = World(), elastica.PositionVerlet()
    world.append(rod)
    world.constrain(rod).using(
        elastica.FixedConstraint, constrained_position_idx=(0, 1), constrained_director_idx=(0,)
    )
    world.add_forcing_to(rod).using(elastica.GravityForces, acc_gravity=-9.81 * up)
    world.finalize()
    # Its step is bound by the shear mode of a section. This is 90% of that limit.
    limit = WIRE / np.sqrt(27 / 28 * SHEAR / DENSITY)
    steps, now, heights = int(1 / FPS / (0.9 * limit)) + 1, np.float64(0), []
    for _ in range(FRAMES):
        for _ in range(steps):
            now = stepper.step(world, now, np.float64(1 / FPS / steps))
        heights.append(rod.position_collection[1, -1])
    return np.array(heights)


def seconds(simulate: Callable[[int], np.ndarray], reference: np.ndarray) -> float:
    """Returns the time of the first run that is accurate enough. Compiling is done before."""
    for segments in (8, 16, 32):
        began = time.perf_counter()
        heights = simulate(segments)
        spent = time.perf_counter() - began
        error = np.abs(heights - reference).max() / np.abs(reference).max()
        print(f"{simulate.__name__}: {segments} segments, {error:.2%}, {spent:.2f} s", flush=True)
        if error < TOLERANCE:
            return spent
    raise SystemExit(f"{simulate.__name__} was never within {TOLERANCE:.0%}")


if __name__ == "__main__":
    fine = ours(64, dt=1e-4, integrator="implicit")
    ours(6)
    FRAMES, whole = 1, FRAMES
    peer(6)
    FRAMES = whole
    print(f"{seconds(peer, fine) / seconds(ours, fine):.0f} times as fast as PyElastica")
