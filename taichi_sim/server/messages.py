"""The messages that a client may send. docs/server.md describes the protocol."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from taichi_sim.errors import InputError

PROTOCOL = 1
MAX_MESSAGE_BYTES = 2**20
_Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e15, le=1e15)]
ByPaths = dict[str, _Number | list[_Number] | list[list[_Number]]]


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class StepMessage(_Message):
    type: Literal["step"]
    frames: Annotated[int, Field(ge=1)] = 1
    controls: ByPaths = {}


class SetMessage(_Message):
    type: Literal["set"]
    controls: ByPaths = {}
    parameters: ByPaths = {}


class ResetMessage(_Message):
    type: Literal["reset"]
    parameters: ByPaths = {}


class DragMessage(_Message):
    type: Literal["drag"]
    body: str
    point: Annotated[int, Field(ge=0)] = 0
    to: list[_Number]


class SeekMessage(_Message):
    type: Literal["seek"]
    time: _Number


class BareMessage(_Message):
    type: Literal["play", "pause", "get", "release", "surfaces"]


Message = StepMessage | SetMessage | ResetMessage | DragMessage | SeekMessage | BareMessage
_ANY: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def parse_message(text: str | bytes) -> Message:
    if isinstance(text, bytes):
        raise InputError("a message must be text: a JSON object with a `type`")
    try:
        return _ANY.validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        key, cause = ".".join(map(str, first["loc"][1:3])), first["msg"]
        if len(first["loc"]) > 2 and first["loc"][1] in ("controls", "parameters"):
            cause = "must be a number of a size up to 1e15, or a list of them"
        raise InputError(cause, key=key or None) from None
