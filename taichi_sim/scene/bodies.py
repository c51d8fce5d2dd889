"""The base class of every kind of body's spec."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from taichi_sim.scene.keys import Key
from taichi_sim.scene.spec import Spec

_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("lattice", "laid_out_as")),
    **{name: {} for name in ("pins", "chambers", "tendons")},
}
"""The keys that only some kinds have, and their values on the others."""


class Coordinate(NamedTuple):
    """One of a robot's joint coordinates."""

    is_angle: bool
    limits: tuple[float, float]
    """[rad] or [m]"""
    efforts: tuple[float, float]
    """The limits of its drive [N·m] or [N]."""


class BodySpec(Spec):
    """A kind's keys, which include `type` and `velocity`, and what readers of files need of it."""

    point_name: ClassVar[str] = "points"
    """What `check` calls its points. It is empty for a body that is a single point."""
    quantities: ClassVar[tuple[str, ...]] = ()
    """The fields of the state that each frame keeps for its points, besides x and v."""
    optional_quantities: ClassVar[tuple[str, ...]] = ()
    """Those of them that only some scenes have."""
    honours: ClassVar[tuple[str, ...]] = ("contact.damping",)
    """The optional keys of a scene that act on it. See `scene/consistency.py`."""
    has_faces: ClassVar[bool] = False
    """Whether its points are the corners of triangles, which a run folder then keeps."""
    needs_domain: ClassVar[bool] = False
    needs_implicit_steps: ClassVar[bool] = False
    is_obstacle: ClassVar[bool] = False
    """Whether it keeps its shape, so that the other bodies meet it as they meet a collider."""
    is_articulated: ClassVar[bool] = False
    """Whether it is made of links, which a scene refers to as `body.link`."""

    @property
    def part_names(self) -> list[str]:
        return []

    @property
    def coordinates(self) -> dict[str, Coordinate]:
        return {}

    @property
    def is_mounted(self) -> bool:
        """Whether it has a fixed base, whose load a run records."""
        return False

    def absent_signals(self) -> dict[Key, float]:
        """Returns the signals of its joints that a program may control, with their idle values."""
        return {}

    def bundled(self) -> dict[str, bytes]:
        """If its `file` names other files, returns a complete copy by name, that file's first."""
        return {}

    def as_file(self) -> tuple[str, bytes] | None:
        """Returns the suffix and the content of its `file` with its numbers in it, if it can."""
        return None

    def floors(self) -> Iterable[dict[str, Any]]:
        """Returns the planes in its file, as the data of colliders."""
        return ()

    def __getattr__(self, name: str) -> Any:
        return _OPTIONAL[name] if name in _OPTIONAL else super().__getattr__(name)  # type: ignore[misc]
