"""Writes a job's report as one self-contained HTML page. All text in it is escaped."""

import base64
import json
import warnings
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.model.binding import Binding
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.model import Model
from taichi_sim.model.objectives.measurements import is_of_joints, naming_markers, read_measurements
from taichi_sim.model.poses import axial
from taichi_sim.runs import folders
from taichi_sim.runs.run import Run, load_run
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.loading import read_job
from taichi_sim.scene.objectives import Track
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.scene.writing import write_atomically
from taichi_sim.viz import plots
from taichi_sim.viz.recordings import comparisons

LISTED_NUMBERS = 24
STYLE = """
body {font: 15px/1.5 system-ui, sans-serif; color: #27303c; max-width: 960px; margin: 2em auto}
h2 {border-bottom: 1px solid #d8dde4; margin-top: 1.6em}
img, video {max-width: 100%; display: block}
table {border-collapse: collapse}
th, td {padding: .15em 1.2em .15em 0; text-align: left}
.warning {color: #a33}
.bar {position: relative; display: inline-block; width: 180px; height: 6px; background: #d8dde4}
.bar {margin: 0 .6em}
.bar i {position: absolute; top: -3px; height: 12px; min-width: 4px; background: #9aa3b0}
.bar .best {background: #1f8ac8}
"""


class Html(str):
    """Trusted markup. Any other text is escaped."""


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    case = CaseModel(read_job(folder / folders.JOB))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The plots' font may lack a name's script.
        sections = {
            "Result": _result(folder, summary),
            "Before and after": _motion(folder),
            "Parameters": _parameters(case, summary),
            "Fields": _fields(case, summary),
            "Data and fit": _fits(folder, case),
            "Sensors and fit": _recordings(folder, case),
            "Verification": _verification(folder),
        }
        texts = {title: "\n".join(parts) for title, parts in sections.items()}
    name = folder.resolve().name
    head = '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
    head += f"{_tag('title', name)}\n<style>{STYLE}</style>\n"
    body = "".join(f"<h2>{title}</h2>\n{text}\n" for title, text in texts.items() if text)
    write_atomically(folder / folders.REPORT, f"{head}{_tag('h1', name)}\n{body}</html>\n")


def _result(folder: Path, summary: dict[str, Any]) -> Iterator[Html]:
    losses = f"from {_number(summary['initial_loss'])} to {_number(summary['best_loss'])}"
    took = f"{summary['iterations']} iterations and {summary['seconds']:.0f} s"
    yield _tag("p", f"The loss went {losses} in {took}: {summary['stopped_because']}.")
    if "thresholded_loss" in summary:
        yield _tag("p", f"As it can be made, its loss is {_number(summary['thresholded_loss'])}.")
    yield from (_tag("p", f"Warning: {each}", "warning") for each in summary["warnings"])
    yield _image((folder / folders.LOSS_PLOT).read_bytes(), "the loss")
    yield _table(["term", "value, without its weight"], summary["terms"].items())
    if cases := summary.get("cases"):
        rows = (
            (name, "yes" * each["held_out"], each["initial_loss"], each["best_loss"])
            for name, each in cases.items()
        )
        yield _table(["case", "held out", "before", "after"], rows)


def _motion(folder: Path) -> Iterator[Html]:
    for file in [
        each for name in (folders.VIDEO, folders.PREVIEW) if (each := folder / name).is_file()
    ][:1]:
        address = _address("video/mp4", file.read_bytes())
        yield Html(f'<video controls loop muted autoplay src="{address}"></video><br>')
    yield _image((folder / folders.PICTURE).read_bytes(), "the first and the last frame")


def _parameters(case: CaseModel, summary: dict[str, Any]) -> Iterator[Html]:
    rows, columns = [], {"standard_errors": "standard error"}
    if "shifts" in summary:
        columns = {"shifts": f"moves by ({summary['refinement']})"} | columns
    numbers = case.model.parameters.apply(summary["parameters"])
    for name, binding in case.model.parameters.bindings.items():
        start = binding.quantity.value
        best = np.array(summary["parameters"][name])
        if binding.spec.per:  # Show the field as simulated, and not the optimiser's variables.
            best = np.concatenate([numbers[key][used] for key, used, *_ in binding.targets])
        doubts = [
            np.array(summary.get(key, {}).get(name, np.full(best.shape, "")), dtype=object)
            for key in columns
        ]
        for index in np.ndindex(best.shape) if best.size <= LISTED_NUMBERS else [()]:
            errors = [each[index] if best.size <= LISTED_NUMBERS else "" for each in doubts]
            label = format_key((name, *index)) + (
                f" ({best.size:,} numbers)" if best.size > LISTED_NUMBERS else ""
            )
            rows.append(
                (
                    label,
                    _span(start[index]),
                    _span(best[index]),
                    *errors,
                    _bar(binding, index, best),
                )
            )
    yield _table(["parameter", "start", "best", *columns.values(), "within its bounds"], rows)


def _bar(binding: Binding, index: tuple, best: np.ndarray) -> Html:
    low, high = np.min(binding.low[index]), np.max(binding.high[index])
    if not binding.spec.bounds or low == high:
        return Html("")
    marks = ""
    scale = np.log if binding.spec.scale == "log" else np.asarray
    for kind, values in (("start", binding.quantity.value[index]), ("best", best[index])):
        first, last = (
            98 * (scale([np.min(values), np.max(values)]) - scale(low)) / (scale(high) - scale(low))
        )
        marks += f'<i class="{kind}" style="left: {first:.1f}%; width: {last - first:.1f}%"></i>'
    return Html(f'{_number(low)}<span class="bar">{marks}</span>{_number(high)}')


def _fields(case: CaseModel, summary: dict[str, Any]) -> Iterator[Html]:
    numbers = case.model.parameters.apply(summary["parameters"])
    for name, binding in case.model.parameters.bindings.items():
        for key, used, *_ in binding.targets if binding.spec.per else ():
            body = case.model.probes.bodies[str(key[1])]
            yield _tag("p", f"{name}: {format_key(key)}, in SI")
            yield _image(
                plots.as_png(
                    plots.plot_field(
                        body.positions[used],
                        numbers[key][used],
                        body.spacing,
                        binding.spec.scale == "log",
                    )
                ),
                name,
            )


def _fits(folder: Path, case: CaseModel) -> Iterator[Html]:
    runs = [load_run(folder / name) for name in (folders.INITIAL_RUN, folders.BEST_RUN)]
    for index, (site, spec) in enumerate(case.sites):
        if not isinstance(spec, Track):
            continue
        curves, table = {}, DataTable(spec.data)
        if is_of_joints(site, spec, table):
            continue
        measured = read_measurements(site, naming_markers(site, spec, table), table)
        if (
            any("." in measured.names[each] for each in measured.rows)
            and measured.series == "probes"
        ):
            continue  # A run does not store its links' origins.
        for thing, data in measured.rows.items():
            name = measured.names[thing]
            paths = [_recorded(run, measured.series, name) for run in runs]
            times = (
                data.times
                if spec.time is not None or spec.holds == "accelerations"
                else runs[0].times
            )
            before, after = (
                site.sampler(times, 2 * (spec.holds == "accelerations")) @ path for path in paths
            )
            if spec.relative:
                first = np.isnan(data.values).sum(axis=1).argmin()
                before, after = (
                    each - site.sampler(data.times[[first]]) @ each + data.values[first]
                    for each in (before, after)
                )
            curves[name] = data, Series(times, before), Series(times, after)
        if spec.time is None or measured.series != "probes":
            is_derived = spec.compare == "accelerations" != spec.holds
            figure = plots.plot_fit(curves, "m" if is_derived else measured.unit)
        else:
            figure = plots.plot_shape_fit(
                *(
                    np.vstack([each.values for each in kind])
                    for kind in zip(*curves.values(), strict=True)
                )
            )
        yield from (
            _tag(
                "p",
                f"track_{index}: {spec.data.name}"
                + " (the other cases are not drawn)" * bool(case.job.cases),
            ),
            _image(plots.as_png(figure), "the data and the fit"),
        )


def _recordings(folder: Path, case: CaseModel) -> Iterator[Html]:
    for caption, png in comparisons(folder, case):
        yield from (_tag("p", caption), _image(png, "the recording and the fit"))


def _recorded(run: Run, series: str, name: str) -> np.ndarray:
    if series == "forces":
        return run.force(name)
    if series == "torques":
        return axial(run.torque(name).reshape(len(run.times), -1))
    if name in run.summary["markers"]:
        return run.marker(name)
    model = Model(run.scene)
    masses = model.system.masses(model.parameters.numbers)[model.probes.bodies[name].points]
    return np.average(run.positions(name), axis=1, weights=masses)


def _verification(folder: Path) -> Iterator[Html]:
    if not (folder / folders.VERIFICATION).is_file():
        yield Html(
            "<p>Not done yet. <code>taichi-sim verify</code> on this folder adds it here.</p>"
        )
        return
    found = json.loads((folder / folders.VERIFICATION).read_text(encoding="utf-8"))
    verdict = "It passed: at least" if found["status"] == "passed" else "It failed: only"
    verdict += f" {found['survives']:.0%} of the gain survives."
    yield _tag("p", verdict, "warning" * (found["status"] != "passed"))
    rows = (
        (name, "", "", each["note"])
        if each["note"]
        else (name, each["initial_loss"], each["best_loss"], f"{each['survives']:.1%}")
        for name, each in found["variants"].items()
    )
    yield _table(["variant", "before", "after", "gain kept"], rows)


def _tag(name: str, content: Any, kind: str = "") -> Html:
    text = (
        content
        if isinstance(content, Html)
        else escape(content if isinstance(content, str) else _number(content))
    )
    return Html(f'<{name} class="{kind}">{text}</{name}>' if kind else f"<{name}>{text}</{name}>")


def _table(header: list[str], rows: Iterable[Iterable[Any]]) -> Html:
    lines = [
        "".join(_tag("th", each) for each in header),
        *("".join(_tag("td", each) for each in row) for row in rows),
    ]
    return _tag("table", Html("\n".join(f"<tr>{line}</tr>" for line in lines)))


def _image(png: bytes, description: str) -> Html:
    return Html(f'<img alt="{escape(description)}" src="{_address("image/png", png)}">')


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4g}"


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(_number(each) for each in (np.min(values), np.max(values))))
