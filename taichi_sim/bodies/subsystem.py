"""The interface between a scene and its bodies of one kind. None of it needs Taichi."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import Body, ObstacleBody
from taichi_sim.bodies.rest import Varied
from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.contact.surface import ContactSurface
from taichi_sim.model.inputs import Arrays, ContactValues, Inputs
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


class Fault(NamedTuple):
    """A flaw in a scene that would give a wrong result, and so is refused before a run."""

    key: Key
    cause: str
    fix: str


Finding = tuple[Key, str] | Fault
"""A warning with the key that it is about, or a `Fault`."""


class Coarse(NamedTuple):
    """A body whose mesh cannot resolve what it does in a run."""

    key: Key
    cause: str


class Monitor(ABC):
    """A check of a run's frames, which may set `warning` or raise DivergenceError."""

    warning = ""

    @abstractmethod
    def see(self, frame: Any) -> dict[str, Any]:
        """Checks the next `Frame`, and returns the summary's entries for the run so far."""


class Footprint(NamedTuple):
    """Counts of numbers, from which a run's memory is estimated."""

    per_point: int = 11
    per_frame: int = 0
    """What its `quantities` add to a frame."""
    per_saved_step: int | None = None
    """What a step saves for the backward pass, if that is less than a state."""


class Subsystem(ABC):
    """A scene's bodies of one kind: their arrays, their surfaces and their stable step.

    A new kind writes the abstract methods. The others have defaults for bodies that need nothing.
    """

    bodies: Sequence[Any]
    system: Any
    """The `System` that it is part of, from `connect` on."""
    pins: Sequence[PinConstraint] = ()
    channel_count = 0
    """How many control channels it has from `first_channel` on."""
    stiffness_key: str | None = None
    """The key under `contact` of its own stiffness, or None if it shares `contact.stiffness`."""
    is_stiffness_differentiable = False
    computes_in_3d = False
    """Whether its kernels treat a 2D scene as a 3D one in the plane z = 0."""
    origin: np.ndarray | None = None
    """The point [m] from which the kernels must measure positions, if it needs one."""
    has_self_contact = False
    """Whether its own kernels let its bodies touch themselves or each other."""
    has_kinks = False
    """Whether its forces have corners, which loosens the tolerance of a gradient check."""
    matrix_field: str | None = None
    """The state field of the matrices, such as F, that deform an offset from a point."""
    spin_field: str | None = None
    """The state field of the angular velocities [rad/s] with which those offsets turn."""
    is_continuum = False
    """Whether it is finite elements, whose Hessian has no convex model. See `Newton`."""
    has_stiff_joints = False
    """Whether implicit steps join its parts by springs so stiff that `Newton` must leap."""
    is_self_supporting = False
    """Whether its bodies have an equilibrium without contact, and stiffness against any move."""
    chambers: Sequence[Any] = ()
    """The chambers whose walls are its own faces. Each has a `key` and a `volume(positions)`."""
    director_owners = np.zeros(0, int)
    """A point beside each of its directors: vectors that turn with the material, and move like
    weightless points. They follow the model's points in a state, and their masses are the input
    `director_mass`. Only one subsystem may have any."""
    transient_points = 0
    """How many leading points it recomputes and need not save, if it is the first subsystem."""

    def __init__(
        self,
        scene: Scene,
        specs: Mapping[str, Any],
        first_point: int,
        first_channel: int,
        varied: Varied,
    ) -> None:
        self.scene, self.first_channel, self.varied = scene, first_channel, varied
        self.bodies = self.build(specs, first_point)
        self.points = slice(first_point, self.bodies[-1].points.stop)
        self.spec = next(iter(specs.values()))
        """One body's spec, for the facts that hold for its whole kind."""

    @abstractmethod
    def build(self, specs: Mapping[str, Any], first_point: int) -> Sequence[Body]:
        """Discretises the bodies, and numbers their points from `first_point` on."""

    def connect(self, system: Any) -> None:
        """Finishes what needs the other bodies, the obstacles or the initial state."""
        self.system, self.signals = system, system.signals

    @property
    def director_count(self) -> int:
        return len(self.director_owners)

    def per_point(self, values: Callable[[Any], Any], bodies: Sequence[Body] = ()) -> Any:
        """Concatenates `values(body)` over `bodies`, which default to the subsystem's own."""
        return anp.concatenate([values(body) for body in bodies or self.bodies])

    def formed(self, numbers: Numbers) -> list[Any]:
        return [body.formed(numbers) for body in self.bodies]

    def started(self, numbers: Numbers) -> list[Any]:
        """Returns the bodies with their starting positions."""
        formed = self.formed(numbers)
        return [replace(body, positions=self.system.positions(body)) for body in formed]

    # Its state and its arrays.

    def state_fields(self) -> dict[str, tuple[int, ...]]:
        """Returns the fields that it adds to each point's row of a state, with their shapes."""
        return {}

    @abstractmethod
    def mass(self, numbers: Numbers, formed: list[Any]) -> Any:
        """Returns the lumped mass of each point [kg], (points,)."""

    @abstractmethod
    def inputs(self, numbers: Numbers, formed: list[Any]) -> Arrays:
        """Returns its arrays by name. One in `Contributor.state_fields` is an initial value."""

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        """Returns the control channels for the steps between `times`, (steps, 4) each."""
        return []

    def reset_weights(self, weights_at: Callable) -> dict[str, tuple[str, np.ndarray]]:
        """Returns ("x" or "v", weights) for each state field that a `Windows` reset moves.
        `weights_at(body, points)` gives the markers' weights and their slopes."""
        return {}

    def start_directors(self, numbers: Numbers) -> tuple[Any, Any]:
        """Returns its directors at the start [m], (directors, 3), and their masses [kg]."""
        return np.zeros((0, 3)), np.zeros(0)

    def turning_offset(self, body: Any, at: np.ndarray) -> Any:
        """Returns a function of a state's `x` and `directors` that gives a marker's offset from the
        `nearest` points, with its value `at_rest`. It is None where the `matrix_field` serves."""
        return None

    def twist_anchors(self, body: Any, vertices: np.ndarray) -> np.ndarray:
        """Returns the rows of the ends and the director of each segment among these points."""
        return np.zeros((0, 3), int)

    # Its contact.

    def surfaces(self) -> list[ContactSurface]:
        """Returns one surface for each soft body, in order. Spheres of other groups meet it."""
        return []

    @abstractmethod
    def contact_smoothing(self, numbers: Numbers) -> float:
        """Returns the smoothing [m] that it needs. `auto` takes the least."""

    @abstractmethod
    def contact_stiffness(self, numbers: Numbers) -> Any:
        """Returns the stiffness [1/s²] that it needs, from which `auto` is chosen."""

    def pinch_stiffness(self, numbers: Numbers) -> float:
        """Returns the most stiffness [1/s²] that it could need where a rigid body strikes it
        against something hard. That is rare and expensive, so `auto` leaves it out at first."""
        return 0.0

    def stiffness(self, numbers: Numbers) -> Any:
        """Returns the stiffness [1/s²] under its `stiffness_key`, as given or as `auto` has it."""
        raise NotImplementedError

    def touching_mass(self, body: ObstacleBody, numbers: Numbers) -> float:
        """Returns the most mass [kg] of these bodies that may touch `body` at once."""
        return float(np.sum(self.mass(numbers, self.formed(numbers))))

    def pressing(self, body: Any, numbers: Numbers) -> tuple[float, float]:
        """Returns the mass [kg] and the force [N] with which an obstacle may press soft bodies."""
        raise NotImplementedError

    def friction_keys(self) -> tuple[list[Key], np.ndarray]:
        """Returns the keys of its coefficients of friction, and each point's index into those."""
        keys: list[Key] = [(*body.key, "material", "friction") for body in self.bodies]
        return keys, np.repeat(range(len(keys)), [len(body.sizes) for body in self.bodies])

    def force_owners(self) -> list[tuple[Key, object]]:
        """Returns for each body the key that its contact forces are booked to, and a label.
        No force is recorded between two bodies of one label."""
        return [(body.key, body.key) for body in self.bodies]

    # Its time step.

    @abstractmethod
    def stable_steps(self, numbers: Numbers, contact: ContactValues) -> list[float]:
        """Returns the stable time step of each body [s]."""

    def accurate_step(self, numbers: Numbers, contact: ContactValues) -> float:
        """Returns a further limit on `dt: auto` [s], for accuracy."""
        return math.inf

    def coarsest_step(self, numbers: Numbers) -> float:
        """Returns a limit [s]: an unstable `dt` below it is shortened, and above it refused."""
        return 0.0

    def least_step(self, numbers: Numbers) -> float:
        """Returns the shortest implicit step [s] that its bodies' own vibrations may ask for."""
        return 0.0

    def relaxation_time(self, numbers: Numbers) -> float:
        """Returns the shortest time [s] in which a material creeps, also in static steps."""
        return np.inf

    def reshaping_allowance(self, keys: Sequence[Key]) -> tuple[float, list[Key]]:
        """Returns a safety factor on a job's step, and the `keys` that it covers. Those keep
        their initial values when the ranges are searched for the shortest step."""
        return 1.0, []

    def driven_speed(self, body: Any, numbers: Numbers, height: float, speed: float) -> float:
        """Returns `speed` [m/s] plus what its own loads add over a distance `height` [m]."""
        return speed

    def finer(self, contact: ContactValues) -> dict[Key, Any]:
        """Returns the changes to the scene that double its resolution."""
        return {}

    def chosen(self) -> dict[Key, Any]:
        """Returns what it has chosen for each `auto` of its own, for a stored scene."""
        return {}

    def is_distorted(self, numbers: Numbers) -> bool:
        """Returns whether the shapes of `numbers` are too far from the layout for its mesh."""
        return False

    def new_layouts(self, numbers: Numbers) -> dict[Key, Any]:
        """Returns the changes to the scene that lay out anew any body that `numbers` distort."""
        return {}

    # Its checks.

    def findings(self, numbers: Numbers) -> list[Finding]:
        """Returns the warnings and faults. Raises InputError for a scene that cannot be built."""
        return []

    def faults_at(self, numbers: Numbers, keys: list[Key]) -> list[Fault]:
        """Returns the faults that the parameters at `keys` may have brought, apart from shapes."""
        return []

    def require_resolved(self) -> None:  # noqa: B027 (most have nothing to check)
        """Raises InputError if the discretisation is too coarse for a run."""

    def too_coarse(self, numbers: Numbers, run: Callable[[], Iterable[np.ndarray]]) -> list[Coarse]:
        """Returns the bodies on whose mesh a job's result may depend. `run` simulates the scene,
        and yields all points' positions in each frame."""
        return []

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """Returns a warning for each body whose strain or motion would be lost to rounding."""
        return []

    def rounding_hazard(self) -> str | None:
        """Returns what in its steps magnifies rounding, so that a gradient needs f64."""
        return f"the hard contact of {self.spec.type} bodies" if self.system.has_contact else None

    def footprint(self) -> Footprint:
        return Footprint()

    def monitors(self, numbers: Numbers, inputs: Inputs) -> list[Monitor]:
        return []
