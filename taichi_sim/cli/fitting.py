"""The command that fits a material to its test curves."""

from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from taichi_sim.cli import options as o
from taichi_sim.errors import InputError


def _tests(name: str, text: str) -> Any:
    return typer.Option(name, metavar="CURVE", help=f"{text} It may be repeated.")


def material(
    curves: Annotated[
        list[Path] | None,
        typer.Argument(metavar="CURVE...", help="Tables of uniaxial tension or compression."),
    ] = None,
    biaxial: Annotated[list[Path] | None, _tests("--biaxial", "An equibiaxial test.")] = None,
    planar: Annotated[list[Path] | None, _tests("--planar", "A test in pure shear.")] = None,
    model: Annotated[
        str, typer.Option(help="neo_hookean, mooney_rivlin, yeoh, gent or ogden.")
    ] = "yeoh",
    up_to: Annotated[
        float | None, typer.Option(metavar="STRAIN", help="Leave out greater strains. 100% is 1.")
    ] = None,
    area: Annotated[
        float | None, typer.Option(help="The cross-section [m²], for a table of force.")
    ] = None,
    length: Annotated[
        float | None, typer.Option(help="The gauge length [m], for a table of extension.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default output/NAME_MODEL.png.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace any file by the plot.")] = False,
    as_json: o.Json = False,
    debug: o.Debug = False,
) -> None:
    """Fit a model of rubber to test curves, check its stability, plot it, and print the YAML."""
    with o.exit_status(debug):
        from taichi_sim.api.materials import fit_material
        from taichi_sim.scene.tables.curves import Specimen

        given = {"uniaxial": curves, "biaxial": biaxial, "planar": planar}
        if not (files := [(test, file) for test, own in given.items() for file in own or ()]):
            raise InputError("needs the file of a test curve", key="material")
        plot = plot or Path("output", f"{files[0][1].stem}_{model}.png")
        summary = fit_material(files, model, up_to, Specimen(area, length), plot, force)
        o.warn(summary["warnings"])
        lines = [
            f"# {each['test']}, to a strain of {each['strain']:.0%}: "
            f"off by {each['relative_error']:.1%}"
            for each in summary["curves"]
        ]
        lines.append(f"# plotted in {' '.join(str(plot).splitlines())}")
        text = yaml.safe_dump(
            summary["material"], sort_keys=False, default_flow_style=True, width=999
        )
        o.report(summary, [*lines, f"material: {text.strip()}"], as_json, False)
