"""What tendons and attachments add to the potential of an implicit step."""

from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.constraints.anchors import Anchors
from taichi_sim.constraints.kernels import laws
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.contact.kernels.penalty import ramp_integral
from taichi_sim.contact.kernels.sides import Side, Sides
from taichi_sim.formulas.symbolic import Matrix, Scalar, maximum, select
from taichi_sim.kernels.energies import Batches
from taichi_sim.kernels.rules import ONE, VECTOR, Rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import Potential, TermBatch, composed, stretched, tensioned, term
from taichi_sim.model.inputs import Inputs

STIFFENING = 100
"""How many times stiffer a tie is than in explicit steps, whose length it would limit."""


@cache
def _tendon(anchors: int, width: int) -> Rule:
    own = Record(**tensioned(anchors * width).shapes, weights=(anchors, width))

    @term(anchors * width, "old", stiffness=ONE, rest=ONE, signal=ONE, own=own)
    def tendon(it: Any, step: Any) -> Potential:
        """Returns the potential whose slope by the cable's length is `laws.tension`."""

        def length(X: Matrix) -> Scalar:
            corners = X.reshape(anchors, width, 3)
            path = [weights @ each for weights, each in zip(it.weights, corners, strict=True)]
            return sum(laws.span.formula(*ends, 0.0)[0] for ends in pairwise(path))

        def energy(now: Scalar) -> Scalar:
            stored = ramp_integral(now - it.rest + it.signal, laws.TAUTENING * it.rest)
            work = maximum(it.signal, 0.0) * (now - before)
            return select(it.stiffness > 0, it.stiffness * stored, work)

        before = length(it.old)
        first = laws.tension.formula(before, it.signal, it.stiffness, it.rest)
        return stretched(it, step, length, energy, first)

    return tendon


@cache
def _tie(sides: Sides) -> Rule:
    own = Record(**sides.own, weights=(sides.first.points + sides.second.points,))

    @term(sides.nodes, **sides.reads, stiffness=ONE, holds=ONE, offset=VECTOR, own=own)
    def tie(it: Any, step: Any) -> Potential:
        """Returns a spring between two anchors. The second's weights are negative."""
        return composed(
            it.X,
            lambda X: it.weights @ sides.points(it, X) - it.offset,
            lambda gap: 0.5 * it.stiffness * it.holds * (gap @ gap),
            step.curvature,
        )

    return tie


def bond_batches(at: StepInputs, carriers: Carriers) -> Batches:
    constraints = at.model.system.constraints
    if not constraints.kinds:
        return Batches()
    sets, bonds = constraints.layout(at.model.parameters.numbers)
    count = len(constraints.tendons)
    stiffness = at.constant(lambda inputs: inputs[constraints]["bond_stiffness"][:count])
    rests = at.constant(lambda inputs: inputs[constraints]["bond_rest"])
    tendons = [
        TermBatch(
            at,
            _tendon(*own.points.shape),
            own.points.reshape(1, -1),
            {"stiffness": stiffness[i], "rest": rests[i, 0], "signal": at.now[bonds[i, 1], 3]},
            own={"weights": own.weights},
        )
        for i, own in enumerate(sets[:count])
    ]
    return Batches(terms=tendons + _ties(at, carriers, sets, rests, bonds[:, 1]))


def _ties(
    at: StepInputs,
    carriers: Carriers,
    sets: list[Anchors],
    offsets: np.ndarray,
    channels: np.ndarray,
) -> list[TermBatch]:
    constraints = at.model.system.constraints
    stiffness = at.constant(lambda inputs: STIFFENING * inputs[constraints]["bond_stiffness"])

    def arms_of(obstacle: int, anchors: np.ndarray, inputs: Inputs) -> Any:
        local = inputs[constraints]["anchor_offsets"][anchors]
        return carriers.arms(inputs, np.full(len(anchors), obstacle), local)

    terms, bond = [], len(constraints.tendons)
    starts = np.cumsum([0, *(len(each.points) for each in sets)])
    for first in range(bond, len(sets), 2):
        ends = sets[first : first + 2]
        count = len(ends[0].points)
        kinds, members, weights, arms = [], [], [], []
        for index, end in enumerate(ends):
            if is_carried := end.offsets is not None:
                anchors = starts[first + index] + np.arange(count)
                arms.append(at.constant(partial(arms_of, end.obstacle, anchors))[:, None])
                members.append(np.full(count, carriers.of_obstacle[end.obstacle]))
            else:
                members.append(end.points)
            weights.append((-1) ** index * (np.ones((count, 1)) if is_carried else end.weights))
            kinds.append(Side(weights[-1].shape[1], is_carried))
        nodes, reads, own = (sides := Sides(*kinds)).gather(carriers, members, arms)
        bonds = slice(bond, bond := bond + count)
        reads |= {"stiffness": stiffness[bonds], "offset": offsets[bonds]}
        reads["holds"] = at.now[channels[bonds], 3]
        own["weights"] = np.hstack(weights)
        terms.append(TermBatch(at, _tie(sides), nodes, reads, own=own))
    return terms
