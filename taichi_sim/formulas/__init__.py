"""What a material's function is written with, besides NumPy's arithmetic. See docs/materials.md."""

from taichi_sim.formulas.principal import Principal
from taichi_sim.formulas.symbolic import det, exp, log, maximum, minimum, select, sqrt

__all__ = ["Principal", "det", "exp", "log", "maximum", "minimum", "select", "sqrt"]
