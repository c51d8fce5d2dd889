"""Many worlds of a 50-segment rope: what a second thread gains, and how memory grows."""

import tracemalloc
from collections.abc import Callable

import numpy as np
from arithmetic import seconds, thread_gains

import taichi_sim as ts

HAND, STIFFNESS = "bodies.rope.pins.hand.motion", "bodies.rope.material.stretch_stiffness"
ROPE = {
    "type": "rope",
    "shape": {"type": "line", "from": [0, 0, 0], "to": [1, 0, 0], "segments": 50},
    "material": {"linear_density": 0.03, "stretch_stiffness": 200, "bending_stiffness": 1e-4},
    "pins": {"hand": {"region": {"type": "sphere", "center": [0, 0, 0], "radius": 0.001}}},
}
SCENE = {"duration": 0.5, "bodies": {"rope": ROPE}}


def stepping() -> Callable[[], object]:
    sim = ts.Simulator(SCENE, 64, [HAND])
    start = sim.reset({STIFFNESS: [200 - world for world in range(64)]})

    def work() -> None:
        state = start
        for frame in range(sim.frames):
            state = sim.step(state, {HAND: [0, 0.002 * frame, 0]})

    return work


def ropes(worlds: int) -> dict:
    return {
        "scene": SCENE,
        "parameters": {"drag": {"path": "air.drag", "bounds": [0, 1]}},
        "objective": [{"type": "travel", "of": "rope", "direction": [0, 1, 0]}],
        "randomize": {"stiffness": {"path": STIFFNESS, "bounds": [100, 200]}},
        "worlds": worlds,
    }


def gradient(worlds: int = 64) -> Callable[[], object]:
    problem = ts.Problem(ropes(worlds))
    return lambda: problem.value_and_grad({})


if __name__ == "__main__":
    for make in (stepping, gradient):
        own, pure = np.median([thread_gains(make, rounds=1) for _ in range(3)], axis=0)
        print(
            f"{make.__name__}, 64 worlds: {seconds(make()):.2f} s; a second thread gains "
            f"{own:.2f}, and {pure:.2f} in pure arithmetic: {own / pure:.0%}"
        )
    for worlds in (4, 16, 64):
        tracemalloc.start()
        gradient(worlds)()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"a gradient of {worlds} worlds: {peak / worlds / 1e6:.1f} MB for each")
