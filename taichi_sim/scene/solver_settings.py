"""The settings of implicit and static steps."""

from typing import Annotated

from pydantic import Field

from taichi_sim.scene.settings import AutoOrPositive
from taichi_sim.scene.spec import Count, Number, Spec


class SolverSettings(Spec):
    """The steps and Newton's method, for any `integrator` but `explicit`."""

    accuracy: AutoOrPositive | None = None
    """The error [m] that steps are chosen for. `auto` is 1% of how far the bodies move, and is the
    default with `dt: auto`. With a given `dt`, it divides those steps further."""
    refinement: Number = Field(1.0, gt=0)
    """Divides `accuracy`, also where that is `auto`. At 4, steps are about half as long."""
    for_gradients: Annotated[bool, Field(strict=True)] | None = None
    """Whether `accuracy: auto` is 100 times finer while nothing touches; by default where there
    are parameters. A vibration too small to see may still carry much of a gradient."""
    times: tuple[Number, ...] | None = None
    """The times [s] at which steps end, as a job has fixed them. A step is divided further only if
    its error is several times what `accuracy` allows."""
    tolerance: Number | None = Field(None, gt=0)
    """Newton stops at a correction under this [m]; by default `dt` times 1 µm/s, at most 1e-8 m.
    In contact, the first half of the `iterations` also aim at 1/2,500 of `contact.smoothing`."""
    iterations: Count | None = Field(None, ge=1)
    """After this many iterations a step is split in two; by default 100, and for `static` 1,000."""
