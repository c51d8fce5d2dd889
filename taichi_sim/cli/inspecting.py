"""The commands that only read. None of them loads Taichi."""

import json
import shutil
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from taichi_sim.cli import options as o
from taichi_sim.errors import InputError

EXAMPLE_FOLDERS = ("scenes", "optimize", "viz", "assets", "examples")


class FileKind(str, Enum):
    scene = "scene"
    job = "job"


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A scene or a job in YAML.")],
    settings: o.Settings = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Validate a scene or a job without compiling; print sizes, time step, memory and warnings."""
    with o.exit_status(debug):
        from taichi_sim.api.checking import facts_about, model_in

        model = model_in(file, o.parse_settings(settings))
        summary = {"status": "valid", **facts_about(model)}
        o.warn(model.warnings)
        sizes = {name: value.size for name, value in model.parameters.initial.items()}
        o.report(summary, [f"{file} is valid", *_describe(summary, sizes)], as_json, quiet)


def _describe(summary: dict[str, Any], parameter_sizes: dict[str, int]) -> Iterator[str]:
    from taichi_sim.bodies.registry import BODY_KINDS

    for name, body in summary["bodies"].items():
        point_name = BODY_KINDS[body["type"]].spec.point_name
        points = f"{body['count']:,} {point_name}" if point_name else body["type"]
        points += f" in {body['elements']:,} elements" if "elements" in body else ""
        yield f"  body {name}: {points}, {body['mass']:.4g} kg"
    for name, size in parameter_sizes.items():
        yield f"  parameter {name}: {size} number{'s' * (size > 1)}"
    yield f"  integrator: {summary['integrator']}, because {summary['integrator_because']}"
    stable = f"stable up to {summary['stable_dt']:.3g} s" if summary["stable_dt"] else "at most"
    yield f"  time step: {summary['dt']:.3g} s ({stable})"
    yield f"  {summary['steps']:,} steps, {summary['frames']:,} frames"
    cause = summary["precision_because"]
    yield f"  precision: {summary['precision']}" + (f", because {cause}" if cause else "")
    run, gradient, file = (f"{size / 1e6:,.1f} MB" for size in summary["memory"].values())
    yield f"  memory: about {run} to run and {gradient} for a gradient; {file} on disk"
    yield from summary["advice"]


def examples(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Copy them here.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """List the bundled scenes, jobs and styles, or copy them into a folder."""
    with o.exit_status(debug):
        from taichi_sim.scene.styles import examples_folder

        root = examples_folder()
        names = sorted(
            file.relative_to(root).as_posix()
            for each in EXAMPLE_FOLDERS
            for file in (root / each).rglob("*.*")
            if "__pycache__" not in file.parts[len(root.parts) :]
        )
        about = {
            name: (root / name).read_text(encoding="utf-8").partition("\n")[0].strip('#" ')
            for name in names
            if name.endswith((".yaml", ".py"))
        }
        width = max(map(len, about)) + 2
        lines = [f"{name:<{width}}{text}" for name, text in about.items()]
        if folder is None:
            lines.append("`taichi-sim examples DIR` copies them into DIR.")
        else:
            _copy(root, names, folder, force)
            lines.append(f"They are in {folder}")
        o.report({"examples": about}, lines, as_json, quiet)


def _copy(root: Path, names: list[str], folder: Path, force: bool) -> None:
    try:
        existing = [name for name in names if (folder / name).exists()]
        same = [
            name for name in existing if (folder / name).read_bytes() == (root / name).read_bytes()
        ]
        if not force and (changed := sorted({*existing} - {*same})):
            fix = "Choose another folder, or replace it with --force."
            raise InputError(
                "exists, and differs from the example", file=folder / changed[0], fix=fix
            )
        for name in {*names} - {*same}:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, folder / name)
    except OSError as error:
        raise InputError(f"cannot take the examples: {error.strerror}", file=folder) from error


def schema(kind: Annotated[FileKind, typer.Argument(metavar="scene|job")]) -> None:
    """Print the JSON Schema of a file format, for completion in editors."""
    from taichi_sim.scene.schema import json_schema

    print(json.dumps(json_schema(kind.value), indent=2))
