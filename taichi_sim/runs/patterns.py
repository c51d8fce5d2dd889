"""Writes an altered sewing pattern as GarmentCode's JSON, and as an SVG to print at full size."""

import json
from xml.sax.saxutils import escape

import numpy as np

from taichi_sim.geometry.panels import corners_of, outlines_of
from taichi_sim.scene.patterns import Pattern, read_json, read_pattern

GAP = 20.0
"""The space around each panel [mm]."""


def pattern_as_json(shape: Pattern) -> bytes:
    """Returns the shape's file with its corners moved. All its other keys stay."""
    data, source = read_json(shape.file), read_pattern(shape.file)
    waiting = corners_of(source, shape) * source.properties.units_in_meter
    for name, panel in source.pattern.panels.items():
        own, waiting = np.split(waiting, [len(panel.vertices)])
        written = data["pattern"]["panels"][name]
        written["vertices"] = own.round(9).tolist()
        for edge, entry in zip(panel.edges, written["edges"], strict=True):
            if edge.curvature and edge.curvature.type == "circle":
                ends = list(edge.endpoints)
                new, old = (
                    np.linalg.norm(np.subtract(*each[ends]))
                    for each in (own, np.array(panel.vertices))
                )
                entry["curvature"]["params"][0] *= new / old
    return json.dumps(data, indent=2).encode()


def pattern_as_svg(shape: Pattern) -> bytes:
    """Returns the panels side by side with the warp upright, along their seam lines."""
    source, parts, left, height = read_pattern(shape.file), [], GAP, 0.0
    for name, curves in outlines_of(source, corners_of(source, shape)).items():
        ring = 1000 * np.concatenate([curve[:-1:4] for curve in curves])
        x, y = ring.real - ring.real.min() + left, ring.imag.max() - ring.imag + GAP
        points = " ".join(f"{a:.2f},{b:.2f}" for a, b in zip(x, y, strict=True))
        label = escape("".join(filter(str.isprintable, name)))
        parts += [
            f'<polygon fill="none" stroke="black" stroke-width="0.5" points="{points}"/>',
            f'<text x="{left:.2f}" y="{GAP - 5}" font-size="10">{label}</text>',
        ]
        left, height = x.max() + GAP, max(height, y.max() + GAP)
    size = f'width="{left:.2f}mm" height="{height:.2f}mm" viewBox="0 0 {left:.2f} {height:.2f}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"]
    ).encode()
