"""The job file: what may change in a scene, and what is wanted of it."""

from typing import Annotated, Any, Literal

from pydantic import Field, Tag, WithJsonSchema, model_validator

from taichi_sim.scene.objectives import Term
from taichi_sim.scene.scene import FileSpec, Scene
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.spec import Count, Name, Number, OneOrMany, Spec, choose, refusal, tag

Axis = Literal["x", "y", "z"]
Sharpness = Annotated[Number, Field(ge=0.1, le=1000)]


class Parameter(Spec):
    """Numbers of the scene that the optimiser may change. The scene's values are the start."""

    path: str
    """The numbers' path, such as `bodies.walker.muscles.*.signal.amplitudes` or `gravity[1]`."""
    bounds: tuple[OneOrMany, OneOrMany] | None = None
    """The lowest and the highest value: a number each, or one for each component."""
    scale: Literal["linear", "log"] = "linear"
    shared: bool = False
    """Give everything that `*` matches one value."""
    per: Literal["element"] | None = None
    """Make it a field, with a value for each particle or vertex."""
    filter: Number | None = Field(None, gt=0)
    """The radius [m] over which a field is smoothed."""
    binary: bool = False
    """Project a field onto its two `bounds`, as two materials. An `occupancy` always is."""
    sharpness: tuple[Sharpness, Sharpness] | None = None
    """The projection's sharpness at the start and at the end of the job; by default 2 and 32."""
    volume_fraction: Number | None = Field(None, gt=0, lt=1)
    """The exact fraction of the body that is solid, or of the material at the upper bound."""
    solid: Shape | None = None
    """The region in which a projected field is kept at its upper bound."""
    empty: Shape | None = None
    """The region in which a projected field is kept at its lower bound."""
    mirror: Annotated[
        Annotated[Axis, Tag(tag("one"))] | Annotated[tuple[Axis, ...], Tag(tag("many"))],
        choose(lambda value: "many" if isinstance(value, list | tuple) else "one"),
    ] = ()
    """Keep a field or a lattice symmetric along these axes, about the middle of the body."""

    @property
    def projected(self) -> bool:
        return self.per is not None and (self.binary or self.path.endswith(".occupancy"))

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> "Parameter":
        for key in ("filter", "binary", "sharpness", "volume_fraction", "solid", "empty"):
            if getattr(self, key) and self.per is None:
                raise refusal("needs `per: element`", key)
            if getattr(self, key) and key != "filter" and not self.projected:
                raise refusal("is for an `occupancy`, or needs `binary: true`", key)
        if self.binary and self.bounds is None and not self.path.endswith(".occupancy"):
            raise refusal("needs `bounds`, which are the two materials", "binary")
        if self.per and any(isinstance(end, tuple) for end in self.bounds or ()):
            raise refusal("must be two numbers for a field", "bounds")
        return self


class Optimizer(Spec):
    """One stage of the search."""

    method: Literal["auto", "adam", "lbfgs", "gauss_newton", "cma"] = "auto"
    """`auto` is `gauss_newton` for a fit of a few numbers without Adam's keys, else `adam`."""
    iterations: Count = Field(100, ge=0)
    learning_rate: Number | None = Field(None, gt=0)
    """Adam's step, L-BFGS's first step or CMA-ES's first spread, relative to the bounds' span;
    by default 0.05."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How Adam's step decays towards zero."""
    clip: Number | None = Field(None, gt=0)
    """For Adam: clip the gradient's norm to this many times the median of the last ten."""
    truncate: Number | None = Field(None, gt=0)
    """For Adam: truncate backpropagation through time at this interval [s]."""
    noise: Number | None = Field(None, gt=0)
    """For Adam: average the gradient over random changes of this size, relative to the span."""
    samples: Count | None = Field(None, ge=2, le=10_000)
    """Rollouts per iteration. The default is 4 with `noise`; CMA-ES's follows the dimension."""
    anneal_smoothing: Number = Field(1.0, ge=1)
    """Start with this many times `contact.smoothing`, and anneal down to the scene's value."""
    starts: Count = Field(1, ge=1)
    """How many times the stage runs. All runs but the first start at random within the bounds."""
    patience: Count | None = Field(None, ge=1)
    """Stop after this many iterations in a row that do not lower the loss by a thousandth."""
    stop_at: Number | None = None
    """Stop when the loss is this low."""

    @property
    def rate(self) -> float:
        return self.learning_rate or 0.05

    @property
    def keys_for_adam(self) -> list[str]:
        keys = ("schedule", "clip", "truncate", "noise")
        return [key for key in keys if getattr(self, key) not in (None, "constant")]

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> "Optimizer":
        for key in self.keys_for_adam if self.method not in ("auto", "adam") else ():
            raise refusal(f"is for adam, not for {self.method}", key)
        if self.method == "gauss_newton" and self.learning_rate:
            raise refusal("has no effect on gauss_newton, which sizes its steps", "learning_rate")
        if self.samples and not (self.noise or self.method == "cma"):
            raise refusal("has no effect without `noise` or `method: cma`", "samples")
        return self


class Uncertain(Spec):
    """Numbers of the scene that each world draws anew. The scene's own are the nominal ones."""

    path: str
    bounds: tuple[OneOrMany, OneOrMany]
    """The lowest and the highest value: a number each, or one for each component."""
    scale: Literal["linear", "log"] = "linear"
    """The scale on which the draws are uniform."""
    shared: bool = False
    """Give everything that `*` matches one value."""

    @property
    def as_parameter(self) -> Parameter:
        return Parameter.model_construct(**dict(self))


class Case(Spec):
    """A variant of the job that shares its parameters."""

    set: dict[str, Any] = {}
    """Paths that start with `scene.` or `objective`, and their values."""
    held_out: bool = False
    """Report the case's loss, but do not optimise it."""


class Job(FileSpec):
    """An inverse problem."""

    scene: Annotated[
        Scene,
        WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}]}),
    ]
    """The path of a scene file, or the scene itself."""
    parameters: dict[Name, Parameter] = Field(min_length=1)
    objective: tuple[Term, ...] = ()
    """Terms whose weighted sum is made as small as possible."""
    cases: dict[Name, Case] = {}
    """The loss is the sum over the job as written and its cases."""
    randomize: dict[Name, Uncertain] = {}
    """Numbers of the scene that differ between worlds. The loss is the mean over the worlds."""
    worlds: Count | None = Field(None, ge=1, le=4096)
    """The number of worlds drawn for each case, once for the whole job; by default 8."""
    optimizer: Annotated[
        Annotated[Optimizer, Tag(tag("one"))]
        | Annotated[tuple[Optimizer, ...], Field(min_length=1), Tag(tag("many"))],
        choose(lambda value: "many" if isinstance(value, list | tuple) else "one"),
    ] = Optimizer()
    """One stage, or a list of them. Each goes on from the best design so far."""
    refine: Annotated[bool, Field(strict=True)] = True
    """Go on with a finer cloth if the result depends on edges longer than its bending length."""

    @model_validator(mode="after")
    def _worlds_differ(self) -> "Job":
        if self.worlds and not self.randomize:
            raise refusal("has no effect without `randomize`", "worlds")
        for name in self.randomize.keys() & self.parameters.keys():
            raise refusal("a parameter has this name too", "randomize", name, fix="Rename one.")
        return self

    @property
    def has_projection(self) -> bool:
        return any(each.projected for each in self.parameters.values())

    @property
    def stages(self) -> tuple[Optimizer, ...]:
        return self.optimizer if isinstance(self.optimizer, tuple) else (self.optimizer,)
