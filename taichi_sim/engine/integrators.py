"""The stepper that a scene's `integrator` asks for."""

from taichi_sim.engine.explicit import ExplicitStepper
from taichi_sim.engine.stepper import Stepper
from taichi_sim.model.model import Model


def make_stepper(model: Model) -> Stepper:
    if not model.scene.is_implicit:
        return ExplicitStepper(model)
    from taichi_sim.engine.implicit.stepper import ImplicitStepper  # slow to load

    return ImplicitStepper(model)
