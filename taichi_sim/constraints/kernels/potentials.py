"""What attachments add to the potential of an implicit step."""

from functools import cache, partial
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.contact.kernels.sides import Side, Sides
from taichi_sim.kernels.energies import Batches
from taichi_sim.kernels.rules import ONE, VECTOR, Rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import Potential, TermBatch, composed, term
from taichi_sim.model.inputs import Inputs

STIFFENING = 100
"""How many times stiffer a tie is than in explicit steps, whose length it would limit."""


@cache
def _tie(sides: Sides) -> Rule:
    own = Record(**sides.own, weights=(sides.first.points + sides.second.points,))

    @term(sides.nodes, **sides.reads, stiffness=ONE, offset=VECTOR, own=own)
    def tie(it: Any, step: Any) -> Potential:
        """Returns a spring between two anchors. The second's weights are negative."""
        return composed(
            it.X,
            lambda X: it.weights @ sides.points(it, X) - it.offset,
            lambda gap: 0.5 * it.stiffness * (gap @ gap),
            step.curvature,
        )

    return tie


def attachment_batches(at: StepInputs, carriers: Carriers) -> Batches:
    constraints = at.model.system.constraints
    if not constraints.attachments:
        return Batches()
    stiffness = at.constant(lambda inputs: STIFFENING * inputs[constraints]["bond_stiffness"])
    offsets = at.constant(lambda inputs: inputs[constraints]["bond_rest"])

    def arms_of(obstacle: int, anchors: np.ndarray, inputs: Inputs) -> Any:
        local = inputs[constraints]["anchor_offsets"][anchors]
        return carriers.arms(inputs, np.full(len(anchors), obstacle), local)

    sets, terms, bond = iter(constraints.layout(at.model.parameters.numbers)[0]), [], 0
    for ends in zip(sets, sets, strict=True):
        count = len(ends[0].points)
        kinds, members, weights, arms = [], [], [], []
        for index, end in enumerate(ends):
            if is_carried := end.offsets is not None:
                anchors = 2 * bond + index * count + np.arange(count)  # Each bond has two.
                arms.append(at.constant(partial(arms_of, end.obstacle, anchors))[:, None])
                members.append(np.full(count, carriers.of_obstacle[end.obstacle]))
            else:
                members.append(end.points)
            weights.append((-1) ** index * (np.ones((count, 1)) if is_carried else end.weights))
            kinds.append(Side(weights[-1].shape[1], is_carried))
        nodes, reads, own = (sides := Sides(*kinds)).gather(carriers, members, arms)
        bonds = slice(bond, bond := bond + count)
        reads |= {"stiffness": stiffness[bonds], "offset": offsets[bonds]}
        own["weights"] = np.hstack(weights)
        terms.append(TermBatch(at, _tie(sides), nodes, reads, own=own))
    return Batches(terms=terms)
