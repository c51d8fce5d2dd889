"""A differentiable simulator for soft bodies, cloth and rope. See docs/python.md."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from taichi_sim.backend import forking  # noqa: F401 (it must see every fork)
from taichi_sim.errors import DivergenceError, Error, InputError, SceneWarning

# Taichi reads these when it is imported or started: it would phone home, and print to stdout.
os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "False")

if TYPE_CHECKING:
    from taichi_sim.api.loading import load_job, load_scene
    from taichi_sim.api.robots import RobotModel, load_robot
    from taichi_sim.api.rollout import Rollout
    from taichi_sim.api.running import init, simulate
    from taichi_sim.api.simulator import Simulator
    from taichi_sim.api.solving import Problem, Result, solve
    from taichi_sim.materials.models import register_material
    from taichi_sim.runs.run import Run, load_run

__all__ = [
    "DivergenceError",
    "Error",
    "InputError",
    "Problem",
    "Result",
    "RobotModel",
    "Rollout",
    "Run",
    "SceneWarning",
    "Simulator",
    "init",
    "load_job",
    "load_robot",
    "load_run",
    "load_scene",
    "register_material",
    "simulate",
    "solve",
]

# Imported on first use, so that reading files and results never loads Taichi.
_MODULES = {
    "api.loading": ("load_job", "load_scene"),
    "api.robots": ("RobotModel", "load_robot"),
    "api.rollout": ("Rollout",),
    "api.running": ("init", "simulate"),
    "api.simulator": ("Simulator",),
    "api.solving": ("Problem", "Result", "solve"),
    "materials.models": ("register_material",),
    "runs.run": ("Run", "load_run"),
}


def __getattr__(name: str) -> Any:
    if name in ("gym", "torch"):
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
