"""The error of a solved step, over the error that `solver.accuracy` allows it."""

import numpy as np

from taichi_sim.contact.kernels.barrier import REBOUND
from taichi_sim.contact.kernels.sticking import FAINT, SUMS
from taichi_sim.kernels.launch import NONE
from taichi_sim.model.model import Model
from taichi_sim.model.signals import POSES
from taichi_sim.scene.solver_settings import SolverSettings
from taichi_sim.solvers.implicit.step import ImplicitStep

RELATIVE, LEAST_TRAVEL = 0.01, 1e-3
"""`accuracy: auto` is this fraction of how far the bodies have gone. That distance counts as at
least `LEAST_TRAVEL` times their size, and at most their size."""
SMOOTH_SHARE, CONTACT_SHARE = 1e-3, 0.25
"""The least share of the accuracy that one step may use. Where contact holds a body, errors die
away and do not add up, and no share in proportion to a step's length could resolve an impact."""
FOR_GRADIENTS = 100
"""A parameter shifts a vibration's phase in proportion to its cycles, so the vibration's share of a
gradient is about this many times its share of the motion."""
WIDEST_TURN = 0.2
"""The most that a rigid body turns in a step [rad]. It then rolls 0.3% too far."""
STEPS_PER_FRAME = 64
"""Whatever a frame can show is resolved, even below a subsystem's `least_step`."""
FINEST = 1e-6
"""The least error that `auto` asks of a step, as a fraction of the bodies' size."""


class ErrorEstimate:
    def __init__(self, model: Model) -> None:
        scene = model.scene
        given = scene.solver or SolverSettings()
        self._given = given.accuracy if isinstance(given.accuracy, float) else None
        self._refinement = given.refinement
        self._is_for_gradients = model.steps_are_for_gradients
        self._size = max(float(np.ptp(body.rest.bounds, axis=0).max()) for body in model.bodies)
        self._span = scene.duration + scene.settle
        self._bodies = np.repeat(
            range(len(model.bodies)), [len(body.sizes) for body in model.bodies]
        )
        system = model.system
        self._is_lone_solid = (
            system.has_continuum and len(model.bodies) == 1 and not system.obstacles
        )
        self._noise = _noise_of(model, self._size)
        least = min(each.least_step(model.parameters.numbers) for each in model.system.subsystems)
        self._least_step = (
            least and not self._given and min(least, 1 / (STEPS_PER_FRAME * scene.fps))
        )

    def accuracy(self, travel: float = 0.0) -> float:
        """Returns the accuracy [m], once the bodies have gone as far as `travel` [m]."""
        return self._given or RELATIVE * float(
            np.clip(travel, LEAST_TRAVEL * self._size, self._size)
        )

    def of_motion(self, step: ImplicitStep) -> float:
        """Returns the error of a step in time."""
        is_touching = np.any(_loads(step))
        share = max(step.dt / self._span, CONTACT_SHARE if is_touching else SMOOTH_SHARE)
        allowed = share * self._accuracy_after(step)
        if not self._given:
            finer = FOR_GRADIENTS if self._is_for_gradients and not is_touching else 1
            allowed = max(max(allowed, FINEST * self._size) / finer, self._noise)
        errors = np.linalg.norm(_truncation(step), axis=1)
        if is_touching:
            np.maximum(errors, _unchecked(step), out=errors)
        carriers = step.assembly.surfaces.carriers
        turns = np.linalg.norm(step.q[carriers.nodes[:, 1]], axis=1) / carriers.levers
        turning = (turns[carriers.first_body :].max(initial=0) / WIDEST_TURN) ** 2
        error = self._size_of(step, errors * step.free.any(axis=1)) / allowed
        if self._least_step and not is_touching:
            # Scheduled steps are short where a signal is fast.
            least = min(self._least_step, step.scheduled.length / 4)
            error = min(error, (step.dt / least) ** 2)
        return self._refinement * max(error, turning)

    def of_friction(self, step: ImplicitStep) -> float:
        """Returns the error of a static step, which has none but that of friction's lag."""
        accuracy = self._accuracy_after(step) / self._refinement
        if not np.any(loads := _loads(step)):
            return 0.0
        error = (slid := _slid(step)).max()
        if self._is_lone_solid:
            # Where its walls barely touch, the missing friction is too weak to move it. By virtual
            # work, it errs by that friction's work over twice the stored energy.
            both = loads.sum(axis=0)
            work = slid @ (both + both[both > 0].mean())
            stored = max(abs(step.first_energy or 0.0), abs(step.energy))
            moved = self._size_of(step, np.linalg.norm(step.q - step.first, axis=1))
            travel = step.numbers[step.assembly.travel.new]
            error = min(error, travel**2 * work / max(2 * stored * moved, 1e-300))
        return float(error) / accuracy

    def has_impact(self, step: ImplicitStep) -> bool:
        """Returns whether contact has changed a body's velocity so much that BDF2, which gives back
        a third of that, would make it rebound faster than the contact's own damping does."""
        surfaces, loads = step.assembly.surfaces, _loads(step).sum(axis=0)
        loaded = surfaces.holding[loads > FAINT * step.numbers[surfaces.holding_masses]]
        if not len(loaded):
            return False
        is_touching = np.isin(step.at.owners, surfaces.points_of(loaded))
        change = np.linalg.norm(step.q - step.guess, axis=1) * is_touching / step.dt
        return self._size_of(step, change) > 2 * REBOUND

    def _accuracy_after(self, step: ImplicitStep) -> float:
        start, travel = step.scheduled.world.start, step.assembly.travel
        moved = step.q - step.first
        moved[: len(start)] = step.q[: len(start)] - start
        step.numbers[travel.new] = max(
            float(step.numbers[travel.old]), self._size_of(step, np.linalg.norm(moved, axis=1))
        )
        return self.accuracy(float(step.numbers[travel.new]))

    def _size_of(self, step: ImplicitStep, values: np.ndarray) -> float:
        """Returns the largest of the bodies' root mean squares, weighted by mass."""
        masses, bodies = step.scheduled.world.masses, self._bodies[step.at.owners]
        squares = np.bincount(bodies, masses * values**2)
        return float(np.max(squares / np.bincount(bodies, masses))) ** 0.5


def _noise_of(model: Model, size: float) -> float:
    """Returns how far [m] recorded pins and colliders jitter from one scheduled step to the next.
    Shorter steps would follow that noise, and come no nearer to the true motion."""
    signals, times, found = model.system.signals, model.schedule.step_times, [0.0]
    for key in (key for key in signals.tables if key[-1] in POSES and len(times) > 3):
        jerks = np.diff(signals.sample(key, model.parameters.numbers, times), 3, axis=0)
        scale = 1.0 if key[-1] == "motion" else np.radians(size)
        found.append(2 * scale * float(np.median(np.linalg.norm(jerks, axis=1))))
    return max(found)


def _truncation(step: ImplicitStep) -> np.ndarray:
    """Estimates the truncation error [m], from how the accelerations have changed (Milne 1926)."""
    numbers, history = step.numbers, step.assembly.accelerations
    surprise = step.q - numbers[step.at.guess]
    numbers[history.new] = now = surprise * ((1 + step.is_second_order) / step.dt**2)
    return (now - numbers[history.old]) * step.dt**2 / 2 if step.is_second_order else surprise / 2


def _loads(step: ImplicitStep) -> np.ndarray:
    """Returns the contact load [N] on each vertex that holds a slip, before the step and after."""
    return step.numbers[SUMS.field(step.assembly.surfaces.sums, "loads").T]


def _slid(step: ImplicitStep) -> np.ndarray:
    """Estimates how far those vertices have slid for want of friction, which lags its load [m]."""
    (before, now), assembly = _loads(step), step.assembly
    first, last = (assembly.proximity.positions(step.numbers, q) for q in (step.first, step.q))
    moved, both = np.linalg.norm((last - first)[assembly.surfaces.holding], axis=1), before + now
    if step.at.model.system.has_continuum:
        # A solid's walls may go far together, and hardly slide.
        sliding = step.numbers[SUMS.field(assembly.surfaces.sums, "sliding")]
        moved = np.minimum(moved, sliding / (both + 1e-300))
    return moved * np.abs(now - before) / (both + both[both > 0].mean())


def _unchecked(step: ImplicitStep) -> np.ndarray:
    """Returns `_slid` by node. In time, that is no more than the missing friction would change."""
    surfaces, masses = step.assembly.surfaces, step.scheduled.world.masses
    points, (before, now) = surfaces.points_of(surfaces.holding), _loads(step)
    own, found = points != NONE, np.zeros(len(masses))
    most = np.abs(now - before)[own] * step.dt**2 / (2 * masses[points[own]])
    np.maximum.at(found, points[own], np.minimum(_slid(step)[own], most))
    return found
