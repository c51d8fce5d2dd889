"""Finding which parameters can affect an objective at all, without a simulation."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.gradients import value_and_grad
from taichi_sim.model.model import Model
from taichi_sim.model.objectives.terms import Term
from taichi_sim.model.parameters import Values
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.policies import GOAL


def influential(model: Model, terms: list[Term], last_frame: int) -> set[str]:
    """Returns the parameters that change a term directly, or the inputs up to `last_frame`."""
    random = np.random.default_rng(0)
    parameters = model.parameters
    steps = model.schedule.frame_steps[last_frame]
    # The values are perturbed, since one parameter that starts at zero may hide another.
    values = {}
    for name, each in parameters.bindings.items():
        start = each.quantity.value
        nudge = 1e-6 * random.uniform(0.5, 1, start.shape) * (np.abs(start).max() or 1)
        values[name] = np.asarray(
            np.where(start + nudge < each.quantity.high, start + nudge, start - nudge)
        )
    plain = parameters.numbers_of(values, 0.0)
    muted = _muted(model, plain)

    def mixture(traced: Values) -> Any:
        numbers = parameters.numbers_of(traced, 0.0)
        total = sum(term.value(None, numbers) for term in terms if term.series is None)
        total = total + anp.sum(numbers.get((GOAL,), 0.0))  # Any term may aim at the goal.
        sensed = [("sensors", term.sensor) for term in terms]
        sensed += [("sensors", name) for name in model.policies.sensors]
        for key in (key for key in parameters.keys if key[:2] in sensed):
            total = total + anp.sum(numbers[key] * random.normal(size=plain[key].shape))
        if last_frame < 0:
            return total
        numbers |= {
            key: plain[key] for key in plain if any(key[: len(each)] == each for each in muted)
        }
        inputs, system = model.inputs(numbers), model.system
        arrays = [inputs.positions, inputs.velocities, inputs.mass, inputs.arms]
        arrays += [
            inputs[each].get(name, 0) for each in system.subsystems for name in each.spec.quantities
        ]
        if steps:
            times = system.control_times(model.schedule.step_times[: steps + 1])
            arrays += [inputs.obstacles, inputs.surfaces, system.controls(numbers, times)]
            arrays += [each for part in inputs.parts.values() for each in part.values()]
            arrays += [numbers[key] for key in model.policies.keys]
        return total + sum(anp.sum(each * random.normal(size=anp.shape(each))) for each in arrays)

    return {name for name, slope in value_and_grad(mixture, values)[1].items() if np.any(slope)}


def _muted(model: Model, numbers: Numbers) -> list[Key]:
    """Returns the keys that reach the solver, but only to be multiplied by zero."""
    system = model.system
    muted: list[Key] = []
    if not any(numbers.get(("air", name), 0) for name in ("drag", "density")):
        muted.append(("air", "wind"))
    for body in model.bodies:
        muted += [
            (*body.key, "material", name)
            for name in ("friction", "thickness", "radius")
            if not system.has_contact
        ]
        if model.scene.integrator == "static":
            muted += [(*body.key, "material", name) for name in ("damping", "viscosity")]
            muted.append((*body.key, "velocity"))
        for key in (key for key in body.selections if key[-2] == "muscles"):
            if not (
                np.any(numbers[(*key, "strength")])
                and system.signals.largest((*key, "signal"), numbers)
            ):
                muted.append(key)
    return muted
