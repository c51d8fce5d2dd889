"""The settings of implicit and static steps."""

from pydantic import Field

from taichi_sim.scene.spec import Count, Number, Spec


class SolverSettings(Spec):
    """Newton's method, for any `integrator` but `explicit`."""

    tolerance: Number | None = Field(None, gt=0)
    """Newton stops at a correction under this [m]; by default `dt` times 1 µm/s, at most 1e-8 m."""
    iterations: Count | None = Field(None, ge=1)
    """After this many iterations a step is split in two; by default 100, and for `static` 1,000."""
