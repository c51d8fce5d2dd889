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

from taichi_sim.engine.frontend import assemble, entries, named
from taichi_sim.engine.records import Row
from taichi_sim.formulas.symbolic import (
    ARITHMETIC,
    FUNCTIONS,
    UNCHANGED,
    Node,
    each,
    evaluate,
    pull_back,
)

_OPERATIONS = ARITHMETIC | {name: getattr(ti, name) for name in (*FUNCTIONS, "select", "atan2")}
EMITTERS = UNCHANGED | {
    name: lambda *operands, operation=operation: named(operation(*operands))
    for name, operation in _OPERATIONS.items()
}


class law:
    """Positional arguments are differentiated by; keyword arguments are constants."""

    def __init__(self, formula: Callable) -> None:
        self.formula = formula
        update_wrapper(self, formula)

    def __call__(self, *arguments: Any, **constants: Any) -> Any:
        return _emit(self._trace(arguments, constants)[1])

    def pullback(self, arguments: tuple, *cotangents: Any, **constants: Any) -> Any:
        """From a cotangent for each result, one for each positional argument."""
        inputs, outputs = self._trace(arguments, constants)
        seeds = [
            pair
            for output, cotangent in zip(outputs, cotangents, strict=True)
            for pair in zip(output.flat, np.ravel(_lift(cotangent)), strict=True)
        ]
        return _emit(pull_back(seeds, inputs))

    def _trace(self, arguments: tuple, constants: dict) -> tuple[list, list[np.ndarray]]:
        inputs = [_lift(argument) for argument in arguments]
        results = self.formula(*inputs, **{name: _lift(value) for name, value in constants.items()})
        outputs = results if isinstance(results, tuple) else (results,)
        return inputs, [np.asarray(output, dtype=object) for output in outputs]


def _lift(value: Any) -> Any:
    if isinstance(value, Row):
        return SimpleNamespace(
            **{name: _lift(getattr(value, name)) for name in value.record.shapes}
        )
    if isinstance(value, dict):
        return SimpleNamespace(**{name: _lift(item) for name, item in value.items()})
    return each(lambda scalar: Node("input", scalar), entries(value))[()]


def _emit(outputs: list[np.ndarray]) -> Any:
    results = tuple(assemble(scalars) for scalars in evaluate(outputs, EMITTERS))
    return results if len(results) > 1 else results[0]
