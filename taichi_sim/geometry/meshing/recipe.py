"""What a mesher is asked for, and the element size that `auto` stands for."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.geometry.solids import Solid
from taichi_sim.machine import lacking_memory

STOUT = 150
"""`auto` is a body's thickness where its volume is this many times the cube of that."""
BYTES_PER_ELEMENT = {2: 8_000, 3: 60_000}
"""The memory that a solve takes, most of it for the factorisation."""
ELEMENTS_PER_CUBE = {2: 2.3, 3: 5}
"""About how many elements fill a cube whose side is the element size."""


@dataclass(frozen=True)
class Recipe:
    solid: Solid
    size: float | None
    """The elements' edge length [m], or None for `auto`."""
    regions: tuple[tuple[Solid, float | None], ...] = ()
    """Shapes whose borders the elements must follow, each with any element size of its own."""
    borders: tuple[Solid, ...] = ()
    """Shapes whose borders the elements follow where that is cheap."""
    spots: tuple[tuple[float, ...], ...] = ()
    """Points [m] around which the elements are smaller."""

    @property
    def frame(self) -> tuple[np.ndarray, float]:
        """The origin [m] and the unit [m] of a mesher's coordinates. Its tolerances are fixed."""
        return self.solid.middle, float(np.ptp(self.solid.bounds, axis=0).max()) / 100

    def size_for(self, volume: float, area: float) -> float:
        """Returns the element size [m] for a solid of that volume [m³] and surface [m²]."""
        if not volume > 1e-9 * area * self.frame[1]:
            raise InputError("is empty: nothing of it is left to fill")
        dimensions, thickness = len(self.solid.middle), 2 * volume / area
        # A stout body needs several elements through it, and a thin wall less than one.
        chosen = thickness * (volume / thickness**dimensions / STOUT) ** 0.2
        size = self.size or float(f"{chosen * (1 if dimensions == 3 else 0.5):.3g}")
        require_room(volume, size, dimensions)
        return size


def require_room(volume: float, size: float, dimensions: int) -> None:
    count = ELEMENTS_PER_CUBE[dimensions] * volume / size**dimensions
    if lack := lacking_memory(count * BYTES_PER_ELEMENT[dimensions]):
        cause = f"its {count:.2g} elements of {size:.3g} m {lack}"
        raise InputError(cause, fix="Raise `element_size`, which is in metres.")
