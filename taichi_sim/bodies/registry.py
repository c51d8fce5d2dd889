"""The kinds of body, by their `type` in a scene. Points go in this order, with obstacles last."""

from pkgutil import resolve_name
from typing import Any, NamedTuple, get_args

from taichi_sim.bodies.cloth_rope.spec import Cloth, Rope
from taichi_sim.bodies.mpm.spec import MpmBody
from taichi_sim.bodies.rigid.spec import Rigid
from taichi_sim.bodies.robot.spec import Robot
from taichi_sim.bodies.solid.spec import FiniteElementSolid
from taichi_sim.scene.bodies import BodySpec

_MODULES = {
    "subsystem": "subsystem",
    "view": "view",
    "contributor": "kernels.physics",
    "energies": "kernels.implicit",
}


class BodyKind(NamedTuple):
    spec: type[BodySpec]
    subsystem: type | str
    view: type | str
    contributor: type | str | None
    """A kind that only `multibody` steps has none."""
    energies: type | str | None = None
    """Only a kind that honours `integrator` has these."""

    def load(self, part: str) -> Any:
        """Returns one of the classes. One that is given by name is imported only now, from the
        spec's folder, so that reading a file needs neither the physics nor Taichi."""
        given, folder = getattr(self, part), self.spec.__module__.rpartition(".")[0]
        return (
            resolve_name(f"{folder}.{_MODULES[part]}:{given}") if isinstance(given, str) else given
        )


BODY_KINDS: dict[str, BodyKind] = {}


def register(spec: type[BodySpec], *classes: Any) -> None:
    """Adds a kind. Its `Subsystem`, `BodyView`, `Contributor` and `Energies` may go by name."""
    (name,) = get_args(spec.model_fields["type"].annotation)
    BODY_KINDS[name] = BodyKind(spec, *classes)


register(MpmBody, "MpmSubsystem", "MpmView", "MpmPhysics")
register(Cloth, "SpringSubsystem", "ClothView", "SpringPhysics", "SpringEnergies")
register(Rope, "SpringSubsystem", "RopeView", "SpringPhysics", "SpringEnergies")
register(FiniteElementSolid, "SolidSubsystem", "SolidView", "SolidPhysics", "SolidEnergies")
register(Rigid, "RigidSubsystem", "RigidView", "RigidPhysics", "RigidEnergies")
register(Robot, "RobotSubsystem", "RobotView", None, "RobotEnergies")
