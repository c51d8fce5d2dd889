"""The common form of objective terms, and how they sample the frames in time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.model.interpolation import between_frames
from taichi_sim.model.model import Model
from taichi_sim.scene.document import Source
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.objectives import TimedTerm

Series = dict[str, np.ndarray]
"""Recorded quantities by name, such as `probes` or `forces`: (frames, items, components) each."""


@dataclass(frozen=True)
class Squares:
    """A weighted sum of squared errors."""

    errors: Callable[[Any, Numbers], Any]
    """Maps the term's series and the scene's numbers to an array, (rows, components)."""
    shares: Any
    """The weight of each error, which broadcasts to them. It is 0 in a gap of the data."""
    robust: float | None = None
    """The size from which an error counts linearly, by the pseudo-Huber loss."""

    def __call__(self, series: Any, numbers: Numbers) -> Any:
        return self.total(self.errors(series, numbers))

    def total(self, errors: Any) -> Any:
        return anp.sum(self.shares * errors**2 * (2 / (1 + self.excess(errors))))

    def excess(self, errors: Any) -> Any:
        """Returns how many times less each error pulls than its plain square would."""
        return anp.sqrt(1 + (errors / self.robust) ** 2) if self.robust else 1.0


@dataclass(frozen=True)
class Term:
    series: str | tuple[str, ...] | None
    """The name of the recorded series that the term reads. Of several, it is given a dict."""
    value: Callable[[Any, Numbers], Any]
    """The term's unweighted value, as a function of that series and the scene's numbers."""
    last_frame: int = 0
    is_fit: bool = False
    """Whether its `Squares` compare with measured data, whose errors all have one share."""
    shared_rows: np.ndarray | None = None
    """A label for each row. Rows with the same label share the noise of a subtracted first row."""
    goals: np.ndarray | None = None
    """The target points [m], for drawing."""
    unit: str = ""
    """The unit of the value's square root, where that is an RMS error."""
    sensor: str | None = None
    """The sensor whose own numbers it reads."""
    rows_per_frame: Sequence[int] = ()
    """For footage, the number of each frame's errors, which are far from independent."""
    weight: float = 1.0
    """A factor on the weight of its entry in the objective."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.series,) if isinstance(self.series, str) else self.series or ()

    def given(self, series: Mapping[str, Any]) -> Any:
        """Returns the first argument of its `value`."""
        if isinstance(self.series, tuple):
            return {name: series[name] for name in self.series}
        return series[self.series] if self.series else None

    @property
    def squares(self) -> Squares | None:
        return self.value if isinstance(self.value, Squares) else None


@dataclass(frozen=True)
class Site:
    """The context in which a term is built: its model, and its key in the job file for errors."""

    model: Model
    source: Source
    key: Key
    offsets: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The values between which each sensor's `time_offset` lies."""

    def error(self, name: str | None, cause: str, fix: str | None = None) -> InputError:
        return self.source.error((*self.key, name) if name else self.key, cause, fix)

    def known(self, key: str, name: str, names: list[str], kind: str = "marker or body") -> str:
        if name not in names:
            raise self.error(key, f"the scene has no {kind} '{name}'", suggest(name, names))
        return name

    def span(self, term: TimedTerm) -> tuple[float, float] | None:
        """Returns the start and the end [s] of the term, or None if it gives no time."""
        span = term.interval if term.time is None else (term.time, term.time)
        if span and span[1] > self.model.scene.duration:
            cause = f"is after the scene's end at {self.model.scene.duration:g} s"
            raise self.error("interval" if term.interval else "time", cause)
        return span

    def moments(self, term: TimedTerm) -> tuple[np.ndarray, np.ndarray]:
        """Returns the times [s] over which the term is averaged, and their trapezoid weights."""
        frames = self.model.schedule.frame_times
        start, end = self.span(term) or (frames[-1], frames[-1])
        if start == end:
            return np.array([end]), np.ones(1)
        times = np.r_[start, frames[(start < frames) & (frames < end)], end]
        return times, np.convolve(np.diff(times), [0.5, 0.5]) / (end - start)

    def sampler(self, times: np.ndarray, derivative: int = 0, within: Any = None) -> Any:
        """Returns the matrix that takes the frames to `times`. See `between_frames`."""
        return between_frames(self.model.schedule.frame_times, times, derivative, within)
