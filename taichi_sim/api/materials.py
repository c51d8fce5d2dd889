"""Fitting a material to the files of its tests."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from taichi_sim.errors import InputError
from taichi_sim.materials.fitting import FITTED, TESTS, Curve, fit, furthest_of
from taichi_sim.runs.drafts import drafts_for, require_free
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.tables.curves import FEWEST_ROWS, Specimen, read_curve
from taichi_sim.viz.plots import plot_curves

POOR = 0.1
"""The relative error above which a fit gets a warning."""
MARK = {"Software": "taichi-sim material"}


def fit_material(
    files: Sequence[tuple[str, Path]],
    model: str,
    up_to: float | None,
    specimen: Specimen,
    plot: Path,
    force: bool,
) -> dict[str, Any]:
    """Fits `model` to pairs of a test's name and its file, plots that, and returns a summary."""
    if model not in FITTED:
        raise InputError(f"cannot fit '{model}'", key="--model", fix=suggest(model, FITTED))
    for name, value in {"up-to": up_to, **specimen._asdict()}.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"must be above 0, but is {value:g}", key=f"--{name}")
    if plot.suffix.lower() != ".png":
        raise InputError("must end in .png", file=plot)
    require_free(plot, force or _is_our_plot(plot))
    curves = [_curve(test, file, up_to, specimen) for test, file in files]
    found = fit(model, curves)
    if not found.shear_modulus > 0:
        raise InputError(
            f"has no stiffness at rest as {model}", file=files[0][1], fix="Try another --model."
        )
    errors, furthest = [found.error(each) for each in curves], furthest_of(curves)
    ranges = {test: found.stable_range(test, furthest) for test in TESTS}
    limits = [
        f"{test} {end - 1:+.0%}"
        for test, ends in ranges.items()
        for end in ends
        if abs(math.log(end)) < 0.99 * math.log(furthest)
    ]
    warnings = [f"the fit is unstable beyond these strains: {', '.join(limits)}"] * bool(limits)
    if max(errors) > POOR:
        warnings.append(f"the fit is off by {max(errors):.0%}. Try another --model, or --up-to.")
    names = [file.name for _, file in files]
    with drafts_for(plot) as drafts:
        figure = plot_curves(names, curves, [found.stresses(each) for each in curves], model)
        figure.savefig(drafts / plot.name, format="png", metadata=MARK)
        (drafts / plot.name).replace(plot)
    return {
        "material": found.as_material(curves),
        "relative_error": max(errors),
        "curves": [
            {
                "file": str(file),
                "test": test,
                "strain": float(np.abs(own.stretches - 1).max()),
                "relative_error": error,
            }
            for (test, file), own, error in zip(files, curves, errors, strict=True)
        ],
        "stable_strains": {test: [end - 1 for end in ends] for test, ends in ranges.items()},
        "plot": str(plot),
        "warnings": warnings,
    }


def _curve(test: str, file: Path, up_to: float | None, specimen: Specimen) -> Curve:
    stretches, stresses = read_curve(file, specimen)
    kept = np.abs(stretches - 1) <= (up_to or np.inf) * (1 + 1e-9)
    if np.sum(kept & (stresses != 0)) < FEWEST_ROWS - 1:
        raise InputError(f"leaves too few rows of {file}", key="--up-to", fix="100% is 1.")
    return Curve(test, stretches[kept], stresses[kept])


def _is_our_plot(file: Path) -> bool:
    try:
        with Image.open(file) as picture:
            return MARK.items() <= picture.info.items()
    except OSError:
        return False
