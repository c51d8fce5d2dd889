"""The base class and the field types from which the file formats are built."""

from collections.abc import Callable
from dataclasses import dataclass
from os.path import isfile
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.keys import Key, suggest

NOT_YET = "is not supported in this version"
LARGEST = 1e30
"""No number in a file may be larger, so that products of a few do not overflow."""


@dataclass(frozen=True)
class Context:
    """What validators need to know beyond their own value."""

    dimensions: int
    folder: Path


def refusal(cause: str, *key: str | int, fix: str = "") -> PydanticCustomError:
    """Returns an error for a validator to raise. `key` is relative to the validated value."""
    return PydanticCustomError("refusal", "{cause}", {"cause": cause, "key": key, "fix": fix})


def context(info: ValidationInfo) -> Context:
    assert isinstance(info.context, Context), "specs are made by taichi_sim.scene.loading"
    return info.context


class Spec(BaseModel):
    """A part of a file. It is immutable, and it refuses any key that it would not honour."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,  # Each spec would otherwise build all that it holds, on import.
    )

    reserved: ClassVar[tuple[str, ...]] = ()
    """Keys of the file format that this version does not implement."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key in cls.reserved:
                raise refusal(f"this key {NOT_YET}", key)
            if key not in known:
                raise refusal("unknown key", key, fix=suggest(key, known))
        return data


def physical(default: Any = ..., **options: Any) -> Any:
    """Declares a field that has a gradient, so that a job can make it a parameter."""
    return Field(default, json_schema_extra={"differentiable": True}, **options)


def is_physical(field: FieldInfo) -> bool:
    return isinstance(field.json_schema_extra, dict) and "differentiable" in field.json_schema_extra


def by_default(*components: float) -> BeforeValidator:
    """Gives a vector a default that is cut to the scene's dimensions."""

    def fill(value: Any, info: ValidationInfo) -> Any:
        return components[: context(info).dimensions] if value is None else value

    return BeforeValidator(fill)


def one_of(*types: str, key: str = "type") -> BeforeValidator:
    """Checks the key that selects among specs, since the other keys mean nothing if it is wrong."""

    def check(data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if key not in data:
            raise refusal(f"needs a `{key}`", fix=suggest("", types))
        if data[key] not in types:
            raise refusal(f"unknown {key} '{data[key]}'", key, fix=suggest(str(data[key]), types))
        return data

    return BeforeValidator(check)


def tag(name: str) -> str:
    """Names a member of a union so that `explain` can tell it from a key."""
    return f"<{name}>"


def choose(member: Callable[[Any], str]) -> Discriminator:
    """Selects a union's member up front, so that an error speaks of that member alone."""
    return Discriminator(lambda value: tag(member(value)))


def type_of(value: Any) -> str:
    """Returns the `type` of a mapping or a spec, and "constant" for anything else."""
    return str(value.get("type") if isinstance(value, dict) else getattr(value, "type", "constant"))


def explain(error: ValidationError) -> tuple[Key, str, str | None]:
    """Returns the key, the cause and the likely fix of the first fault."""
    first = error.errors()[0]
    details = first.get("ctx", {})
    key = tuple(part for part in first["loc"] if not str(part).startswith(("<", "[key]")))
    if first["type"] == "refusal":
        return key + details["key"], details["cause"], details["fix"] or None
    if first["type"] == "missing":
        return key, "is required but missing", None
    if first["type"] in ("model_type", "dict_type", "union_tag_invalid"):
        cause = "must be a mapping of keys to values"
    else:
        cause = first["msg"].replace("Input should", "must").replace("a valid tuple", "a list")
        cause = cause.replace("Tuple should", "must").replace("Dictionary should", "must")
        cause = cause.replace(" after validation", "").split(", unable to parse")[0]
    if first["type"] == "too_short":
        return key, cause, None
    given = "empty" if first["input"] is None else repr(first["input"])
    return key, f"{cause}, but is {given if len(given) < 60 else given[:57] + '...'}", None


def require_nested(values: Any, shape: tuple[int, ...], key: str) -> None:
    numbers = np.array(values, dtype=object)
    usable = (type(each) in (int, float) and abs(each) < LARGEST for each in numbers.flat)
    if numbers.shape != shape or not all(usable):
        raise refusal(f"must be numbers in nested lists of shape {shape}", key)


def _require_usable(value: Any) -> Any:
    if isinstance(value, bool):
        raise refusal(f"must be a number, but is {str(value).lower()}")
    if isinstance(value, int | float) and abs(value) > LARGEST:
        raise refusal(f"must be under 1e30 in size, but is {value}")
    return value


def _check_length(vector: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
    dimensions = context(info).dimensions
    if len(vector) != dimensions:
        fix = "For a plane scene, set `dimensions: 2`." if len(vector) == 2 else ""
        raise refusal(f"needs {dimensions} numbers, but has {len(vector)}", fix=fix)
    return vector


def _refuse_zero(vector: tuple[float, ...]) -> tuple[float, ...]:
    if not any(vector):
        raise refusal("is a direction, so it cannot be zero")
    return vector


def _find_file(path: Path, info: ValidationInfo) -> Path:
    file = context(info).folder / path
    if not isfile(file):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        raise refusal(f"there is no file {file}", fix="A path is relative to the file it is in.")
    return file.resolve()


def find_run(path: Path, info: ValidationInfo) -> Path:
    return _find_file(path / TRAJECTORY, info).parent


def _check_name(name: str) -> str:
    if not name or name != name.strip() or any(mark in name for mark in ".[]*<\n"):
        raise refusal(f"'{name}' cannot be a name", fix="Use none of . [ ] * < in a name.")
    return name


def _check_reference(text: str) -> str:
    if len(names := text.split(".")) > 2:
        raise refusal(f"'{text}' cannot be a name", fix="A link is written as robot.link.")
    return ".".join(map(_check_name, names))


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Number = Annotated[float, BeforeValidator(_require_usable)]
Count = Annotated[int, BeforeValidator(_require_usable)]
OneOrMany = Annotated[
    Annotated[Number, Tag(tag("one"))] | Annotated[tuple[Number, ...], Tag(tag("many"))],
    choose(lambda value: "many" if isinstance(value, list | tuple) else "one"),
]
Vector = Annotated[tuple[Number, ...], AfterValidator(_check_length)]
Direction = Annotated[Vector, AfterValidator(_refuse_zero)]
File = Annotated[Path, AfterValidator(_find_file)]
Text = Annotated[str, BeforeValidator(_number_as_text)]
Name = Annotated[Text, AfterValidator(_check_name)]
Reference = Annotated[Text, AfterValidator(_check_reference)]
"""A name, or `robot.link`."""
