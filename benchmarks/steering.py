"""The closed-loop walker against the open-loop gait, where neither was trained."""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

import taichi_sim as ts

ROOT = Path(__file__).parents[1]
FRICTION, STIFFNESS = "colliders.floor.friction", "bodies.walker.material.youngs_modulus"
UNSEEN = np.array(list(product((0.35, 1.3), (3.8e4, 1e5))))
"""Outside the ranges of optimize/steering.yaml."""
SECONDS, BODY_LENGTH = 2, 0.24


def lengths_walked(scene: object, goal: list[float] | None = None) -> np.ndarray:
    """To the right, in each of the unseen conditions."""
    changes = {"duration": SECONDS, "dt": "auto"} | ({"goal": goal} if goal else {})
    simulator = ts.Simulator(ts.load_scene(scene, changes), len(UNSEEN))
    path = simulator.rollout({FRICTION: UNSEEN[:, 0], STIFFNESS: UNSEEN[:, 1]}).marker("walker")
    return (path[:, -1, 0] - path[:, 0, 0]) / BODY_LENGTH


def compare(closed_loop: object, open_loop: object) -> dict[str, np.ndarray]:
    """Body lengths towards the goal."""
    return {
        "closed loop, right": lengths_walked(closed_loop, [1, 0]),
        "closed loop, left": -lengths_walked(closed_loop, [-1, 0]),
        "open loop, right": lengths_walked(open_loop),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("best", nargs="*", help="both jobs' best.yaml; by default it solves them")
    jobs = (ROOT / "optimize" / f"{name}.yaml" for name in ("steering", "walker"))
    scenes = parser.parse_args().best or [ts.solve(job).scene for job in jobs]
    print("friction and stiffness:", UNSEEN.tolist())
    for name, lengths in compare(*scenes).items():
        print(f"{name}: {lengths.round(2)} body lengths")
