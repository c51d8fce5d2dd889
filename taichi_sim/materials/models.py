"""The models that a scene can name: the built-in ones, and those that users register."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import autograd.numpy as anp
import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.formulas.symbolic import Matrix, Node, Scalar, each, log, of_arrays
from taichi_sim.materials import elastic, plastic, rubber

REQUIRED = inspect.Parameter.empty
REPLACEABLE = ("mooney_rivlin", "gent", "ogden")
"""These have several forms in the literature, so a user's function may take their name."""
PROBE = 1e-5
"""The compression at which the moduli of a user's model are measured."""

Function = TypeVar("Function", bound=Callable)


class Response(NamedTuple):
    stress: Matrix
    """The Kirchhoff stress [Pa]."""
    F: Matrix
    memory: Scalar


def _youngs(youngs_modulus: Any, poisson_ratio: Any, **_: Any) -> tuple[Any, Any]:
    return elastic.lame(youngs_modulus, poisson_ratio)


@dataclass(frozen=True, eq=False)
class MaterialModel:
    name: str
    function: Callable
    moduli: Callable[..., tuple[Any, Any]] | None = _youngs
    """Maps the constants to μ and λ [Pa] at rest. A user's model has None, and is measured."""
    stiffening: Callable[..., Any] = lambda **_: 0.0
    """Maps the constants to the most by which the modulus [Pa] may grow in a run."""
    survives_inversion: bool = False
    is_loose: bool = False
    """Whether its particles part and mix, so that no surface can follow them."""
    keeps_volume: bool = False
    """Whether its particles drift apart where the flow has crowded them."""
    is_liquid: bool = False
    """Whether its pressure acts through the cells of the grid, in place of its stress."""
    volume_strain: Callable[[Scalar], Scalar] | None = None
    """Maps J to the volume strain that λ acts on, in a model that may be nearly incompressible."""
    energy: Callable[..., Scalar] | None = None
    """Maps F and the constants to the stored energy [J/m³]. A solid needs it."""
    lists: tuple[str, ...] = ()
    """The constants that a scene gives as lists. The function has mu1, mu2 and so on for `mu`."""

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters
        return {name: each.default for name, each in list(parameters.items())[1:]}

    @property
    def is_built_in(self) -> bool:
        return self.moduli is not None

    @property
    def takes_moduli(self) -> bool:
        """Whether its function takes μ and λ, which every particle has anyway, and nothing else."""
        return self.is_built_in and "mu" in self._parameters

    @property
    def remembers(self) -> bool:
        return "memory" in self._parameters

    @cached_property
    def constants(self) -> dict[str, Any]:
        """The constants that a scene gives the model, each with its default or `REQUIRED`."""
        if self.takes_moduli:
            return {"youngs_modulus": REQUIRED, "poisson_ratio": 0.3}
        return {name: each for name, each in self._parameters.items() if name != "memory"}

    def yields(self, dimensions: int) -> bool:
        """Whether it changes F or has a memory. Raises InputError if it cannot be traced."""
        F = _symbols(dimensions, dimensions)
        try:
            response = self.respond(F, _symbols(), _symbols(len(self.constants)))
            if list(map(np.shape, response)) != [F.shape, F.shape, ()]:
                raise TypeError("it must return a matrix, and then perhaps F, and then `memory`")
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            fix = "Use + - * / ** @ on F, and the functions of taichi_sim.formulas."
            cause = f"cannot be traced in {dimensions}D: {error}"
            raise InputError(cause, key=self.name, fix=fix) from error
        return self.remembers or response.F is not F

    def respond(self, F: Matrix, memory: Scalar, numbers: Any) -> Response:
        """Evaluates the model. `numbers` are the `constants` in their order, or μ and λ."""
        names = [name for name in self._parameters if name != "memory"]
        given = dict(zip(names, numbers, strict=False))
        found = self.function(F, **given, **({"memory": memory} if self.remembers else {}))
        parts = found if isinstance(found, tuple) else (found,)
        return Response(*parts, *(F, memory)[len(parts) - 1 :])

    def stored(self, F: Matrix, numbers: Any) -> Scalar:
        """Returns the energy [J/m³], for the same `numbers` as `respond` takes."""
        assert self.energy is not None
        return self.energy(F, **dict(zip(self._parameters, numbers, strict=False)))

    def place_of(self, constant: str) -> tuple[str, int | None]:
        """Returns a constant's name in a scene, and its index if that is a list."""
        if constant[:-1] in self.lists:
            return constant[:-1], int(constant[-1]) - 1
        return constant, None

    def stress(self, F: np.ndarray, memory: np.ndarray, numbers: Any, numpy: Any = np) -> Any:
        """Returns the Kirchhoff stress [Pa], for arrays whose last axis runs over particles."""
        return of_arrays(lambda *each: self.respond(*each).stress, F, memory, numbers, numpy=numpy)

    def lame(self, constants: Mapping[str, Any], dimensions: int) -> tuple[Any, Any]:
        """Returns μ and λ [Pa] at rest, differentiable with respect to the constants."""
        if self.moduli:
            return self.moduli(**constants)
        numbers = anp.reshape(anp.array([0.0, *constants.values()])[1:], (-1, 1))
        squeezes = (np.diag([1 - PROBE * at, *[1.0] * (dimensions - 1)]) for at in range(3))
        resting, once, twice = (
            self.stress(F[..., None], np.zeros(1), numbers, anp)[..., 0] for F in squeezes
        )
        # The difference is one-sided, since a loose material bears no tension.
        along, across = ((1.5 * resting - 2 * once + 0.5 * twice)[i, i] for i in range(2))
        return (along - across) / (2 * PROBE), across / PROBE


def _rubber(name: str, *lists: str) -> MaterialModel:
    stress, moduli, stiffening, energy = (
        getattr(rubber, name + part) for part in ("", "_moduli", "_stiffening", "_energy")
    )
    return MaterialModel(
        name, stress, moduli, stiffening, volume_strain=log, energy=energy, lists=lists
    )


RUBBERS = [*map(_rubber, ("yeoh", "mooney_rivlin", "gent")), _rubber("ogden", "mu", "alpha")]
MODELS = {
    model.name: model
    for model in (
        MaterialModel(
            "neo_hookean", elastic.neo_hookean, volume_strain=log, energy=elastic.neo_hookean_energy
        ),
        MaterialModel(
            "corotated",
            elastic.corotated,
            survives_inversion=True,
            volume_strain=lambda J: J * (J - 1),
            energy=elastic.corotated_energy,
        ),
        *RUBBERS,
        MaterialModel("plasticine", plastic.plasticine, volume_strain=log),
        MaterialModel("sand", plastic.sand, is_loose=True, keeps_volume=True),
        MaterialModel("snow", plastic.snow, stiffening=plastic.snow_stiffening, is_loose=True),
        MaterialModel(
            "fluid",
            plastic.fluid,
            lambda bulk_modulus: (0.0, bulk_modulus),
            is_loose=True,
            keeps_volume=True,
            is_liquid=True,
        ),
    )
}


def register_material(function: Function, energy: Callable | None = None) -> Function:
    """Lets scenes use `function` as a `model`, by its name. It serves as a decorator too.

    It takes F and its own constants, and returns the Kirchhoff stress [Pa]. A solid also needs
    `energy`, which takes the same and returns J/m³. See docs/materials.md.
    """
    name = getattr(function, "__name__", "")
    if not (callable(function) and name.isidentifier()):
        raise InputError(f"a material must be a function with a name, but is {function!r}")
    if name in MODELS and MODELS[name].is_built_in and name not in REPLACEABLE:
        raise InputError("is a built-in model", key=name, fix="Rename the function.")
    model = MaterialModel(name, function, moduli=None, energy=energy)
    for constant, default in model.constants.items():
        if default is not REQUIRED and not isinstance(default, int | float):
            raise InputError(f"the default of `{constant}` must be a number", key=name)
    try:
        model.yields(3)
    except InputError:
        model.yields(2)  # it may be meant for plane scenes only
    try:
        if energy and np.shape(model.stored(_symbols(3, 3), _symbols(len(model.constants)))):
            raise TypeError("it must return one number")
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"its `energy` cannot be traced: {error}", key=name) from error
    MODELS[name] = model
    return function


def _symbols(*shape: int) -> Any:
    return each(lambda _: Node("input", None), np.empty(shape))[()]
