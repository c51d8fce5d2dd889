"""Results that worlds can share, because the numbers that those follow from are equal."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """The `value` of a function of the numbers, and the numbers that it has read."""

    def __init__(self, function: Callable[[Any], Value], numbers: Numbers) -> None:
        watched = _Watched(numbers)
        self.value, self.reads = function(watched), watched.reads

    def holds_for(self, numbers: Numbers) -> bool:
        return all(
            (own := numbers.get(key)) is read or np.array_equal(own, read)  # type: ignore[arg-type]
            for key, read in self.reads.items()
        )


class _Watched(Mapping[Key, Any]):
    def __init__(self, numbers: Numbers) -> None:
        self._numbers, self.reads = numbers, dict[Key, Any]()

    def __getitem__(self, key: Key) -> Any:
        self.reads[key] = self._numbers.get(key)
        return self._numbers[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)
