"""Sewing patterns, in the JSON format of GarmentCode (Korosteleva and Sorkine-Hornung 2023)."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from taichi_sim.errors import InputError
from taichi_sim.scene.keys import format_key, suggest
from taichi_sim.scene.shapes import Placed
from taichi_sim.scene.spec import LARGEST, File, Number, explain, physical, refusal
from taichi_sim.scene.text import read_text

Coordinate = Annotated[float, Field(gt=-LARGEST, lt=LARGEST)]
Point = tuple[Coordinate, Coordinate]


class _Entry(BaseModel):
    """Other programs keep keys of their own in these files, which have no bearing on the cloth."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Curvature(_Entry):
    type: Literal["quadratic", "cubic", "circle"]
    params: tuple[Any, ...]
    """A Bézier curve's control points, along the chord and to its left in its length. For a circle,
    its radius, whether the arc is the larger one, and whether it bulges to the right."""

    @model_validator(mode="before")
    @classmethod
    def _from_older_files(cls, data: Any) -> Any:
        return {"type": "quadratic", "params": [data]} if isinstance(data, list) else data

    @model_validator(mode="after")
    def _has_its_numbers(self) -> "Curvature":
        shape = {"quadratic": [2], "cubic": [2, 2], "circle": [0, 0, 0]}[self.type]
        rows = [each if isinstance(each, list) else [each] for each in self.params]
        is_finite = all(isinstance(x, int | float) and abs(x) < 1e9 for row in rows for x in row)
        if not is_finite or [len(row) for row in rows] != [each or 1 for each in shape]:
            raise refusal(f"are not those of a {self.type}", "params")
        return self


class Edge(_Entry):
    endpoints: tuple[int, int]
    curvature: Curvature | None = None


class SewingPanel(_Entry):
    vertices: tuple[Point, ...] = Field(min_length=2)
    edges: tuple[Edge, ...] = Field(min_length=2)
    translation: tuple[Coordinate, Coordinate, Coordinate] = (0, 0, 0)
    rotation: tuple[float, float, float] = (0, 0, 0)

    @model_validator(mode="after")
    def _is_a_loop(self) -> "SewingPanel":
        ends = [each.endpoints for each in self.edges]
        for index, (start, end) in enumerate(ends):
            if not 0 <= min(start, end) <= max(start, end) < len(self.vertices):
                raise refusal("names a vertex that is not there", "edges", index)
            if start != ends[index - 1][1]:
                raise refusal("does not start where the edge before it ends", "edges", index)
            if self.vertices[start] == self.vertices[end]:
                raise refusal("has no length", "edges", index)
        return self


class StitchSide(_Entry):
    panel: str
    edge: int

    def __str__(self) -> str:
        return f"edge {self.edge} of '{self.panel}'"


class Pieces(_Entry):
    panels: dict[str, SewingPanel] = Field(min_length=1)
    stitches: tuple[
        tuple[StitchSide, StitchSide] | tuple[StitchSide, StitchSide, Literal["right_wrong"]], ...
    ] = ()

    @model_validator(mode="after")
    def _stitches_join_edges(self) -> "Pieces":
        taken: dict[StitchSide, int] = {}
        for index, stitch in enumerate(self.stitches):
            for side in stitch[:2]:
                if side.panel not in self.panels:
                    cause = f"names the panel '{side.panel}', which is missing"
                    raise refusal(cause, "stitches", index, fix=suggest(side.panel, self.panels))
                if not 0 <= side.edge < (count := len(self.panels[side.panel].edges)):
                    cause = f"cannot close: it names {side}, which has only {count} edges"
                    raise refusal(cause, "stitches", index)
                if side in taken:
                    cause = f"cannot close: {side} is already in stitch {taken[side]}"
                    raise refusal(cause, "stitches", index)
                taken[side] = index
        return self


class Properties(_Entry):
    units_in_meter: float = Field(100, gt=0)
    curvature_coords: Literal["relative"] = "relative"
    normalize_panel_translation: Literal[False] = False
    normalized_edge_loops: bool = False
    """Whether all panels' edges run the same way round, as seen from outside the garment."""


class PatternFile(_Entry):
    pattern: Pieces
    properties: Properties = Properties()


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"is not readable JSON: {error}", file=file) from error


def read_pattern(file: Path) -> PatternFile:
    try:
        return PatternFile.model_validate(read_json(file))
    except ValidationError as error:
        key, cause, fix = explain(error)
        own = tuple(part for part in key if not str(part).startswith("tuple["))
        raise InputError(cause, file=file, key=format_key(own), fix=fix) from None


class Pattern(Placed):
    """Flat panels, sewn around the scene's colliders. The warp runs along each panel's y."""

    type: Literal["pattern"]
    file: File
    """A sewing pattern in GarmentCode's JSON."""
    edge_length: Number = Field(0.015, gt=0)
    """The size of the triangles [m]."""
    scale: tuple[Annotated[Number, Field(gt=0)], Annotated[Number, Field(gt=0)]] = physical(
        (1.0, 1.0)
    )
    """Factors on every panel's width and height."""
    offsets: tuple[tuple[Number, Number], ...] = physical(())
    """A move [m] of each corner after `scale`, panel by panel in the file's order; by default 0."""

    @model_validator(mode="after")
    def _offsets_fit(self) -> "Pattern":
        count = sum(len(each.vertices) for each in read_pattern(self.file).pattern.panels.values())
        if self.offsets and len(self.offsets) != count:
            cause = f"needs a row for each of the {count} corners, but has {len(self.offsets)}"
            raise refusal(cause, "offsets")
        return self.model_copy(update={"offsets": self.offsets or ((0.0, 0.0),) * count})
