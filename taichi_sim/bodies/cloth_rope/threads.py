"""Springs and bends along lines of vertices: a rope, or the threads of a grid."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.cloth_rope.elements import (
    ElementKind,
    Elements,
    Material,
    mean_at,
    over,
    springs,
)
from taichi_sim.geometry.nets import Net, lengths, norms


def rope_springs(net: Net, x: Any) -> Elements:
    rest = lengths(x, net.edges)

    def fields(material: Material) -> dict[str, Any]:
        stiffness, damping = (
            mean_at(each, net.edges) for each in (material["stretch"][0], material["damping"])
        )
        return {"stiffness": stiffness / rest, "damping": damping, "rest": rest}

    return springs(ElementKind.SPRING, net.edges, fields, 1.0)


def bent_lengths(length: Any, triples: np.ndarray, fixed: np.ndarray, clamped: Any) -> Any:
    """Returns the length [m] that bends at the middle of each triple, from those of its two
    segments, (2, triples). A segment between `fixed` vertices cannot bend, and at a `clamped`
    vertex the clamp's elements stand for all of it."""
    free = ~(fixed[triples[:, :2]] & fixed[triples[:, 1:]]).T & ~(fixed & clamped)[triples[:, 1]]
    return anp.sum(length * free, axis=0) / 2


def bends(
    x: Any,
    triples: np.ndarray,
    fixed: np.ndarray,
    clamped: Any = False,
    *,
    curved: bool = False,
    sizes: Any = None,
    axis: int = 0,
) -> Elements:
    """Returns a bend of energy ½ EI / ℓ θ² at the middle of each triple. On cloth, `sizes` give the
    widths, and `axis` is 1 for the weft. Only a bend in 2D has a rest angle."""
    segments = anp.stack([x[triples[:, i + 1]] - x[triples[:, i]] for i in (0, 1)])
    length = norms(segments)
    bent, rest = bent_lengths(length, triples, fixed, clamped), 0.0
    if curved and x.shape[1] == 2:
        before, after = segments / length[:, :, None]
        chord = anp.sum((after - before) ** 2, axis=1)
        sine = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
        rest = sine * (1 + chord * (1 / 6 + chord / 30))  # the slope of the bend's energy
    widths = 1.0 if sizes is None else 2 * sizes[triples[:, 1]] / anp.sum(length, axis=0)

    def fields(material: Material) -> dict[str, Any]:
        return {
            "stiffness": over(widths, bent) * mean_at(material["bending"][axis], triples),
            "damping": mean_at(material["bending_damping"], triples),
            "rest": rest + bent * mean_at(material["curvature"][0], triples),
        }

    levers = getval(1 / length).T @ [[1, 1, 0], [0, 1, 1]]
    return springs(ElementKind.BEND, triples, fields, levers)


def clamps(net: Net, x: Any, possible: np.ndarray, channel: int) -> Elements:
    """Returns bends, half a segment long, between a pin's direction and segments that leave it."""
    segments, ends = np.nonzero(possible[net.edges])
    edges, sides = net.edges[segments], 1 - 2 * ends
    length = lengths(x, edges)

    def fields(material: Material) -> dict[str, Any]:
        return {
            "stiffness": 2 / length * mean_at(material["bending"][0], edges),
            "damping": mean_at(material["bending_damping"], edges),
            "rest": sides * length / 2 * mean_at(material["curvature"][0], edges),
        }

    # The last member only says which end the pin must hold.
    members = np.column_stack([edges, net.edges[segments, ends]])
    return springs(
        ElementKind.CLAMP, members, fields, np.outer(getval(1 / length), [1, 1, 0]), channel
    )
