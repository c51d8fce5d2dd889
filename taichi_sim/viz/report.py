"""Writes a job's report as one self-contained HTML page. All text in it is escaped."""

import base64
import json
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.model.binding import Binding
from taichi_sim.model.jobs import CaseModel
from taichi_sim.runs import folders
from taichi_sim.runs.run import load_run
from taichi_sim.scene.frames import TRAJECTORY, read_trajectory
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.loading import read_job
from taichi_sim.scene.writing import write_atomically
from taichi_sim.viz import plots
from taichi_sim.viz.fits import table_fits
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
            "Data and fit": _captioned(table_fits(folder, case, summary["parameters"])),
            "Sensors and fit": _captioned(comparisons(folder, case)),
            "Contact forces": _contact_forces(folder),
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


def _captioned(pictures: Iterable[tuple[str, bytes]]) -> Iterator[Html]:
    for caption, png in pictures:
        yield from (_tag("p", caption), _image(png, caption))


def _contact_forces(folder: Path) -> Iterator[Html]:
    runs = [load_run(folder / name) for name in (folders.INITIAL_RUN, folders.BEST_RUN)]
    peaks = Counter[str]()
    for run, name in zip(runs, (folders.INITIAL_RUN, folders.BEST_RUN), strict=True):
        if pairs := run.summary.get("contacts"):
            forces = read_trajectory(folder / name / TRAJECTORY)["contacts"]
            sizes = np.linalg.norm(forces, axis=2).max(axis=0)
            peaks |= Counter(dict(zip(map(":".join, pairs), sizes, strict=True)))
    if curves := {
        name: [np.linalg.norm(run.force(name), axis=1) for run in runs]
        for name, _ in peaks.most_common(plots.MAX_CURVES)
    }:
        caption = "The size of each pair's force, as a mean over each frame."
        yield from _captioned([(caption, plots.as_png(plots.plot_forces(runs[1].times, curves)))])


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
