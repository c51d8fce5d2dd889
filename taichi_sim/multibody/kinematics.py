"""A tree's poses and dynamics in autograd's NumPy, for a model's start and for a job's terms.

Arrays have a batch on their first axis. A twist is a spin [rad/s], and the velocity [m/s] of the
body's point at the origin; a wrench is a torque about the origin, and a force (Featherstone 2008).
"""

from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.model.inputs import Arrays
from taichi_sim.model.poses import CROSS, rotations_by
from taichi_sim.multibody.tree import NO_NODE, Movement, Tree


class Kinematics:
    """A tree with the numbers of its `links`, at the positions q, (batch, coordinates)."""

    def __init__(self, tree: Tree, links: Arrays, q: Any) -> None:
        self.tree, self.links, batch = tree, links, len(q)
        moved = (q @ tree.selection.T * tree["multiplier"] + tree["shift"])[..., None] * tree[
            "axis"
        ]
        vectors = moved * tree.moves_by(Movement.HINGE)[:, None]
        for node in np.flatnonzero(tree.moves_by(Movement.BALL)):
            own = q[:, None, tree.nodes[node].coordinate :][..., :3]
            vectors = vectors + own * np.eye(len(tree.nodes))[node, :, None]
        turns = anp.reshape(rotations_by(anp.reshape(vectors, (-1, 3))), (batch, -1, 3, 3))
        shifts = tree["anchor"] - times(turns, tree["anchor"])
        shifts = shifts + moved * tree.moves_by(Movement.SLIDE)[:, None]
        origin, start = node_origins(tree, links)
        local = _homogeneous(anp.matmul(origin, turns), start + times(origin, shifts))
        frames: list[Any] = []
        for at, parent in enumerate(tree["parent"]):
            frames.append(local[:, at] if parent == NO_NODE else frames[parent] @ local[:, at])
        self.frames = anp.stack(frames, axis=1)
        """Each node's pose, (batch, nodes, 4, 4)."""
        self.poses = self.frames[:, tree.link_nodes]
        self.rotations = self.poses[..., :3, :3]
        self.centers = self.poses[..., :3, 3] + times(self.rotations, links["center"])
        """Each link's centre of mass [m], (batch, links, 3)."""

    @cached_property
    def axes(self) -> Any:
        """Each node's twist for a unit velocity of its coordinate, (batch, nodes, 6)."""
        tree, R = self.tree, self.frames[..., :3, :3]
        along = times(R, tree["axis"] * tree["multiplier"][:, None])
        spin, pivot = (
            along * tree.turns[:, None],
            self.frames[..., :3, 3] + times(R, tree["anchor"]),
        )
        sliding = along * tree.moves_by(Movement.SLIDE)[:, None]
        return anp.concatenate([spin, _cross(pivot, spin) + sliding], axis=-1)

    def jacobians(self, points: Any, links: Any = slice(None)) -> Any:
        """Returns the velocities of `points` of these links and then the links' spins, for a unit
        velocity of each coordinate: (batch, links, 6, coordinates)."""
        tree = self.tree
        paths = tree.ancestry[tree.link_nodes[links], :, None] * tree.selection
        twists = anp.einsum("lnc,bni->blci", paths, self.axes)
        moving = twists[..., 3:] + _cross(twists[..., :3], points[:, :, None])
        return anp.swapaxes(anp.concatenate([moving, twists[..., :3]], axis=-1), 2, 3)

    def velocities(self, v: Any) -> tuple[Any, Any]:
        """Returns the velocity of each link's centre of mass [m/s], and its spin [rad/s]."""
        twists = self._summed(self._own_twists(v))
        return twists[..., 3:] + _cross(twists[..., :3], self.centers), twists[..., :3]

    @cached_property
    def inertias(self) -> Any:
        """Each link's inertia in the world's axes [kg m²], (batch, links, 3, 3)."""
        R = self.rotations
        return anp.matmul(anp.matmul(R, self.links["inertia"]), anp.swapaxes(R, 2, 3))

    def mass_matrix(self) -> np.ndarray:
        """Returns it without armature, and without a gradient."""
        moving, turning = np.split(self.jacobians(self.centers), 2, axis=2)
        found = np.einsum("l,blic,blid->bcd", self.links["mass"], moving, moving)
        return found + np.einsum("blic,blid->bcd", turning, self.inertias @ turning)

    def inverse_dynamics(self, v: Any, a: Any, gravity: Any) -> Any:
        """Returns the efforts that the links' inertia and weight need, (batch, coordinates)."""
        tree, own = self.tree, self._own_twists(v)
        carriers = anp.matmul(_carrying(tree), own)
        sweep = _cross(carriers[..., :3], own[..., 3:]) + _cross(carriers[..., 3:], own[..., :3])
        bias = anp.concatenate([_cross(carriers[..., :3], own[..., :3]), sweep], axis=-1)
        rates = self._summed(self._own_twists(a) + bias)
        (velocity, spin), centers = self.velocities(v), self.centers
        pull = rates[..., 3:] + _cross(rates[..., :3], centers) + _cross(spin, velocity) - gravity
        force = self.links["mass"][:, None] * pull
        torque = times(self.inertias, rates[..., :3]) + _cross(spin, times(self.inertias, spin))
        wrenches = anp.concatenate([torque + _cross(centers, force), force], axis=-1)
        borne = anp.matmul(tree.ancestry[tree.link_nodes].T, wrenches)
        return anp.sum(self.axes * borne, axis=-1) @ tree.selection

    def _own_twists(self, v: Any) -> Any:
        return self.axes * (v @ self.tree.selection.T)[..., None]

    def _summed(self, own: Any) -> Any:
        return anp.matmul(self.tree.ancestry[self.tree.link_nodes], own)


def passive_efforts(joints: Arrays, q: Any, v: Any, sliding: Any) -> Any:
    """Returns the efforts that overcome the joints' damping, springs and steady friction.
    `sliding` is the direction of each velocity, from -1 to 1."""
    excess = (joints["static"] - joints["coulomb"]) * anp.exp(
        -((v / joints["stribeck_velocity"]) ** 2)
    )
    lugre = (joints["coulomb"] + excess) * (getval(joints["bristle_stiffness"]) > 0)
    elastic = joints["stiffness"] * (q - joints["spring_rest"]) + joints["offset"]
    return joints["damping"] * v + (joints["friction"] + lugre) * sliding + elastic


def node_origins(tree: Tree, links: Arrays) -> tuple[Any, Any]:
    """Returns each node's rotation and shift [m] within its parent, before it moves."""
    rotation = anp.where(tree.is_first[:, None, None], links["rotation"][tree["link"]], np.eye(3))
    return rotation, links["shift"][tree["link"]] * tree.is_first[:, None]


def as_quaternions(R: Any) -> Any:
    """Returns the quaternions x, y, z, w of rotation matrices, (count, 4)."""
    trace = (R[:, 0, 0] + R[:, 1, 1] + R[:, 2, 2])[:, None, None]
    axial = anp.einsum("kij,pij->pk", CROSS, R)
    upper = R + anp.swapaxes(R, 1, 2) + (1 - trace) * np.eye(3)
    last = anp.concatenate([axial[:, None], 1 + trace], axis=2)
    # This is 4 q qᵀ, and its longest row is the most exact.
    outer = anp.concatenate([anp.concatenate([upper, axial[..., None]], axis=2), last], axis=1)
    rows = outer[np.arange(len(R)), np.einsum("pii->pi", getval(outer)).argmax(axis=1)]
    return rows / anp.sqrt(anp.sum(rows**2, axis=1, keepdims=True))


def times(matrices: Any, vectors: Any) -> Any:
    return anp.sum(matrices * vectors[..., None, :], axis=-1)


def _cross(a: Any, b: Any) -> Any:
    """Returns a × b. Autograd's own cannot broadcast."""
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def _homogeneous(rotations: Any, shifts: Any) -> Any:
    last = np.broadcast_to(np.eye(4)[3], (*shifts.shape[:-1], 1, 4))
    return anp.concatenate(
        [anp.concatenate([rotations, shifts[..., None]], axis=-1), last], axis=-2
    )


def _carrying(tree: Tree) -> np.ndarray:
    """Returns which nodes' twists sweep each node's axis. A ball's axes do not sweep each other."""
    found = tree.ancestry - np.eye(len(tree.nodes))
    for node in np.flatnonzero(tree.moves_by(Movement.BALL_AXIS)):
        found[node] = found[node - 1]
    return found
