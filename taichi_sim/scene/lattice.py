"""The free-form lattice that reshapes a body at rest."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from taichi_sim.scene.spec import Count, Spec, context, physical, refusal, require_nested


class Lattice(Spec):
    """A free-form deformation of the rest shape, by control points over the body's bounding box."""

    points: tuple[Annotated[Count, Field(ge=1, le=12)], ...]
    """The number of control points along each axis. With 1, nothing varies along that axis."""
    displacements: tuple[Any, ...] = physical(())
    """A vector [m] for each control point, in lists nested by x, y and z; zero by default."""

    @model_validator(mode="before")
    @classmethod
    def _fill_zeros(cls, data: Any) -> Any:
        counts = data.get("points") if isinstance(data, dict) else None
        if not isinstance(counts, list) or data.get("displacements") is not None:
            return data
        if len(counts) > 3 or not all(type(count) is int and 1 <= count <= 12 for count in counts):
            return data
        return data | {"displacements": np.zeros((*counts, len(counts))).tolist()}

    @model_validator(mode="after")
    def _fits(self, info: ValidationInfo) -> "Lattice":
        shape = (*self.points, context(info).dimensions)
        if len(self.points) != shape[-1]:
            raise refusal(f"needs {shape[-1]} counts, but has {len(self.points)}", "points")
        require_nested(self.displacements, shape, "displacements")
        return self
