"""The JSON Schema of the two file formats."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from taichi_sim.scene.job import Job
from taichi_sim.scene.scene import Scene

_KEYWORDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


def json_schema(kind: str) -> dict[str, Any]:
    """Returns the schema for `kind`, which is "scene" or "job"."""
    schema = (Scene if kind == "scene" else Job).model_json_schema(schema_generator=_Described)
    return {"$schema": GenerateJsonSchema.schema_dialect, **_standard(schema)}


class _Described(GenerateJsonSchema):
    """Describes each key by its docstring. Pydantic would read those on every import."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        found, spec = super().model_schema(schema), schema["cls"]
        for name, field in spec.model_fields.items():
            owner = next(each for each in spec.__mro__ if name in inspect.get_annotations(each))
            text = _docstrings(inspect.getfile(owner)).get((owner.__name__, name))
            if text and (key := field.alias or name) in found["properties"]:
                found["properties"][key]["description"] = text
        return found


@cache
def _docstrings(file: str) -> dict[tuple[str, str], str]:
    """Returns the docstring after each annotated attribute, by its class's name and its own."""
    return {
        (node.name, ast.unparse(line.target)): inspect.cleandoc(str(after.value.value))
        for node in ast.walk(ast.parse(Path(file).read_bytes()))
        if isinstance(node, ast.ClassDef)
        for line, after in pairwise(node.body)
        if isinstance(line, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
    }


def _standard(node: Any) -> Any:
    """Renames limits such as `gt`, which pydantic leaves as they are on fields with validators."""
    if isinstance(node, dict):
        return {_KEYWORDS.get(key, key): _standard(value) for key, value in node.items()}
    return [_standard(item) for item in node] if isinstance(node, list) else node
