"""Makes the mesh and the table that the examples use: `python assets/make_assets.py`."""

import csv
from pathlib import Path

import numpy as np
import trimesh

import taichi_sim as ts

HERE = Path(__file__).parent
TRUTH = {"bodies.beam.material.youngs_modulus": 2.5e5, "bodies.beam.material.viscosity": 150}
NOISE = 1e-4
"""[m], about that of a motion-capture system."""


def starfish() -> trimesh.Trimesh:
    """A sphere drawn out into five arms that droop, in millimetres with y up."""
    mesh = trimesh.creation.icosphere(subdivisions=4)
    x, y, z = mesh.vertices.T
    angle, level = np.arctan2(z, x), np.hypot(x, z)
    reach = 50 + 60 * level**2 * ((1 + np.cos(5 * angle)) / 2) ** 1.5
    mesh.vertices = np.column_stack([reach * x, 24 * y - (reach * level) ** 2 / 400, reach * z])
    return mesh


def write_simulated_take(file: Path) -> None:
    """What a camera would have seen of the cantilever, if it were made of TRUTH."""
    ts.init("cpu", "f64")
    run = ts.simulate(ts.load_scene(HERE.parent / "scenes/cantilever.yaml", TRUTH))
    tip = run.marker("tip") + np.random.default_rng(0).normal(0, NOISE, (len(run.times), 3))
    with file.open("w", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(["time", "marker", "x", "y", "z"])
        for time, point in zip(run.times, tip, strict=True):
            table.writerow([f"{time:.2f}", "tip", *(f"{value:.5f}" for value in point)])


if __name__ == "__main__":
    starfish().export(HERE / "starfish_mm.ply")
    write_simulated_take(HERE / "cantilever_simulated.csv")
