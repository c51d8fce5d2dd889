"""A strip pressed end-on against a plane sticks, and then slips (Romero et al. 2021)."""

import pytest

from builders import floor, keyframes, simulate, sphere
from thin_builders import line, pin, rope, scene

LENGTH, RADIUS = 0.2, 5e-4
SLIPS_BELOW = {0.1: 0.153, 0.2: 0.238, 0.3: 0.327}
"""The friction below which the strip has slipped, by its compression."""


def slip(compression, friction, integrator):
    top = [0, LENGTH + RADIUS]
    lowering = keyframes([0, 2], [[0, 0], [0, -compression * LENGTH]], interpolation="cubic")
    strip = rope(
        # A slight lean decides to which side it buckles.
        line(top, [1e-4, RADIUS], 24),
        {"bending_stiffness": 2e-3, "stretch_stiffness": 2e3, "radius": RADIUS, "damping": 0},
        pins={"clamp": pin(sphere(top, 1e-3), direction=[0, -1], motion=lowering)},
        self_collision=False,
    )
    task = scene(2, {"it": strip}, dimensions=2, gravity=[0, 0], fps=10, integrator=integrator)
    task |= {"colliders": {"floor": floor(2, friction=friction)}}
    if integrator != "static":
        task["air"] = {"drag": 20}
    return abs(simulate(task).positions("it")[-1, -1, 0])


@pytest.mark.parametrize(
    "integrator",
    [
        "static",
        *(pytest.param(each, marks=pytest.mark.longer) for each in ("explicit", "implicit")),
    ],
)
@pytest.mark.parametrize("compression", SLIPS_BELOW)
def test_it_slips_below_the_published_friction(compression, integrator):
    limit = SLIPS_BELOW[compression]
    assert slip(compression, limit + 0.02, integrator) < 0.005 * LENGTH
    assert slip(compression, limit - 0.02, integrator) > 0.01 * LENGTH
