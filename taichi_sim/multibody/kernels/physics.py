"""A multibody system in the form that the kernels read, and its pass."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.buffers import Shape, is_tensor, like, on_host
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.obstacles.layout import rows_for
from taichi_sim.contact.kernels.obstacles.passes import SerialPass
from taichi_sim.contact.kernels.obstacles.poses import PosedBodies
from taichi_sim.errors import InputError
from taichi_sim.geometry.distances import Sampled, depth_of
from taichi_sim.geometry.solids import Kind
from taichi_sim.kernels.contributors import DeviceTable
from taichi_sim.kernels.faults import SUNK, TOO_FAST
from taichi_sim.kernels.launch import Launch
from taichi_sim.kernels.state import StateLayout
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.inputs import Arrays, Inputs
from taichi_sim.model.steps import power_of_two
from taichi_sim.multibody.kernels import layout as records
from taichi_sim.multibody.kernels import step
from taichi_sim.multibody.kernels.layout import CONSTRAINT, ENTRY, JOINT_STATE, packed
from taichi_sim.multibody.kinematics import Kinematics
from taichi_sim.multibody.system import Multibody, without_prefix
from taichi_sim.multibody.tree import NO_NODE

BESIDE_SOFT = 2.0**-8
"""The share of `contact.smoothing` that hard contact takes, where that is the soft bodies'."""
ROUGHNESS = 0.3
"""The height of the false bumps on a sampled surface, in its cells."""
CLOSING = 1e9
"""The stiffness of a closure over the mass of all links [1/s²]."""
JOINT_FIELDS = {"joint_positions": "q", "joint_velocities": "v", "joint_efforts": "effort"}
_COUNTS = (
    "tree_size",
    "coordinate_count",
    "pair_count",
    "closure_count",
    "rigid_count",
    "tree_count",
)
_PLACES = ("first_joint", "first_wrench", "wrench_count")


@dataclass(frozen=True)
class MultibodyVariant(Variant):
    is_alone: bool
    """Whether no soft body and no spring acts on the links."""

    def own_records(self) -> dict[str, Record]:
        flat = dict.fromkeys(("tree_tables", "tree_grads"), Record(value=()))
        return flat | {"contact_samples": Record(at=(3,), inset=())}

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        names = "contact_samples", "tree_tables", *["tree_grads"] * backward
        counts = integers(*_COUNTS, *_PLACES, *records.STARTS, "constraint_room", "entry_room")
        own = {"tree_work": array_of(real), "lead": real, "hard_share": real}
        return rows_of(self, real, *names) | counts | own

    def stages(self, arguments: dict[str, Any]) -> Stages:
        launch = Launch(self, arguments)
        if launch.is_forward:  # The soft bodies' reactions are summed in the links' force sensors.
            return Stages(after_sensors=(SerialPass(launch, "tree_count", step.advance),))
        adjoint = SerialPass(launch, "tree_count", step.advance_adjoint)
        return Stages(after_placing=(adjoint,), places_obstacles=self.is_alone)


class MultibodyPhysics(PosedBodies):
    subsystem: Multibody

    def __init__(self, layout: StateLayout, multibody: Multibody) -> None:
        is_alone = not (multibody.system.soft_bodies or layout.common.coupled)
        super().__init__(layout, MultibodyVariant(layout.common, is_alone), multibody)
        system, tree, rows = multibody.system, multibody.tree, rows_for(JOINT_STATE, layout.state)
        first, free = layout.take_rows(tree.size * rows), tree.free_count
        own = JOINT_STATE, rows * layout.state.size
        self.state_fields |= {
            name: layout.field_of(field, first + free * rows, tree.size - free, *own)
            for name, field in JOINT_FIELDS.items()
        }
        self.state_fields["base_velocities"] = layout.field_of("v", first, free, *own)
        self._coordinates = [layout.field_of(name, first, tree.size, *own) for name in "qv"]
        self.recorded = [*JOINT_FIELDS] * (tree.size > free)
        closures = sum(map(len, multibody.closures))
        counts = {"node": len(tree.nodes), "coordinate": tree.size, "closure": closures}
        counts |= {"piece": len(system.obstacles), "pair": len(system.pairs)}
        starts, self._table_size = records.starts_of(records.TABLES, counts)
        work = records.work_counts(tree)
        work |= {"piece_work": counts["piece"], "pair_work": counts["pair"] + 1}
        starts |= records.starts_of(records.WORK, work)[0]
        self.capacities = {"constraint_room": 3 * tree.size + closures + 16}
        self.structure |= starts | {
            f"{name}_count": counts[name] for name in ("coordinate", "closure", "pair")
        }
        self.structure |= {
            "tree_count": 1,
            "tree_size": len(tree.nodes),
            "first_joint": first,
            "first_wrench": system.wrench_channels[0],
            "wrench_count": system.wrench_channels[1],
            "entry_room": 2 * int(tree.ancestry.sum(axis=1).max()),
            "lead": 0.0 if system.soft_bodies else 0.5,
            "hard_share": BESIDE_SOFT if system.soft_bodies else 1.0,
        }
        self._pieces = self._piece_numbers()
        self._pairs = self._pair_numbers()

    def tables(self) -> dict[str, DeviceTable]:
        return super().tables() | {"tree_tables": DeviceTable(self._table_size, "tree_grads")}

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        multibody, own = self.subsystem, inputs[self.subsystem]
        tree, links = multibody.tree, self._links(own)
        mounts, carriers = links["mount"] - self.origin, tree["link"][self._pieces["node"]]
        nodes = {"mount": mounts[tree["link"]], "sensor": multibody.sensors[tree["link"]]}
        ends = [[each.obstacles] * len(each) for each in multibody.closures]
        first, second = np.reshape([pair for each in ends for pair in each], (-1, 2)).T
        closing = CLOSING * power_of_two(float(np.sum(getval(links["mass"]))))
        masses = np.append(getval(links["felt_mass"]), np.inf)[self._pairs["links"]].min(axis=1)
        pairs = self._pairs | {"mass": 2 ** np.round(np.log2(masses))}
        tables = [
            records.node_table(tree, links, **nodes),
            records.coordinate_table(tree, without_prefix("joint", own)),
            packed(records.PIECE, len(carriers), **self._pieces, mount=mounts[carriers]),
            packed(records.PAIR, len(masses), **pairs, coefficients=own["coefficients"][:, :2]),
            packed(
                records.CLOSURE,
                len(first),
                ends=own["closures"],
                first=first,
                second=second,
                stiffness=closing,
            ),
        ]
        return {"tree_tables": {"value": anp.concatenate(tables)}}

    def scratch(self) -> dict[str, Shape]:
        each = CONSTRAINT.size + self.structure["entry_room"] * ENTRY.size
        size = self.structure["constraint_start"] + self.layout.capacities["constraint_room"] * each
        return {"tree_work": Shape(size, self.runtime.dtype)}

    def follow(self, states: Any, name: str, change: Any) -> None:
        """Gives the joints the velocities that come nearest to a `change` of the links' own."""
        multibody = self.subsystem
        if not (pushes := on_host(change)[..., multibody.points, :]).any():
            return
        if name != "v" or is_tensor(states):
            fix = "Set its joints' `position` and `velocity`, or its own, in `reset`."
            raise InputError("a body in joint coordinates cannot be moved point by point", fix=fix)
        if self.model.scene.is_implicit:  # Its links have velocities of their own.
            return
        tree, links = multibody.tree, self._links(self.model.inputs()[multibody])
        q, v = (each.of(states) for each in self._coordinates)
        for world in np.ndindex(q.shape[:-1]):
            posed = Kinematics(tree, links, q[world][None].astype(float))
            is_pushed = pushes[world].any(axis=1)
            rows = posed.jacobians(posed.centers)[0, is_pushed, : pushes.shape[-1]]
            rows = rows.reshape(-1, tree.size)
            mobile = np.linalg.pinv(posed.mass_matrix()[0]) @ rows.T
            impulses = np.linalg.lstsq(rows @ mobile, pushes[world][is_pushed].ravel(), 1e-2)[0]
            v[world] += like(states, mobile @ impulses)

    def cause(self, fault_kind: int) -> str:
        if fault_kind == TOO_FAST:
            return "it turns too far in one step. Give it a shorter `dt`, or gentler loads."
        if fault_kind != SUNK:
            return super().cause(fault_kind)
        return (
            "it is jammed: no motion was found that meets all its contacts, limits and imposed "
            "motions. If friction wedges it, lower that, or use `integrator: implicit`."
        )

    def _links(self, own: Arrays) -> Arrays:
        """Returns the links' numbers, with the roots measured from the kernels' origin."""
        tree, links = self.subsystem.tree, without_prefix("link", own)
        is_root = tree["parent"][tree.is_first, None] == NO_NODE
        return links | {"shift": links["shift"] - is_root * self.origin}

    def _piece_numbers(self) -> Arrays:
        multibody, system = self.subsystem, self.model.system
        nodes = np.array([multibody.node_of(at) for at in range(len(system.obstacles))], int)
        own = [system.force_sensors.index_of(each.key[:2]) for each in system.obstacles]
        return {"node": nodes, "sensor": np.array(own, int)}

    def _pair_numbers(self) -> Arrays:
        system, nodes = self.model.system, self._pieces["node"]
        first, second = ends = np.array(system.pairs, int).reshape(-1, 2).T
        solids = [each.solid for each in system.obstacles]
        has_edges = np.array([each.kind == Kind.BOX and each.half.any() for each in solids], bool)
        cells = np.array([each.step.max() if isinstance(each, Sampled) else 0.0 for each in solids])
        depths = np.array([depth_of(each) for each in solids])
        return {
            "first": first,
            "second": second,
            "start": self.sample_starts[first],
            "stop": self.sample_starts[first + 1],
            "has_edges": has_edges[ends].all(axis=0)
            & (first < second)
            & (self.model.dimensions == 3),
            "has_rims": np.array([each.kind == Kind.CYLINDER for each in solids], bool)[first]
            & (self.model.dimensions == 3),
            "roughness": ROUGHNESS * cells[ends].max(axis=0),
            "depth": depths[ends].min(axis=0),
            "links": np.where(nodes == NO_NODE, -1, self.subsystem.tree["link"][nodes])[ends].T,
        }
