"""Gradients beside CMA-ES, as loss against rollouts. Draws docs/pictures/search.png."""

import csv
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import taichi_sim as ts

ROOT = Path(__file__).parents[1]
POPULATION, GENERATIONS, SPREAD = 10, 30, 0.2
SEEDS = (0, 1, 2)
SHEET = "scene.bodies.sheet"
CHANGES = {
    # CMA-ES takes 900 rollouts, so this is a far cheaper sheet than the job's own.
    "fold": {
        f"{SHEET}.elements": "springs",
        f"{SHEET}.shape.resolution": [8, 8],
        f"{SHEET}.material.bending_length": 0.01,
        f"{SHEET}.material.damping": 2e-3,
        "optimizer": {"method": "adam", "iterations": 25, "learning_rate": 0.06},
        "refine": False,
    },
    "walker": {},
}


def search(name: str, overrides: dict) -> tuple[np.ndarray, np.ndarray]:
    """The rollouts so far, and the best loss so far."""
    with tempfile.TemporaryDirectory() as folder:
        ts.solve(ts.load_job(ROOT / "optimize" / f"{name}.yaml", CHANGES[name] | overrides), folder)
        rows = list(csv.DictReader((Path(folder) / "history.csv").read_text().splitlines()))
    rollouts, losses = np.array([[row["evaluations"], row["loss"]] for row in rows], float).T
    return rollouts, np.minimum.accumulate(losses)


ts.init("cpu", "f32")
cma = {"method": "cma", "iterations": GENERATIONS, "samples": POPULATION, "learning_rate": SPREAD}
figure = Figure(figsize=(9, 3.4), dpi=100, layout="constrained")
for axes, name in zip(figure.subplots(1, 2), CHANGES, strict=True):
    rollouts, losses = search(name, {})
    axes.plot(rollouts, losses, color="C0", label="Adam, with gradients")
    budget, goal = rollouts[-1], losses[-1]
    print(f"{name}, Adam: {goal:.3g} after {budget:.0f} rollouts")
    for seed in SEEDS:
        rollouts, losses = search(name, {"optimizer": cma, "scene.seed": seed})
        axes.plot(rollouts, losses, color="C1", label=None if seed else "CMA-ES, three seeds")
        level = f"after {rollouts[losses <= goal][0]:.0f}" if losses[-1] <= goal else "never"
        print(
            f"{name}, CMA-ES: {losses[rollouts <= budget][-1]:.3g} by then, {losses[-1]:.3g} after "
            f"{rollouts[-1]:.0f} rollouts; level with Adam {level}"
        )
    axes.set(
        title=name, xlabel="rollouts", ylabel="best loss", yscale="log" if goal > 0 else "linear"
    )
    axes.legend()
figure.savefig(ROOT / "docs" / "pictures" / "search.png")
