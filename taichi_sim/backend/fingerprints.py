"""Text that identifies what a kernel is made from, so that it can be found without tracing it."""

import inspect
from enum import Enum
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from taichi._lib import core
from taichi.lang.matrix import MatrixType

from taichi_sim.backend.frontend import is_array_type

_PLAIN = (type(None), bool, int, float, str, bytes, range, slice, type(...))


class _UnknownError(Exception):
    """A value's behaviour does not follow from this package's source."""


def fingerprint(value: Any) -> str | None:
    """Returns text that differs between any two values that would trace differently.

    It is None if the value holds code from outside this package, such as a user's material. That
    may read any global or file, so only its trace can tell what it does.
    """
    try:
        return repr(_described(value, ()))
    except _UnknownError:
        return None


def _described(value: Any, within: tuple[int, ...]) -> Any:
    """`within` has the identities of the values that hold this one, which may form a circle."""
    if type(value) in _PLAIN or isinstance(value, np.number | np.bool_):
        return value
    if id(value) in within:
        return "the same as", within.index(id(value))
    if isinstance(value, core.DataType):
        return "type", value.to_string()
    kind, parts = _taken_apart(value)
    return kind, [_described(each, (*within, id(value))) for each in parts]


def _taken_apart(value: Any) -> tuple[str, Any]:
    """Returns the name of a value's kind, and the values that make it up."""
    kind = type(value)
    if kind in (tuple, list):
        return kind.__name__, value
    if kind is dict:
        return "dict", value.items()
    if kind in (set, frozenset):
        return "set", sorted(value, key=repr)
    if kind is np.ndarray:
        return str(value.dtype), (value.shape, value.tolist())
    if kind is partial:
        return "partial", (value.func, value.args, value.keywords)
    if kind is MethodType:
        return "method", (value.__func__, value.__self__)
    if kind is CodeType:
        return "code", (value.co_firstlineno, value.co_code, value.co_names, value.co_consts)
    if kind is FunctionType:
        own = inspect.unwrap(value) if hasattr(value, "_is_taichi_function") else value
        # A wrapper may have copied the `__module__` of what it wraps, but not its globals.
        name = _own_name(own.__globals__.get("__name__", ""), own.__qualname__)
        cells = [each.cell_contents for each in own.__closure__ or ()]
        return name, (own.__code__, cells, own.__defaults__, own.__kwdefaults__)
    if is_array_type(value):
        return "array", (value.dtype, value.ndim)
    if isinstance(value, MatrixType):
        return "matrix", (value.dtype, value.get_shape())
    if isinstance(value, type):
        return _own_name(value.__module__, value.__qualname__), ()
    name = _own_name(kind.__module__, kind.__qualname__)
    if isinstance(value, Enum):
        return name, (value.name,)
    if isinstance(value, tuple):
        return name, value
    if not hasattr(value, "__dict__") or isinstance(value, dict | list):
        raise _UnknownError
    derived = [key for key in vars(value) if isinstance(getattr(kind, key, None), cached_property)]
    return name, [each for each in vars(value).items() if each[0] not in derived]


def _own_name(module: str, name: str) -> str:
    if module.partition(".")[0] != "taichi_sim":
        raise _UnknownError
    return f"{module}.{name}"
