"""The forces that a run records: on each pin and collider, and at contacts."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from taichi_sim.contact.obstacles import reference_to
from taichi_sim.model.assembly import Assembly
from taichi_sim.scene.keys import Key

KINDS = {"forces": "pin, collider or contact", "torques": "pin or collider"}
"""The kinds of sensor that record each series, for messages."""
_FORCE = np.repeat([1, 0], 3)


class ForceSensors:
    """The names of the recorded forces, and the map from the solver's sums to those forces.

    A pin goes by its own name, or by `body.pin` if a collider or another pin has the same name.
    A robot's fixed base goes by the robot's name.
    The contact force on `a` from `b` goes by `a:b`. The solver sums it in parts. First come the
    forces from each soft body on each of the `columns`, which are the soft bodies and then the
    obstacles. Then comes the force on the second piece of each rigid pair.
    """

    def __init__(self, system: Assembly) -> None:
        scene, self._system = system.scene, system
        pins = [key for body in system.soft_bodies for key in system.pin_keys(body)]
        self.keys: list[Key] = [*pins, *(("colliders", name) for name in scene.colliders)]
        self.keys += [body.key for body in system.bodies if body.rest.spec.is_mounted]
        uses = Counter(key[-1] for key in self.keys)
        self.names = [
            f"{key[1]}.{key[-1]}" if key[0] == "bodies" and uses[key[-1]] > 1 else str(key[-1])
            for key in self.keys
        ]
        self.columns = len(system.soft_bodies) + len(system.obstacles)
        self.soft_parts = len(system.soft_bodies) * self.columns
        self.parts = self.soft_parts + len(system.pairs)
        self.sum_count = len(self.names) + self.parts
        """The number of wrenches [N, N·m] that the solver sums: the `names`, then the parts."""

    def index_of(self, key: Key) -> int:
        """Returns the index of a collider's or a fixed base's sensor, or -1."""
        return self.keys.index(key) if key in self.keys else -1

    @cached_property
    def contacts(self) -> list[list[str]]:
        """The names of the pairs that may touch. It is lazy, being quadratic in the bodies."""
        return np.array([*map(reference_to, self._named)], object)[self._pairs[0]].tolist()

    @property
    def contact_keys(self) -> list[tuple[Key, Key]]:
        return [(self._named[a], self._named[b]) for a, b in self._pairs[0].tolist()]

    @cached_property
    def _named(self) -> list[Key]:
        """The bodies, the colliders and the links."""
        system, scene = self._system, self._system.scene
        keys: list[Key] = [
            (kind, name) for kind in ("bodies", "colliders") for name in getattr(scene, kind)
        ]
        return list(dict.fromkeys(keys + [body.key for body in system.obstacle_bodies]))

    @cached_property
    def force_names(self) -> list[str]:
        """The name of each row of `loads`. Only the leading rows, the `names`, have a torque."""
        return [*self.names, *contact_names(self.contacts)]

    def names_of(self, series: str) -> list[str]:
        """Returns the row names of the series "forces" or "torques"."""
        return self.force_names if series == "forces" else self.names

    def loads(self, sums: np.ndarray) -> np.ndarray:
        """Maps the solver's sums, (worlds, sum_count, 6), to wrenches, (worlds, force_names, 6)."""
        own, parts = np.split(sums, [len(self.names)], axis=1)
        contacts = _times(self._of_parts, parts) * _FORCE
        return np.concatenate([own, contacts, -contacts], axis=1)

    def loads_adjoint(self, grads: np.ndarray) -> np.ndarray:
        own, *contacts = np.split(
            grads, len(self.names) + np.array([0, len(self.contacts)]), axis=1
        )
        parts = _times(self._of_parts.T, (contacts[0] - contacts[1]) * _FORCE)
        return np.concatenate([own, parts], axis=1)

    @property
    def _of_parts(self) -> csr_array:
        return self._pairs[1]

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, csr_array]:
        """The pairs as indices into `_named`, (pairs, 2), and the matrix
        that sums each pair's force from the parts."""
        parts, on, by = self._parts()
        pairs = np.sort([on, by], axis=0)
        codes = pairs[0] * (pairs.max(initial=0) + 1) + pairs[1]
        _, firsts, rows = np.unique(codes, return_index=True, return_inverse=True)
        rows = firsts.argsort().argsort()[rows]  # in the order of their first parts
        signs = np.where(pairs[0] == on, 1, -1)
        return pairs.T[np.sort(firsts)], csr_array(
            (signs, (rows, parts)), (len(firsts), self.parts)
        )

    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the parts between two named objects: their indices, targets and sources."""
        system = self._system
        owners = [pair for each in system.soft_subsystems for pair in each.force_owners()]
        owners += [(each.key, each.key) for each in system.obstacles]
        things: list[Any] = [thing for thing, _ in owners]
        wholes = [whole for _, whole in owners]
        order = {key: at for at, key in enumerate(self._named)}
        places, wholly = (
            np.array([order.get(key[:length], -1) for key in things], np.intp)
            for length in (None, 2)
        )
        labels = {whole: at for at, whole in enumerate(wholes)}
        kin = np.array([labels[whole] for whole in wholes])
        by, on = np.indices((len(system.soft_bodies), self.columns)).reshape(2, -1)
        rigid = np.reshape(system.pairs, (-1, 2)).astype(int) + len(system.soft_bodies)
        on, by = np.append(on, rigid[:, 1]), np.append(by, rigid[:, 0])
        parts = np.flatnonzero((places[on] >= 0) & (places[by] >= 0) & (kin[on] != kin[by]))
        on, by = on[parts], by[parts]
        # A link's contact with anything but its own robot counts for that robot too.
        again = ((places != wholly)[on] | (places != wholly)[by]) & (wholly[on] != wholly[by])
        ends = (np.append(places[each], wholly[each[again]]) for each in (on, by))
        return np.append(parts, parts[again]), next(ends), next(ends)


def contact_names(contacts: list[list[str]]) -> list[str]:
    """Returns `a:b` for each pair, and then `b:a` for each."""
    return [f"{a}:{b}" for a, b in contacts] + [f"{b}:{a}" for a, b in contacts]


def _times(matrix: csr_array, vectors: np.ndarray) -> np.ndarray:
    """Applies `matrix` along the middle axis of `vectors`."""
    worlds, count, size = vectors.shape
    flat = vectors.swapaxes(0, 1).reshape(count, worlds * size)
    return (matrix @ flat).reshape(matrix.shape[0], worlds, size).swapaxes(0, 1)
