"""The logarithm and the exponential of a SIMD vector.

The C library's are scalar, and a call spills every vector register. They are left only the lanes
that a series does not cover.
"""

import math
from collections.abc import Callable
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import assign, branch, named
from taichi_sim.backend.frontend import default_real, runs_natively
from taichi_sim.backend.intrinsics import call
from taichi_sim.backend.law import OPERATIONS, SERIES_HOLDS, log_series
from taichi_sim.backend.simd import folded, is_vector, select_less, spread

LARGEST_POWER = 80.0
"""The largest argument whose exponential, and its inverse, are normal numbers in f32."""


def log(x: Any) -> Any:
    if not is_vector(x):
        return OPERATIONS["log"](x)
    x = near_one = named(x)
    whole = 0.0
    if runs_natively():
        call("exponent", [named(x * math.sqrt(2))], [exponent := spread(0.0)])
        near_one, whole = named(x * _power_of_two(0.0 - exponent)[1]), exponent * math.log(2)
    series, squared = log_series(near_one)
    # This also sends a lane that is not positive to the library.
    return _or_exact(series + whole, select_less(0.0, x, squared, 1.0), SERIES_HOLDS, ti.log, x)


def exp(x: Any) -> Any:
    if not (is_vector(x) and runs_natively()):
        return ti.exp(x)
    x = named(x)
    exponent, power = _power_of_two(x * (1 / math.log(2)))
    rest, series = named(x - exponent * math.log(2)), 0.0
    for order in range(13 if default_real() == ti.f64 else 7, -1, -1):
        series = series * rest + 1 / math.factorial(order)
    return _or_exact(series * power, x * x, LARGEST_POWER**2, ti.exp, x)


def _power_of_two(exponent: Any) -> tuple[Any, Any]:
    """Returns the nearest whole numbers, and 2 to those powers."""
    call("power", [named(exponent)], found := [spread(0.0), spread(0.0)])
    return found[0], found[1]


def _or_exact(series: Any, size: Any, limit: float, exact: Callable, x: Any) -> Any:
    """Returns the `series` in the lanes where `size` is under `limit`, and else `exact(x)`."""
    found, is_beyond = named(series), named(select_less(named(size), limit, 0.0, 1.0))
    branch(
        ti.select(folded(lambda a, b: a + b, is_beyond) > 0, 1, 0),
        lambda: assign(found, select_less(is_beyond, 0.5, found, named(exact(x)))),
    )
    return found
