"""Gradients of the NumPy code around the solvers."""

from collections.abc import Callable
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import isbox


def value_and_grad(function: Callable[[Any], Any], arrays: dict[Any, Any]) -> tuple[float, dict]:
    """Returns the value and the gradient of a function of named arrays. They may not be finite."""

    def touching_all(traced: Any) -> Any:
        own = dict(traced.items())
        # The zero keeps autograd from warning where nothing depends on the arrays.
        return function(own) + sum(0 * anp.sum(anp.ravel(each)[:1]) for each in own.values())

    if not arrays:
        return float(function({})), {}
    with np.errstate(divide="ignore", invalid="ignore"):
        value, gradient = autograd.value_and_grad(touching_all)(arrays)
    return float(value), {name: np.asarray(each) for name, each in gradient.items()}


def recomputed(function: Callable[[dict], Any], arrays: dict[Any, Any]) -> Any:
    """Returns `function(arrays)`. The backward pass calls it again, so its steps take no memory."""
    traced = [name for name, each in arrays.items() if isbox(each)]

    def of_traced(*own: Any) -> Any:
        return function(arrays | dict(zip(traced, own, strict=True)))

    return _called(of_traced, *(arrays[name] for name in traced))


@primitive
def _called(function: Callable, *arrays: Any) -> Any:
    return function(*arrays)


def _called_vjp(chosen: tuple[int, ...], _: Any, given: tuple, __: dict) -> Callable:
    function, *arrays = given

    def vjp(seed: Any) -> list[np.ndarray]:
        own = dict(enumerate(arrays, 1))
        grads = value_and_grad(lambda traced: anp.sum(seed * function(*traced.values())), own)[1]
        return [grads[at] for at in chosen]

    return vjp


defvjp_argnums(_called, _called_vjp)
