"""Key paths such as `bodies.walker.muscles.*.signal.values[1:]`: parsing, printing and setting."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

Key = tuple[str | int, ...]
"""The location of one value in a file: mapping keys and list indices."""

Pattern = tuple[str | int | slice, ...]
"""A key that may also hold `*` and slices."""

_PART = re.compile(r"([^.\[\]]+)((?:\[[^\[\]]*\])*)")
_INDEX = re.compile(r"\s*(-?\d+)\s*|\s*(-?\d+)?\s*:\s*(-?\d+)?\s*")
MOST_LISTED = 40
"""The most names that a message lists."""


def parse_pattern(text: str) -> Pattern:
    """Splits a path into names, indices and slices. Raises ValueError if it is malformed."""
    pattern: list[str | int | slice] = []
    for part in text.split("."):
        match = _PART.fullmatch(part)
        if not match:
            raise ValueError(f"'{text}' is not a path like bodies.beam.velocity[0]")
        pattern.append(match[1])
        for brackets in re.findall(r"\[([^\]]*)\]", match[2]):
            pattern += [_parse_index(index) for index in brackets.split(",")]
    return tuple(pattern)


def _parse_index(text: str) -> int | slice:
    match = _INDEX.fullmatch(text)
    if not match:
        raise ValueError(f"[{text}] is neither an index like [0] nor a slice like [1:]")
    index, start, stop = (None if group is None else int(group) for group in match.groups())
    return slice(start, stop) if index is None else index


def format_key(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def assign(tree: Any, pattern: Pattern, value: Any, prefix: Key = ()) -> list[Key]:
    """Puts `value` wherever `pattern` points, adding missing mappings. Returns the keys it set."""
    head, rest = pattern[0], pattern[1:]
    assigned: list[Key] = []
    for child in _children(tree, head, prefix):
        if not rest:
            tree[child] = value
            assigned.append((*prefix, child))
            continue
        if isinstance(tree, dict) and tree.get(child) is None:
            tree[child] = {}
        # The child is copied, because `*` may have put one object in several places.
        tree[child] = tree[child].copy() if isinstance(tree[child], dict | list) else tree[child]
        assigned += assign(tree[child], rest, value, (*prefix, child))
    return assigned


def _children(tree: Any, head: str | int | slice, prefix: Key) -> list[str | int]:
    where = format_key(prefix)
    if isinstance(head, slice):
        raise ValueError("a slice cannot be set: give one index, or the whole list")
    if isinstance(head, int):
        if not isinstance(tree, list):
            raise ValueError(f"{where} is not a list in the file: set the whole of it")
        if not -len(tree) <= head < len(tree):
            raise ValueError(f"{where} has {len(tree)} entries, so there is no [{head}]")
        return [head % len(tree)]
    if not isinstance(tree, dict):
        raise ValueError(f"{where} is not a mapping, so it has no key '{head}'")
    if head == "*" and not tree:
        raise ValueError(f"{where}.* matches nothing")
    return list(tree) if head == "*" else [head]


def matches(pattern: Pattern, key: Key) -> bool:
    return len(pattern) == len(key) and all(
        part in ("*", name) for part, name in zip(pattern, key, strict=True)
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the closest known name, or lists them."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean '{close[0]}'?"
    more = f", and {len(names) - MOST_LISTED} more" * (len(names) > MOST_LISTED)
    return f"Choose from: {', '.join(names[:MOST_LISTED])}{more}." if names else "There are none."
