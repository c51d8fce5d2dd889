"""The base class of every kind of body's spec."""

from typing import Any, ClassVar

from taichi_sim.scene.spec import Spec

_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("lattice", "laid_out_as")),
    **{name: {} for name in ("pins", "chambers", "tendons")},
}
"""The keys that only some kinds have, and their values on the others."""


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

    def __getattr__(self, name: str) -> Any:
        return _OPTIONAL[name] if name in _OPTIONAL else super().__getattr__(name)  # type: ignore[misc]
