"""`@law`: write a local formula once, and inline it or its adjoint into any kernel.

Taichi differentiates only whole kernels, and not safely on ndarrays. So the derivative of each law
is taken while the kernel is traced, and Taichi only ever sees plain arithmetic.
"""

from collections.abc import Callable
from functools import update_wrapper
from types import SimpleNamespace
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import assemble, entries, named, shared
from taichi_sim.backend.frontend import config, default_real
from taichi_sim.backend.records import Row
from taichi_sim.formulas.symbolic import (
    ARITHMETIC,
    FUNCTIONS,
    UNCHANGED,
    Node,
    each,
    evaluate,
    stop_gradient,
    vjp,
)

SERIES_HOLDS = 0.04


def _log(x: Any) -> Any:
    """Returns log(x). Near 1, a GPU's f32 log is off by up to 4e-7, which a bulk modulus scales."""
    if config().arch == ti.cpu or default_real() == ti.f64:
        return ti.log(x)
    x = named(x)
    series, squared = log_series(x)
    return ti.select(squared < SERIES_HOLDS, series, ti.log(x))


def log_series(x: Any) -> tuple[Any, Any]:
    """Returns a series for log(x), and z². It has full precision if z² is under `SERIES_HOLDS`."""
    z = named((x - 1.0) / (x + 1.0))
    squared, series = named(z * z), 0.0
    for power in range(21 if default_real() == ti.f64 else 9, 0, -2):
        series = series * squared + 2 / power
    return z * series, squared


OPERATIONS = (
    UNCHANGED
    | ARITHMETIC
    | {name: getattr(ti, name) for name in (*FUNCTIONS, "select", "atan2")}
    | {"log": _log}
)


def emit(
    outputs: list[np.ndarray], known: dict | None = None, operations: dict = OPERATIONS
) -> list[np.ndarray]:
    """Emits formulas as Taichi expressions. Compile time is quadratic in the variables it makes."""
    return evaluate(outputs, operations, known, shared)


class law:
    """A formula with a VJP for its positional arguments. Keyword arguments are constants.

    Called on symbolic formulas in place of kernel values, as in a `Packet`, it returns formulas.
    """

    def __init__(self, formula: Callable) -> None:
        self.formula = formula
        update_wrapper(self, formula)

    def __call__(self, *arguments: Any, **constants: Any) -> Any:
        return _emit(self._trace(arguments, constants)[1], arguments)

    def vjp(self, arguments: tuple, *grads: Any, **constants: Any) -> Any:
        """Returns the gradient of each positional argument, given that of each result."""
        inputs, outputs = self._trace(arguments, constants)
        seeds = [
            pair
            for output, grad in zip(outputs, grads, strict=True)
            for pair in zip(output.flat, np.ravel(_lift(grad)), strict=True)
        ]
        return _emit(vjp(seeds, inputs), arguments)

    def _trace(self, arguments: tuple, constants: dict) -> tuple[list, list[np.ndarray]]:
        inputs = [_lift(argument) for argument in arguments]
        results = self.formula(*inputs, **{name: _lift(value) for name, value in constants.items()})
        outputs = results if isinstance(results, tuple) else (results,)
        return inputs, [np.asarray(output, dtype=object) for output in outputs]


def as_formula(value: Any) -> Any:
    """Wraps a kernel's scalar, vector or matrix as symbolic inputs."""
    return each(lambda scalar: Node("input", scalar), entries(value))[()]


def _lift(value: Any) -> Any:
    if isinstance(value, Row):
        value = {name: getattr(value, name) for name in value.record.shapes if name != "padding"}
    if isinstance(value, dict | SimpleNamespace):
        fields = value if isinstance(value, dict) else vars(value)
        return SimpleNamespace(**{name: _lift(item) for name, item in fields.items()})
    return each(stop_gradient, value)[()] if _is_formula(value) else as_formula(value)


def _is_formula(value: Any) -> bool:
    parts = value.flat if isinstance(value, np.ndarray) else [value]
    return any(isinstance(part, Node) for part in parts)


def _emit(outputs: list[np.ndarray], arguments: tuple) -> Any:
    if any(map(_is_formula, arguments)):
        results = tuple(output[()] for output in outputs)
    else:
        results = tuple(assemble(scalars) for scalars in emit(outputs))
    return results if len(results) > 1 else results[0]
