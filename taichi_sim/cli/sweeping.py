"""The command that runs a file with many values."""

from pathlib import Path
from typing import Annotated, Any

import typer

from taichi_sim.cli import options as o
from taichi_sim.errors import InputError

Varied = Annotated[
    list[str] | None,
    typer.Option("--vary", metavar="PATH=A,B,C", help="Repeat it for every combination."),
]
Seeds = Annotated[int | None, typer.Option(min=1, metavar="N", help="Vary `seed` from 0 to N - 1.")]
Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Tasks at a time; by default the cores, or 1 on a GPU."),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="Threads for each task; by default its share of the cores."),
]


def sweep(
    file: Annotated[Path, typer.Argument(metavar="SCENE|JOB", help="A scene or a job in YAML.")],
    vary: Varied = None,
    seeds: Seeds = None,
    workers: Workers = None,
    scheduler: o.Scheduler = None,
    output: o.Output = None,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.auto,
    threads: Threads = None,
    force: Annotated[bool, typer.Option("--force", help="Do the finished tasks again.")] = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Run a scene or a job with many values and tabulate the results. Finished tasks are kept."""
    with o.exit_status(debug):
        from taichi_sim.api.progress import progress_bar
        from taichi_sim.machine import usable_cores
        from taichi_sim.runs.claims import claimed
        from taichi_sim.runs.folders import RESULTS
        from taichi_sim.sweeps.crews import dask_crew, local_crew
        from taichi_sim.sweeps.placement import faster_device
        from taichi_sim.sweeps.sweeping import Sweep, require_own
        from taichi_sim.sweeps.tasks import plan_tasks

        o.require_one_pool(workers, scheduler)
        varied = _parse_varied(file, vary or [], seeds)
        folder = output or Path("output") / f"{file.stem}_sweep"
        overrides = o.parse_settings(settings)
        tasks, name = plan_tasks(file, overrides, varied, precision.value), device.value
        if name == "auto" and not scheduler and workers != 1:
            name = "cpu" if workers else faster_device(file, overrides, tasks)
        room = max(usable_cores() // (threads or 1), 1) if name == "cpu" else 1
        workers = workers or min(room, len(tasks))
        threads = threads or (1 if scheduler else max(usable_cores() // workers, 1))
        options = ["--device", name, "--precision", precision.value, f"--threads={threads}"]
        crew = dask_crew(scheduler, options) if scheduler else local_crew(workers, options)
        require_own(folder)
        with claimed(folder):
            work = Sweep(tasks, folder, force)
            with progress_bar("sweeping", len(work.missing), not quiet) as advance:
                summary = work.run(crew, advance)
        counts = ", ".join(f"{count} {status}" for status, count in summary["tasks"].items())
        lines = [f"{counts}; {summary['computed']} computed now. See {folder / RESULTS}"]
        o.report(summary, lines, as_json, quiet)
        if summary["tasks"].keys() != {"done"}:
            o.warn([f"not all tasks are done ({counts}); {RESULTS} says why"])
            raise typer.Exit(o.FAILED)


def _parse_varied(file: Path, settings: list[str], seeds: int | None) -> dict[str, list[Any]]:
    from taichi_sim.scene.document import open_document, parse_value
    from taichi_sim.scene.loading import is_job

    varied: list[tuple[str, Any]] = []
    for setting in settings:
        path, _, values = (part.strip() for part in setting.partition("="))
        if not (path and values):
            raise InputError(
                f"'{setting}' is not PATH=A,B,C", key="--vary", fix="Try air.drag=0,1."
            )
        varied.append((path, parse_value(f"[{values}]", f"--vary {path}")))
    if seeds:
        varied.append(("scene.seed" if is_job(open_document(file)) else "seed", list(range(seeds))))
    if not varied:
        raise InputError("there is nothing to vary", fix="Give --vary PATH=A,B,C or --seeds N.")
    if len(dict(varied)) < len(varied):
        raise InputError("names one path twice", key="--vary")
    return dict(varied)
