"""Robots, and any rigid bodies beside them, in implicit steps.

Contact and CCD need each link's pose as nodes. So a link is a rigid body, each joint has a node of
its own, and a stiff spring keeps the links where the joints' coordinates put them.
"""

from collections import defaultdict
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.robot.kernels import joints
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.kernels.energies import Batches, Energies
from taichi_sim.kernels.potentials import PAST, PointNodes
from taichi_sim.kernels.rules import RuleBatch
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import TermBatch
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.steps import power_of_two
from taichi_sim.multibody.kernels.layout import COORDINATE, coordinate_table
from taichi_sim.multibody.kernels.physics import MultibodyPhysics
from taichi_sim.multibody.kernels.rotations import OVERLAP, rotation_batches
from taichi_sim.multibody.kinematics import as_quaternions
from taichi_sim.multibody.system import without_prefix
from taichi_sim.multibody.tree import COORDINATE_DEFAULTS, NO_NODE, Movement

JOINING = 1e8
"""The stiffness of a joint over its robot's mass [1/s²]. It gives by 0.1 µm under that weight."""
NO_COORDINATE = -1


class RobotEnergies(Energies):
    def __init__(
        self, physics: MultibodyPhysics, at: StepInputs, points: PointNodes, carriers: Carriers
    ) -> None:
        self._multibody = multibody = physics.subsystem
        self._at, self._carriers, self._tree = at, carriers, multibody.tree
        self._first = multibody.system.obstacle_bodies[0].points.start
        robots = [at.model.body_of(each.points.start) for each in multibody.bodies]
        masses = at.model.inputs().mass
        self._stiffness = np.array(
            [JOINING * power_of_two(masses[each.points].sum()) for each in robots]
        )
        self._reach = np.array([np.ptp(each.rest.bounds, axis=0).max() / 2 for each in robots])
        own = self._lay_out_joints()
        self.batches = rotation_batches(
            at, carriers, lambda inputs: inputs[multibody]["link_inertia"]
        )
        self.batches += own + self._joinings()
        solid = [
            each
            for each in multibody.bodies
            if any(
                own.key == each.key and not own.solid.is_ghost for own in multibody.system.obstacles
            )
        ]
        self.overlap = OVERLAP * min(
            float(each.sizes[0]) ** (1 / 3) for each in solid or multibody.bodies
        )
        self.friction = lambda inputs: inputs[multibody]["coefficients"][:, 0]

    def _lay_out_joints(self) -> Batches:
        """Gives each joint a node, and returns what acts on those."""
        at, tree, free = self._at, self._tree, self._tree.free_count
        leaders = tree.selection.argmax(axis=0)
        firsts = [
            each
            for each in range(free, tree.size)
            if tree["movement"][leaders[each]] != Movement.BALL_AXIS
        ]
        movements, links = (tree[name][leaders[firsts]] for name in ("movement", "link"))
        columns = np.array(firsts, int)[:, None] + np.arange(3)
        columns[movements != Movement.BALL, 1:] = NO_COORDINATE
        given = without_prefix("joint", at.model.inputs()[self._multibody])
        is_imposed, channels = (
            np.append(given[name], 0)[columns].astype(int) for name in ("is_imposed", "channel")
        )
        nodes = at.nodes(self._first + links, (columns != NO_COORDINATE) & (is_imposed == 0))
        levers = np.where(movements == Movement.SLIDE, 1.0, self._reach[links])
        self._joints = {
            first: (node, lever) for first, node, lever in zip(firsts, nodes, levers, strict=True)
        }
        if not firsts:
            return Batches()

        def by_node(indices: np.ndarray, spare: np.ndarray) -> np.ndarray:
            return np.append(indices, spare[0])[
                np.where(columns == NO_COORDINATE, -1, columns - free)
            ]

        fields = {
            name: at.field(f"joint_{field}")
            for name, field in (("q", "positions"), ("v", "velocities"), ("effort", "efforts"))
        }
        fields |= {name: at.history(tree.size - free) for name in ("last_dq", "last_dv", "slip")}
        old = {name: by_node(each.old, at.zeros) for name, each in fields.items()}
        new = {name: by_node(each.new, at.unused) for name, each in fields.items()}
        node = {
            name: getattr(at, name)[nodes] for name in ("X", *PAST, "guess", "target", "gradient")
        }
        drives = np.where(channels[..., None] > 0, at.now[channels][..., ::2], at.zeros[0])
        idle = COORDINATE.pack(
            1,
            float,
            **{
                name: each
                for name, each in COORDINATE_DEFAULTS.items()
                if name in COORDINATE.shapes
            },
        )
        numbers = at.constant(lambda inputs: anp.concatenate([self._coordinates(inputs), idle]))[
            columns
        ]
        own = {
            "lever": levers,
            "is_imposed": is_imposed,
            "firmness": self._stiffness[links] * levers**2,
        }
        carried, motion = (
            {"carried": at.reserve(len(nodes), 3)},
            np.where(is_imposed, drives[..., 0], at.zeros[0]),
        )
        rows, axes = np.nonzero(np.append(given["is_dry"], 0)[columns])
        rubbing = {"friction": numbers[rows, axes, COORDINATE.offsets["friction"]]}
        rubbing["slips"] = np.where(np.eye(3)[0], old["slip"][rows, axes, None, None], at.zeros[0])
        picks = {"lever": levers[rows], "pick": np.eye(3)[axes]}
        return Batches(
            [
                RuleBatch(
                    at.runtime,
                    joints.extrapolate,
                    len(nodes),
                    old | {"motion": motion},
                    node | carried,
                    own,
                )
            ],
            [
                TermBatch(
                    at,
                    joints.resistance,
                    nodes[:, None],
                    carried | {"numbers": numbers, "drives": drives},
                    new,
                    own,
                ),
                TermBatch(
                    at,
                    joints.dry_friction,
                    nodes[rows, None],
                    rubbing,
                    {"slip": new["slip"][rows, axes]},
                    picks,
                ),
            ],
            [RuleBatch(at.runtime, joints.advance, len(nodes), old | node, new, own)],
        )

    def _coordinates(self, inputs: Inputs) -> Any:
        table = coordinate_table(self._tree, without_prefix("joint", inputs[self._multibody]))
        return anp.reshape(table, (-1, COORDINATE.size))

    def _joinings(self) -> Batches:
        """Returns the springs between the links, and what holds and reads the roots' mounts."""
        at, tree, carriers, multibody = self._at, self._tree, self._carriers, self._multibody
        parents = np.append(tree["link"], NO_NODE)[tree["parent"][tree.is_first]]
        by_count, movements = defaultdict(list), defaultdict(list)
        for index, each in enumerate(tree.nodes):
            if each.movement in (Movement.HINGE, Movement.SLIDE, Movement.BALL):
                movements[each.link].append(index)
        for link in range(len(parents)):
            if all(tree.nodes[each].coordinate >= tree.free_count for each in movements[link]):
                by_count[len(movements[link])].append(link)
        roots = [link for own in by_count.values() for link in own if parents[link] == NO_NODE]
        mounts = at.nodes(np.repeat(self._first + np.array(roots, int), 2), False).reshape(-1, 2)
        count, bodies = len(parents), slice(carriers.first_body, None)
        nodes = np.vstack([carriers.nodes[bodies], mounts])
        upright = at.constant(lambda _: np.tile(np.eye(3), (len(roots), 1, 1)))
        rotations, levers = (
            np.vstack([carriers.rotations[bodies], upright]),
            np.append(carriers.levers[bodies], np.ones(len(roots))),
        )
        centers = np.vstack(
            [
                at.constant(lambda inputs: inputs[multibody]["link_center"]),
                np.tile(at.zeros[:3], (len(roots), 1)),
            ]
        )
        is_root, parents[roots] = parents[:, None] == NO_NODE, count + np.arange(len(roots))

        def frames(inputs: Inputs) -> Any:
            own = without_prefix("link", inputs[multibody])
            return anp.concatenate(
                [as_quaternions(own["rotation"]), own["shift"] - is_root * own["mount"]], axis=1
            )

        kinds = {
            f"is_{each.name.lower()}": tree.moves_by(each)
            for each in (Movement.HINGE, Movement.SLIDE, Movement.BALL)
        }
        table = joints.MOVEMENT.pack(
            len(tree.nodes),
            float,
            **kinds,
            **{name: tree[name] for name in ("axis", "anchor", "multiplier", "shift")},
        )
        origins, terms = at.constant(frames), []
        for size, links in by_count.items():
            sides, moving = (
                np.column_stack([parents[links], links]),
                np.array([movements[each] for each in links], int),
            )
            own_nodes, own_levers = np.reshape(
                [self._joints[each] for each in tree["coordinate"][moving].flat],
                (len(links), size, 2),
            ).transpose(2, 0, 1)
            reads = {
                "rotations": rotations[sides],
                "centers": centers[sides],
                "origin": origins[links],
            }
            own = {"levers": np.hstack([levers[sides], own_levers]), "movements": table[moving]}
            own |= {"stiffness": self._stiffness[links], "reach": self._reach[links]}
            members = np.hstack([nodes[sides].reshape(-1, 4), own_nodes.astype(int)])
            terms.append(TermBatch(at, joints.joining(size), members, reads, own=own))
        places = at.constant(
            lambda inputs: (
                (inputs[multibody]["link_mount"][roots] - at.layout.origin)[:, None]
                * np.eye(2)[:, :1]
            )
        )
        held = {name: getattr(at, name)[mounts] for name in (*PAST, "target", "gradient")}
        loads = np.vstack([at.loads, at.unused[:6]])[multibody.sensors[roots]]
        return Batches(
            [RuleBatch(at.runtime, joints.hold_mount, len(roots), {"at": places}, held)],
            terms,
            [RuleBatch(at.runtime, joints.read_mount, len(roots), held, {"load": loads})],
        )
