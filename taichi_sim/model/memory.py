"""How much memory a run takes, and how much a gradient may."""

from taichi_sim.machine import memory_bytes
from taichi_sim.model.model import Model

LARGEST_BUDGET = 5 * 2**29
"""Bytes. Above this, keeping every step gains little over computing each twice."""
SHARES = 4
"""A run that does not fit gives its checkpoints one such share of the budget, and its steps one."""


def default_budget() -> int:
    """Bytes for the states that a gradient keeps."""
    return min(LARGEST_BUDGET, memory_bytes() // 4)


def estimate_memory(model: Model) -> dict[str, int]:
    """Roughly, in bytes, in f32, and apart from what Python and Taichi take by themselves."""
    d, budget = model.dimensions, default_budget()
    particles = model.system.particle_count
    state = 4 * model.points * (3 * d + 2 * d * d if particles else 9)
    whole = int(1.3 * state * model.schedule.steps)
    trajectory = 4 * (2 * d * model.points + d * d * particles) * len(model.schedule.frame_times)
    gradient = whole if whole <= budget else 2 * budget // SHARES
    return {"run": 10 * state, "gradient": 10 * state + gradient, "trajectory_file": trajectory}
