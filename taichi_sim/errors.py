"""The errors and warnings that users see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Error(Exception):
    """The base of every error that taichi-sim raises on purpose."""


class InputError(Error):
    """A file, an argument or a device is not usable. The message says where, why and what to do."""

    def __init__(
        self,
        cause: str,
        *,
        file: Path | str | None = None,
        line: int | None = None,
        key: str | None = None,
        fix: str | None = None,
    ) -> None:
        self.cause = cause
        self.file = file
        self.line = line
        self.key = key
        self.fix = fix
        place = f"{file}:{line}" if file and line else str(file or "")
        message = ": ".join(part for part in (place, key, cause) if part)
        super().__init__(f"{message}\n  {fix}" if fix else message)


class DivergenceError(Error):
    """The simulation could not continue. It failed in `body` at `time` [s]."""

    def __init__(self, body: str, time: float, cause: str) -> None:
        super().__init__(body, time, cause)
        self.body, self.time, self.cause = body, time, cause

    def __str__(self) -> str:
        return f"body '{self.body}' diverged at t = {self.time:.6g} s: {self.cause}"


class InstabilityError(DivergenceError):
    """A divergence that a shorter time step may cure."""


class CrossingError(DivergenceError):
    """Penalty contact was overcome: `body` would pass through `other`. Stiffer contact may hold."""

    def __init__(self, body: str, time: float, other: str) -> None:
        fix = "Raise `contact.stiffness` or its thickness, or ease what presses it."
        super().__init__(body, time, f"it would pass through {other}. {fix}")
        self.other, self.args = other, (body, time, other)


def forced_through(body: str, time: float, drivers: str, other: str) -> DivergenceError:
    """Returns the error for prescribed motion that no contact could stop."""
    return DivergenceError(
        body, time, f"{drivers} would press it through {other}. Change that motion."
    )


class SceneWarning(UserWarning):
    """The scene runs, but probably not as its author meant."""


@contextmanager
def writing_to(file: Path) -> Iterator[None]:
    """Adds the name of `file` to an OSError that has none, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(file)) from error


class MissingExtra(InputError, ImportError):
    """An optional package is not installed."""


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional package, and raises MissingExtra if it is not installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f"In the folder of taichi-sim's source, install it with: pip install '.[{extra}]'"
        raise MissingExtra(f"{purpose} needs the package {error.name}", fix=fix) from None
