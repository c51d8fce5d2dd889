"""Which method `integrator: auto` stands for: one that is right, and of those the fastest."""

from collections.abc import Iterator
from typing import NamedTuple

from taichi_sim.contact.auto_values import AutoContact
from taichi_sim.model.parameters import Parameters
from taichi_sim.model.system import System
from taichi_sim.model.timing import Timing
from taichi_sim.scene.consistency import explicit_only

EXPLICIT_STEP = 2e-6, 1e-7
"""About how long an explicit step takes [s]: in any scene, and for each point."""
IMPLICIT_ITERATION = 7e-4, 7e-6
"""The same for one Newton iteration."""
ITERATIONS, ITERATIONS_IN_CONTACT, ITERATIONS_FOR_GRADIENTS = 700, 5000, 6000
"""About how many Newton iterations a simulated second takes."""
FIRST_ITERATIONS = 30
"""How many more a run takes at its start, where its steps are short."""
EXPLICIT_GRADIENT, IMPLICIT_GRADIENT = 3, 1.6
"""What a run with its gradient costs, in runs."""
EXPLICIT_LINKS, IMPLICIT_LINKS = 2e-5, 8
"""What an arm adds to an explicit step [s], and how many times longer it makes implicit ones."""


class Choice(NamedTuple):
    integrator: str
    cause: str
    """Why, as a clause to follow "because"."""


def why_not_implicit(system: System) -> str | None:
    """Returns what only explicit steps get right in this scene, or None."""
    return next(_explicit_needs(system), None)


def choose_integrator(system: System, parameters: Parameters, cover_ranges: bool) -> Choice:
    """`system` is assembled for explicit steps. See `Model` for `cover_ranges`."""
    scene = system.scene
    if cause := why_not_implicit(system):
        if scene.solver:
            raise scene.source.error(("solver",), f"has no effect on explicit steps, and {cause}")
        return Choice("explicit", cause)
    if scene.solver:
        return Choice("implicit", "`solver` is given")
    if scene.dt != "auto":
        return Choice("explicit", "`dt` is given")
    step = Timing(system, parameters, AutoContact(system)).safe_step(cover_ranges)
    explicit, implicit = (
        fixed + each * system.points for fixed, each in (EXPLICIT_STEP, IMPLICIT_ITERATION)
    )
    iterations: float = ITERATIONS_IN_CONTACT if system.has_contact else ITERATIONS
    if scene.has_links:
        explicit, implicit = explicit + EXPLICIT_LINKS, implicit * IMPLICIT_LINKS
    if parameters.keys:
        iterations = max(iterations, ITERATIONS_FOR_GRADIENTS)
        explicit, implicit = EXPLICIT_GRADIENT * explicit, IMPLICIT_GRADIENT * implicit
    # A scheduled step takes two iterations at the least.
    iterations = max(iterations, 2 * scene.fps)
    seconds = scene.settle + scene.duration
    if (FIRST_ITERATIONS + iterations * seconds) * implicit < explicit * seconds / step:
        return Choice("implicit", f"explicit steps of {step:.2g} s would take longer")
    return Choice("explicit", f"its steps of {step:.2g} s are the faster")


def _explicit_needs(system: System) -> Iterator[str]:
    scene = system.scene
    for name, body in scene.bodies.items():
        if "integrator" not in body.honours:
            yield f"'{name}' is {body.type}, which takes no other steps"
    for key in explicit_only(scene):
        yield f"`{key[-1]}` is given"
    if any(
        not (system.obstacles[a].is_link or system.obstacles[b].is_link) for a, b in system.pairs
    ):
        yield "rigid bodies bounce only in explicit steps"
