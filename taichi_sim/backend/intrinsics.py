"""Calls to what Taichi cannot express. They work only where we generate the machine code."""

from itertools import product
from typing import Any

import taichi as ti
from taichi._lib import core
from taichi.lang import impl
from taichi.lang.expr import Expr, make_expr_group

from taichi_sim.backend.frontend import default_real

ADDRESSES = {
    f"{name}_{scalar}": 0x7A115 + at
    for at, (name, scalar) in enumerate(
        product(
            ("transpose", "load", "store", "prefetch", "exponent", "power", "invoke"),
            ("float", "double"),
        )
    )
}
"""Made-up addresses of the functions that `code_generation.py` writes and inlines."""


def call(name: str, values: list[Any], places: list[Any]) -> None:
    """Emits a call. Taichi cannot compile its outputs, but it can pass references to `places`."""
    address = ADDRESSES[f"{name}_{'double' if default_real() == ti.f64 else 'float'}"]
    line = core.DebugInfo("")
    given = [*values, *(Expr(core.make_reference(each.ptr, line)) for each in places)]
    builder = impl.get_runtime().compiling_callable.ast_builder()
    groups = make_expr_group(given), make_expr_group([])
    builder.insert_external_func_call(address, "", "", "", *groups, line)
