"""A job as a function of its parameters."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import taichi as ti
from autograd.tracer import getval

from taichi_sim.backend.tape_fields import borrow_field
from taichi_sim.errors import CrossingError, DivergenceError, InputError
from taichi_sim.model.gradients import value_and_grad
from taichi_sim.model.jobs import CaseModel, JobModel
from taichi_sim.model.objectives.terms import Series
from taichi_sim.model.parameters import Values
from taichi_sim.rollout.backward import reads_loads
from taichi_sim.rollout.batch import Batch, batches_of, frames_of
from taichi_sim.rollout.checkpoints import Checkpoints
from taichi_sim.rollout.recording import IN_FIELDS, Recording, record
from taichi_sim.rollout.tape import refuse_open_tape
from taichi_sim.rollout.world import AS_STATED, Continuation, HostFields, World
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene
from taichi_sim.solvers.factory import make_solver

MAX_MESHES = 8
"""How many new meshes a case keeps."""

OwnObjective = Callable[[Recording, Any], None]
"""A user's objective, which launches kernels that add to a loss field."""


@dataclass(frozen=True)
class Evaluation:
    loss: float
    terms: dict[str, float]
    """The value of each term, without its weight."""
    gradient: Values
    """The gradient by parameter name, or empty if it was not requested."""


Candidate = tuple[Mapping[str, Any], Continuation]
"""Parameter values, and the continuation to evaluate them with."""


class Trial(NamedTuple):
    """One world of one case, at some values of the parameters."""

    case: "CaseLoss"
    values: Values
    """The parameters' values, and this world's draw of the uncertain ones."""
    continuation: Continuation

    def world(self) -> World:
        return World.of(self.case.solver, self.values, self.continuation)


Runner = Callable[[Callable[[Sequence[Trial]], list], Sequence[Trial]], list]
"""Applies a function that gives a result for each trial. It may do that in parts, elsewhere."""


def here(work: Callable[[Sequence[Trial]], list], trials: Sequence[Trial]) -> list:
    return work(trials)


class CaseLoss:
    """The loss of one case of a job, with that case's solver and recording."""

    def __init__(self, case: CaseModel, checkpoints: Checkpoints, own: OwnObjective | None) -> None:
        self.case = case
        self.solver = make_solver(case.model, len(case.draws))
        self._own = own
        self._checkpoints = checkpoints
        self._read = {name for term in case.terms.values() for name in term.names}
        self.reads_the_run = bool(self._read or own)
        self.recording = Recording(
            self.solver, {"probes", *self._read, *(IN_FIELDS if own else ())}
        )
        self._own_loss = borrow_field(self, self.solver.runtime, (), None) if own else None
        self._remeshed: list[CaseLoss] = []
        self.latest = self
        """The loss whose `recording` has the latest frames. See `meshed_for`."""
        # The weights' common factor is kept out of the solver, where it might not fit in f32.
        self.scale = 1.0 if own else max(map(abs, case.weights.values()), default=0) or 1.0

    def meshed_for(self, values: Mapping[str, Any]) -> "CaseLoss":
        """Returns the loss on the first mesh that `values` do not distort too much. If there is
        none, it adds one. So the loss is smooth as long as one mesh serves."""
        model, self.latest = self.case.model, self
        if not any(body.volume_mesh and body.rest.varied for body in model.bodies):
            return self
        numbers = model.parameters.apply(values, 1.0)
        try:
            if not (scene := model.laid_out_anew(numbers)):
                return self
            for each in (own for own in self._remeshed if not own.case.model.distorts(numbers)):
                self.latest = each
                return each
            case = CaseModel(self.case.job.model_copy(update={"scene": scene}), self.case.name)
        except InputError as error:
            cause = f"{error.key} {error.cause}."
            raise DivergenceError(model.bodies[0].name, 0.0, cause) from None
        case.model.is_differenced = model.is_differenced
        self.latest = CaseLoss(case, self._checkpoints, self._own)
        self._remeshed = [*self._remeshed[1 - MAX_MESHES :], self.latest]
        return self.latest

    def expect_gradient(self) -> None:
        if not self._own:  # What a user's kernels read shows only once they have run.
            self.solver.expect_vjp(reads_loads(self.case.model, self._read))

    def trials(self, values: Mapping[str, Any], continuation: Continuation) -> list[Trial]:
        """Returns its worlds at these values. Raises DivergenceError if they cannot be meshed."""
        meshed = self.meshed_for(values)
        own = meshed.case.model.parameters.completed(values)
        return [Trial(meshed, own | draw, continuation) for draw in meshed.case.draws]

    def evaluate(
        self, values: Mapping[str, Any], continuation: Continuation = AS_STATED
    ) -> Evaluation:
        return _unless_diverged(_evaluate([self], [(values, continuation)], None)[0])

    def sensitivities(
        self, values: Mapping[str, Any], continuation: Continuation
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the norms of the loss's gradient [1/m]: by each frame's whole state, (frames,),
        and by each position, (frames, points)."""
        model, world = self.case.model, World.of(self.solver, values, continuation)
        batch = Batch([world], self._checkpoints, [self.case.windows])
        (series,) = record(batch, [self.recording])
        batch.raise_failure()
        norms = np.zeros((2, len(model.schedule.frame_times), model.points))

        def on_frame(frame: int, grads: HostFields) -> None:
            norms[:, frame] = [
                np.linalg.norm(grads[name][0].astype(float), axis=1) for name in "xv"
            ]

        batch.gradients({0: self.judge(world, series, differentiate=True)[1]}, on_frame)
        norms[1] /= model.scene.duration
        return self.scale * np.sqrt(np.sum(norms**2, axis=(0, 2))), self.scale * norms[0]

    def judge(self, world: World, series: Series, differentiate: bool) -> tuple[Evaluation, Series]:
        """Evaluates the objective on recorded frames.

        Returns the evaluation, with only the gradient that does not pass through the simulation,
        and the seeds of the backward pass, divided by `scale`.
        """
        case, terms = self.case, dict[str, float]()
        self.recording.show(series, partial(Batch, [world], None, [case.windows]))

        def total(read: Series, numbers: Numbers) -> Any:
            values = {
                name: each.value(each.given(read), numbers) for name, each in case.terms.items()
            }
            terms.update((name, float(getval(each))) for name, each in values.items())
            return sum(case.weights[name] / self.scale * each for name, each in values.items())

        def traced(arrays: dict) -> Any:
            numbers = case.model.parameters.numbers_of(arrays, world.continuation.sharpening)
            return total({name: arrays[name,] for name in self._read}, numbers)

        if differentiate:
            # A series is keyed by a tuple, so that it cannot clash with a parameter's name.
            given = dict[Any, Any](world.values) | {(name,): series[name] for name in self._read}
            grads = value_and_grad(traced, given)[1]
        else:
            total(series, world.numbers)
        loss = sum(case.weights[name] * value for name, value in terms.items())
        if self._own:
            terms["own"] = self._run_own(self._own, differentiate)
            loss += terms["own"]
        if not differentiate:
            return Evaluation(loss, terms, {}), {}
        seeds: Series = self.recording.grads()
        for name in self._read:
            seeds[name] = seeds.get(name, 0) + grads[name,]
        direct = {name: self.scale * grads[name] for name in case.model.parameters.bindings}
        return Evaluation(loss, terms, direct), seeds

    def _run_own(self, own: OwnObjective, differentiate: bool) -> float:
        loss: Any = self._own_loss
        loss[None] = 0
        if differentiate:
            with ti.ad.Tape(loss):
                own(self.recording, loss)
        else:
            own(self.recording, loss)
        return float(loss[None])


class Loss:
    """A job's loss: the sum over the cases not held out, each averaged over its worlds."""

    def __init__(
        self,
        prepared: JobModel,
        checkpoints: Checkpoints,
        own: OwnObjective | None = None,
        runner: Runner = here,
    ) -> None:
        self.prepared, self.runner = prepared, runner
        self.job = prepared.job
        self.model = prepared.model
        self.own = own
        self.cases = [CaseLoss(case, checkpoints, own) for case in prepared.cases]
        self.counted = [each for each in self.cases if not each.case.held_out]
        self.checkpoints = checkpoints

    def evaluate(
        self,
        values: Mapping[str, Any],
        continuation: Continuation = AS_STATED,
        differentiate: bool = False,
    ) -> Evaluation:
        return _unless_diverged(self.evaluate_all([(values, continuation)], differentiate)[0])

    def evaluate_all(
        self, candidates: Sequence[Candidate], differentiate: bool
    ) -> list[Evaluation | DivergenceError]:
        """Evaluates the candidates in as few batches as their sizes allow."""
        checkpoints = self.checkpoints if differentiate else None
        return _evaluate(self.counted, candidates, checkpoints, self.runner)

    def fix_steps(self, continuation: Continuation) -> None:
        """Fixes any steps that are chosen by their error, to those of the initial values. So the
        loss does not jump where a line search or a difference would change them."""
        for each in self.counted:
            model, solver = each.case.model, cast(Any, each.solver)
            if model.scene.has_adaptive_steps and not (
                model.scene.solver and model.scene.solver.times
            ):
                values = model.parameters.initial | each.case.draws[0]
                with solver.fixing_steps():
                    deque(frames_of(World.of(solver, values, continuation)), 0)

    def of_scenes(self, scene_of: Callable[[CaseModel], Scene]) -> float:
        """Returns the loss with each case's scene replaced by `scene_of(case)`."""
        cases = (each.case.of_scene(scene_of(each.case)) for each in self.counted)
        return sum(CaseLoss(case, Checkpoints(), self.own).evaluate({}).loss for case in cases)


def _evaluate(
    cases: Sequence[CaseLoss],
    candidates: Sequence[Candidate],
    checkpoints: Checkpoints | None,
    runner: Runner = here,
) -> list[Evaluation | DivergenceError]:
    """Evaluates candidates, with gradients if given `checkpoints`. A divergence fails only one."""
    refuse_open_tape("a problem")
    trials, totals = dict[int, list[Trial]](), dict[int, Evaluation | DivergenceError]()
    for at, candidate in enumerate(candidates):
        try:
            trials[at] = [each for case in cases for each in case.trials(*candidate)]
        except DivergenceError as error:
            totals[at] = error
    found = iter(runner(partial(_run_trials, checkpoints), [*chain(*trials.values())]))
    for at, own in trials.items():
        parts = [(each.case.case, next(found)) for each in own]
        failures = (part for _, part in parts if isinstance(part, DivergenceError))
        totals[at] = next(failures, None) or total_of(parts)
    return [totals[at] for at in range(len(candidates))]


def _run_trials(
    checkpoints: Checkpoints | None, trials: Sequence[Trial]
) -> list[Evaluation | DivergenceError]:
    worlds = list[World | DivergenceError]()
    for trial in trials:
        try:
            worlds.append(trial.world())
        except DivergenceError as error:
            worlds.append(error)
    pairs = zip(worlds, trials, strict=True)
    owners = {world: trial.case for world, trial in pairs if isinstance(world, World)}
    found = _run_all(owners, checkpoints)
    return [found[each] if isinstance(each, World) else each for each in worlds]


def _run_all(owners: dict[World, CaseLoss], checkpoints: Checkpoints | None) -> dict[World, Any]:
    """Runs the worlds, and again with stiffer contact those in which something passed through."""
    found: dict[World, Any] = {}
    for some in batches_of(list(owners), checkpoints):
        found |= _run(some, [owners[each] for each in some], checkpoints)
    crossed = [each for each in found if isinstance(found[each], CrossingError)]
    if stiffer := {each.stiffened(): each for each in crossed if each.may_stiffen}:
        own = {each: owners[first] for each, first in stiffer.items()}
        again = _run_all(own, checkpoints)
        found |= {first: again[each] for each, first in stiffer.items()}
    return found


def _run(
    worlds: list[World], owners: list[CaseLoss], checkpoints: Checkpoints | None
) -> dict[World, Evaluation | DivergenceError]:
    if not any(each.reads_the_run for each in owners):
        return {
            world: each.judge(world, {}, bool(checkpoints))[0]
            for world, each in zip(worlds, owners, strict=True)
        }
    if checkpoints:
        owners[0].expect_gradient()
    batch, found, seeds = Batch(worlds, checkpoints, [each.case.windows for each in owners]), {}, {}
    for at, series in enumerate(record(batch, [each.recording for each in owners])):
        if at not in batch.failures:
            found[at], seeds[at] = owners[at].judge(worlds[at], series, bool(checkpoints))
    for at, gradient in batch.gradients(seeds).items() if checkpoints and seeds else ():
        direct = found[at].gradient
        direct |= {name: direct[name] + owners[at].scale * each for name, each in gradient.items()}
    return {worlds[at]: each for at, each in (found | batch.failures).items()}


def total_of(parts: list[tuple[CaseModel, Evaluation]]) -> Evaluation:
    loss = 0.0
    terms = defaultdict[str, float](float)
    gradient = defaultdict[str, Any](float)
    for case, part in parts:
        share = 1 / len(case.draws)
        prefix = "" if case.name == parts[0][0].name else f"{case.name}."
        loss += share * part.loss
        for name, value in part.terms.items():
            terms[prefix + name] += share * value
        for name, slope in part.gradient.items():
            gradient[name] = np.asarray(gradient[name] + share * slope)
    return Evaluation(loss, dict(terms), dict(gradient))


def _unless_diverged(found: Evaluation | DivergenceError) -> Evaluation:
    if isinstance(found, DivergenceError):
        raise found
    return found
