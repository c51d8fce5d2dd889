"""Running a scene."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from taichi_sim.api.loading import as_scene
from taichi_sim.api.progress import progress_bar
from taichi_sim.backend import runtime
from taichi_sim.errors import (
    CrossingError,
    DivergenceError,
    InputError,
    InstabilityError,
    SceneWarning,
)
from taichi_sim.model.integrators import why_not_implicit
from taichi_sim.model.memory import require_room_for_frames
from taichi_sim.model.model import Model
from taichi_sim.model.timing import MAX_STEPS
from taichi_sim.rollout.batch import frames_of
from taichi_sim.rollout.tape import refuse_open_tape
from taichi_sim.rollout.world import (
    AS_STATED,
    STIFFENING,
    USUAL_STIFFENINGS,
    Continuation,
    World,
    stiffenings_for,
)
from taichi_sim.runs import manifest
from taichi_sim.runs.folders import VIDEO
from taichi_sim.runs.outputs import Results, writing
from taichi_sim.runs.recording import describe, record, run_files
from taichi_sim.runs.run import Run, load_run
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.frames import as_record
from taichi_sim.scene.keys import Key
from taichi_sim.scene.loading import Origin
from taichi_sim.scene.scene import Scene
from taichi_sim.solvers.base import Solver
from taichi_sim.solvers.factory import make_solver

MAX_HALVINGS = 2
"""How often an automatic time step is halved if it turns out to be unstable."""
IMPLICIT: dict[Key, Any] = {
    ("integrator",): "implicit",
    ("dt",): "auto",
    ("contact", "law"): "linear",
}
"""The changes to a scene whose explicit steps have failed."""


@dataclass(frozen=True)
class Destination:
    """The output folder, and whether to write a video and show progress."""

    folder: Path | None
    video: bool
    progress: bool


@contextmanager
def destination(
    results: Results,
    output: Path | str | None,
    *,
    force: bool,
    resume: bool = False,
    video: bool,
    progress: bool,
) -> Iterator[Destination]:
    refuse_open_tape("this")
    if resume and (force or output is None):
        raise InputError("needs an output folder, and cannot go with `force`", key="resume")
    if video and output is None:
        raise InputError("needs an `output` folder to go into", key="video")
    with (
        nullcontext() if output is None else writing(Path(output), results, force, resume) as folder
    ):
        yield Destination(folder, video, progress)


def init(device: str = "auto", precision: str = "auto", threads: int | None = None) -> None:
    """Choose the device and precision. By default both are `auto`, or what `ti.init` has set up.

    Another device, f64 or a number of threads restarts Taichi, which invalidates every field,
    `Problem` and `Rollout` made before.
    """
    runtime.start(device, precision, threads)


def simulate(
    scene: Scene | Origin,
    output: Path | str | None = None,
    *,
    force: bool = False,
    video: bool = False,
    progress: bool = False,
) -> Run:
    """Run a scene. With `output`, the frames are streamed to that run folder."""
    return simulate_model(Model(as_scene(scene)), output, force, video, progress)


def simulate_model(
    model: Model, output: Path | str | None, force: bool, video: bool, progress: bool
) -> Run:
    solver = make_solver(model)
    require_room_for_frames(model, solver.runtime.dtype.itemsize, output)
    results = Results("run", run_files(model, video), [model.scene])
    with destination(results, output, force=force, video=video, progress=progress) as to:
        try:
            run = _run_stably(solver, to)
        except DivergenceError:
            with suppress(InputError):  # There may be no frames.
                film(to)  # The frames so far are the best clue to the cause.
            raise
        film(to)
    return load_run(output) if output is not None else run


def _run_stably(solver: Solver, to: Destination) -> Any:
    """Runs the scene, and again at half the step if unforeseen strains make `dt: auto` unstable.
    If that does not help, `integrator: auto` takes implicit steps."""
    model, halvings = solver.model, 0
    while True:
        try:
            run = run_model(solver, {}, to)
        except InstabilityError:
            halvings += 1
            is_spent = halvings > MAX_HALVINGS or model.schedule.steps << halvings > MAX_STEPS
            dt = model.schedule.dt / 2**halvings
            changes: dict[Key, Any] = {("dt",): dt}
            taken = f"{dt:.3g} s"
            if is_spent:
                changes, taken = IMPLICIT, "implicit steps"
            is_explicit = solver.model.scene.integrator != "implicit"
            if model.scene.dt != "auto" or (
                is_spent and not (is_explicit and _may_be_implicit(model))
            ):
                raise
            shorter = Model(with_values(model.resolved({}), changes))
            cause = f"`auto` was unstable, so the run took {taken}. Give that to a job on it."
            shorter.warn([(("dt",), cause)], model.scene.source)
            solver = make_solver(shorter)
        else:
            if halvings:
                warnings.warn(solver.model.warnings[-1], SceneWarning, stacklevel=4)
            return run


def run_model(
    solver: Solver,
    values: Mapping[str, Any],
    to: Destination,
    continuation: Continuation = AS_STATED,
) -> Any:
    """Simulates and records the frames. Returns a `Run`, or None if they went to a folder.

    Where something would pass through, it starts again with stiffer contact, and at last with the
    barrier of implicit steps.
    """
    first, own = solver.model, (solver, values, to, continuation)
    attempt = 0
    while True:
        try:
            run = _run_once(*own)
        except CrossingError as error:
            most = USUAL_STIFFENINGS + 1
            if not (may_be_implicit := _may_be_implicit(first)):
                most = stiffenings_for(first, World.of(solver, values, continuation).numbers)
            if (attempt := attempt + 1) > most:
                raise
            scene = first.resolved(values, continuation.sharpening, continuation.smoothing)
            firmer = _firmer(scene, attempt, may_be_implicit and attempt == most, error)
            own = make_solver(firmer), {}, to, AS_STATED
        else:
            if attempt:
                warnings.warn(own[0].model.warnings[-1], SceneWarning, stacklevel=5)
            return run


def _may_be_implicit(model: Model) -> bool:
    return model.is_integrator_automatic and not why_not_implicit(model.system)


def _firmer(scene: Scene, attempt: int, is_implicit: bool, error: CrossingError) -> Model:
    """Returns the model for a later `attempt` at a resolved scene, in which `error` occurred."""
    stiffness = cast(float, scene.contact.stiffness) * STIFFENING**attempt
    changes: dict[Key, Any] = {("dt",): cast(float, scene.dt) / STIFFENING ** (attempt / 2)}
    changes["contact", "stiffness"], taken = stiffness, f"a `contact.stiffness` of {stiffness:.3g}"
    if is_implicit:
        changes, taken = IMPLICIT, "implicit steps"
    model = Model(with_values(scene, changes))
    cause = f"'{error.body}' would have passed through {error.other}, so the run took {taken}"
    model.warn([(("contact",), cause)])
    return model


def _run_once(
    solver: Solver, values: Mapping[str, Any], to: Destination, continuation: Continuation
) -> Any:
    model, device = solver.model, solver.runtime
    world = World.of(solver, values, continuation)
    facts: dict[str, Any] = {"device": device.device, "precision": device.precision}
    facts |= describe(model, world.numbers) | {"warnings": model.warnings + solver.warnings}

    own = (each.monitors(world.numbers, world.inputs) for each in model.system.subsystems)
    monitors, known = [*chain(*own), *solver.monitors()], facts["warnings"]

    def frames() -> Iterator[np.ndarray]:
        times = model.schedule.frame_times
        with progress_bar("simulating", len(times) - 1, to.progress) as advance:
            for frame in frames_of(world):
                if frame.index:
                    advance()
                for monitor in monitors:
                    facts.update(monitor.see(frame))
                facts["warnings"] = known + [each.warning for each in monitors if each.warning]
                yield as_record(frame.stored(), device.dtype)

    scene = model.scene_with(world.numbers, continuation.smoothing)
    run = record(frames(), scene, facts, model, world.numbers, to.folder)
    for message in facts["warnings"][len(known) :]:
        warnings.warn(message, SceneWarning, stacklevel=3)
    return run


def film(to: Destination) -> None:
    if to.folder and to.video:
        from taichi_sim.api.rendering import render  # It is slow to import.

        manifest.claim(to.folder, [VIDEO])
        render(to.folder, to.folder / VIDEO, progress=to.progress)
