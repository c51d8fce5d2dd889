"""The commands that simulate. Each checks its input before it loads Taichi."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from taichi_sim.cli import options as o
from taichi_sim.errors import DivergenceError

SceneFile = Annotated[Path, typer.Argument(metavar="SCENE", help="A scene in YAML.")]
JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A job in YAML.")]


def run(
    file: SceneFile,
    output: o.Output = None,
    video: o.Video = False,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.auto,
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

        from taichi_sim.api.running import init, simulate_model

        init(device.value, precision.value, threads)
        folder = output or _default_folder(file, "run")
        with _summary_even_if_diverged(folder, as_json):
            summary = simulate_model(model, folder, force, video, not quiet).summary
        took = f"{summary['steps']:,} steps in {summary['seconds']:.1f} s on {summary['device']}"
        o.report(summary, [f"{took}; {summary['frames']} frames are in {folder}"], as_json, quiet)


def optimize(
    file: JobFile,
    output: o.Output = None,
    video: o.Video = False,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.auto,
    threads: o.Threads = None,
    force: o.Force = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from where the output folder ends.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Spread the cases and worlds over N processes."),
    ] = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Solve an inverse problem and write a job folder."""
    with o.exit_status(debug):
        o.require_one_pool(workers, scheduler)
        loss = load_loss(file, settings, device, precision, threads, to_search=True)

        from taichi_sim.api.solving import solve_loss
        from taichi_sim.optimize.spreading import spread

        folder = output or _default_folder(file, "job")
        with (
            spread(loss, workers, scheduler, precision.value, threads),
            _summary_even_if_diverged(folder, as_json),
        ):
            result = solve_loss(
                loss, folder, force=force, resume=resume, video=video, progress=not quiet
            )
        o.report(
            result.summary,
            _describe_result(result, loss.cases[0].case.terms, folder),
            as_json,
            quiet,
        )


def load_loss(
    file: Path,
    settings: list[str] | None,
    device: o.Device,
    precision: o.Precision,
    threads: int | None,
    to_search: bool = False,
) -> Any:
    from taichi_sim.model.jobs import build_job
    from taichi_sim.scene.loading import read_job

    prepared = build_job(read_job(file, o.parse_settings(settings)))
    prepared.require_influence()
    o.warn(prepared.warnings)
    if to_search:
        prepared.prepare_for_search()

    from taichi_sim.backend import runtime
    from taichi_sim.optimize.loss import Loss
    from taichi_sim.rollout.checkpoints import Checkpoints

    runtime.start(device.value, precision.value, threads)
    return Loss(prepared, Checkpoints())


def _default_folder(file: Path, kind: str) -> Path:
    from taichi_sim.runs.outputs import default_folder

    return default_folder(file, kind)


@contextmanager
def _summary_even_if_diverged(folder: Path, as_json: bool) -> Iterator[None]:
    from taichi_sim.runs.folders import UNFINISHED
    from taichi_sim.runs.summary import read_summary

    try:
        yield
    except DivergenceError:
        if (folder / UNFINISHED).is_dir():
            folder /= UNFINISHED
        o.report(
            read_summary(folder),
            [f"What came before the divergence is in {folder}"],
            as_json,
            False,
        )
        raise
    except KeyboardInterrupt:
        if (folder / UNFINISHED).is_dir():
            o.warn([f"{folder} keeps its earlier results; the new are in {folder / UNFINISHED}"])
        raise


def _describe_result(result: Any, terms: dict[str, Any], folder: Path) -> Iterator[str]:
    import numpy as np

    def show(value: Any, form: str = ".5g") -> str:
        if value is None:
            return "?"
        numbers = np.array(value, dtype=float)
        if numbers.size > 24:
            return f"{numbers.size:,} numbers from {numbers.min():.5g} to {numbers.max():.5g}"
        text = np.array2string(numbers, formatter={"all": f"{{:{form}}}".format})
        return " ".join(text.replace("+nan", "?").replace("nan", "?").split())

    summary = result.summary
    yield (
        f"loss {result.initial_loss:.5g} -> {result.best_loss:.5g} in {summary['iterations']} "
        f"iterations and {summary['seconds']:.0f} s ({summary['stopped_because']})"
    )
    for name, term in terms.items():
        if term.unit:
            scale, unit = (1000, "mm") if term.unit == "m" else (1, term.unit)
            size = scale * math.sqrt(max(summary["terms"][name], 0))
            yield f"  {name}: {size:.3g} {unit} RMS" + " in each coordinate" * (term.unit == "m")
    if result.best_loss > result.initial_loss:  # A layout may have been sharpened too soon.
        yield "  That is worse than the start: give it more iterations."
    for name, case in summary.get("cases", {}).items():
        losses = f"{show(case['initial_loss'])} -> {show(case['best_loss'])}"
        yield f"  case {name}{' (held out)' * case['held_out']}: {losses}"
    errors, shifts = summary.get("standard_errors", {}), summary.get("shifts", {})
    for name, value in result.parameters.items():
        line = f"  {name} = {show(value)}"
        if name in shifts:
            larger = np.abs(np.array([errors[name], shifts[name]], dtype=float)).max(axis=0)
            moved = f"{summary['refinement']}: {show(shifts[name], '+.2g')}"
            line += (
                f" ± {show(larger, '.2g')} ({moved}; standard error {show(errors[name], '.2g')})"
            )
        elif name in errors:
            line += f" ± {show(errors[name], '.2g')}"
        yield line
    if "thresholded_loss" in summary:
        files = ", ".join(summary["designs"]) or "thresholded.yaml"
        yield f"  as it can be made ({files}): loss {show(summary['thresholded_loss'])}"
    yield f"The results are in {folder}"
