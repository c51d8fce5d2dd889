"""The commands that simulate. Each checks its input before it loads Taichi."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from taichi_sim.cli import options as o
from taichi_sim.errors import DivergenceError, InputError

SceneFile = Annotated[Path, typer.Argument(metavar="SCENE", help="A scene in YAML.")]
JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A job in YAML.")]


def run(
    file: SceneFile,
    output: o.Output = None,
    video: o.Video = False,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.f32,
    threads: o.Threads = None,
    force: o.Force = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Simulate a scene and write a run folder."""
    with o.exit_status(debug):
        from taichi_sim.model.model import Model
        from taichi_sim.scene.loading import read_scene

        model = Model(read_scene(file, o.parse_settings(settings)))
        o.warn(model.warnings)

        from taichi_sim.api.running import Destination, init, run_model
        from taichi_sim.engine.stepper import Stepper

        init(device.value, precision.value, threads)
        stepper, folder = Stepper(model), output or _default_folder(file)
        to = Destination.prepared(model.scene, folder, force, video, not quiet)
        with _summary_even_if_diverged(folder, as_json):
            summary = run_model(stepper, {}, to).summary
        took = f"{summary['steps']:,} steps in {summary['seconds']:.1f} s on {summary['device']}"
        o.report(summary, [f"{took}; {summary['frames']} frames are in {folder}"], as_json, quiet)


def optimize(
    file: JobFile,
    output: o.Output = None,
    video: o.Video = False,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.f32,
    threads: o.Threads = None,
    force: o.Force = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
    resume: Annotated[bool, typer.Option("--resume", hidden=True)] = False,
) -> None:
    """Solve an inverse problem and write a job folder."""
    with o.exit_status(debug):
        if resume:
            raise InputError("is not supported in this version", key="--resume")
        loss = _load_loss(file, settings, device, precision, threads)

        from taichi_sim.api.running import Destination
        from taichi_sim.api.solving import solve_loss

        folder = output or _default_folder(file)
        to = Destination.prepared(loss.job, folder, force, video, not quiet)
        with _summary_even_if_diverged(folder, as_json):
            result = solve_loss(loss, to)
        o.report(result.summary, _describe_result(result, folder), as_json, quiet)


def gradcheck(
    file: JobFile,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: Annotated[o.Precision, typer.Option("--precision", hidden=True)] = o.Precision.f64,
    threads: o.Threads = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Compare the adjoint with central differences in f64, parameter by parameter."""
    with o.exit_status(debug):
        if precision != o.Precision.f64:
            raise InputError("differences in f32 would measure only rounding", key="--precision")
        loss = _load_loss(file, settings, device, precision, threads)

        from taichi_sim.api.progress import progress_bar
        from taichi_sim.optimize.gradcheck import compare_gradients

        rows, lines = {}, [f"{'parameter':<20}{'adjoint':>17}{'differences':>17}{'error':>10}"]
        with progress_bar("checking", len(loss.job.parameters), not quiet) as advance:
            for each in compare_gradients(loss):
                numbers = {
                    key: getattr(each, key) for key in ("adjoint", "differences", "error", "step")
                }
                rows[each.parameter] = {"passed": each.passed} | {
                    key: value if math.isfinite(value) else None for key, value in numbers.items()
                }
                verdict = (
                    "ok"
                    if each.passed
                    else "FAILED"
                    if each.adjoint
                    else "FAILED: no effect on the loss"
                )
                derivatives = f"{each.adjoint:>17.8e}{each.differences:>17.8e}"
                lines.append(f"{each.parameter:<20}{derivatives}{each.error:>10.1e}  {verdict}")
                advance()
        passed = all(row["passed"] for row in rows.values())
        summary = {
            "status": "passed" if passed else "failed",
            "tolerance": each.tolerance,
            "parameters": rows,
        }
        o.report(summary, lines, as_json, quiet and passed)
        raise typer.Exit(0 if passed else o.FAILED)


def _load_loss(
    file: Path,
    settings: list[str] | None,
    device: o.Device,
    precision: o.Precision,
    threads: int | None,
) -> Any:
    from taichi_sim.model.jobs import build_job
    from taichi_sim.scene.loading import read_job

    prepared = build_job(read_job(file, o.parse_settings(settings)))
    o.warn(prepared.model.warnings)

    from taichi_sim.engine import runtime
    from taichi_sim.engine.checkpoints import Checkpoints
    from taichi_sim.optimize.loss import Loss

    runtime.start(device.value, precision.value, threads)
    return Loss(prepared, Checkpoints())


def _default_folder(file: Path) -> Path:
    return Path("output") / file.stem


@contextmanager
def _summary_even_if_diverged(folder: Path, as_json: bool) -> Iterator[None]:
    from taichi_sim.runs.folders import read_summary

    try:
        yield
    except DivergenceError:
        o.report(
            read_summary(folder),
            [f"What came before the divergence is in {folder}"],
            as_json,
            False,
        )
        raise


def _describe_result(result: Any, folder: Path) -> Iterator[str]:
    import numpy as np

    summary = result.summary
    yield (
        f"loss {result.initial_loss:.5g} -> {result.best_loss:.5g} in {summary['iterations']} "
        f"iterations and {summary['seconds']:.0f} s ({summary['stopped_because']})"
    )
    for name, value in summary["terms"].items():
        if name.startswith("track"):
            yield f"  {name}: {1000 * math.sqrt(value):.3g} mm RMS"
    for name, value in result.parameters.items():
        text = np.array2string(value, formatter={"all": "{:.5g}".format}, threshold=12)
        yield f"  {name} = {' '.join(text.split())}"
    yield f"The results are in {folder}"
