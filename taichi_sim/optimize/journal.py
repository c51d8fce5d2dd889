"""A log of every evaluation of a job, from which the job can be resumed.

The optimisers are deterministic, so replaying the evaluations restores their internal state.
A line counts only once it is complete, so a killed job loses at most one evaluation.

Another release may compute other losses, so its evaluations are never replayed.
"""

import base64
import json
import os
from collections import deque
from collections.abc import Callable
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.errors import DivergenceError, InputError, writing_to
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.search import Order, Point
from taichi_sim.rollout.world import Continuation
from taichi_sim.scene.writing import write_atomically

_ANEW = "Put the change back, or start anew from its best.yaml in another folder."


class Journal:
    def __init__(self, file: Path | None = None, fingerprint: str = "") -> None:
        """The first word of `fingerprint` identifies the problem, the rest how it is computed.

        An existing journal in `file` must have the same fingerprint, or the same first word if
        another release wrote it.
        """
        self._header: dict[str, Any] = {"problem": fingerprint, "release": version("taichi-sim")}
        self.is_of_another_release = False
        self.has_grown = False
        """Whether any evaluation has been computed and not replayed."""
        self._file = file
        self._earlier = deque[dict]()
        self._whole_bytes = 0
        for line in file.read_bytes().splitlines(keepends=True) if file and file.exists() else ():
            try:
                entry = json.loads(line)
            except ValueError:
                break
            if not line.endswith(b"\n") or not isinstance(entry, dict):
                break
            self._earlier.append(entry)
            self._whole_bytes += len(line)
        if not self._earlier:
            self._append(self._header)
            return
        header = self._earlier.popleft()
        self.is_of_another_release = header.get("release") != self._header["release"]
        words = slice(1 if self.is_of_another_release else None)
        if str(header.get("problem")).split()[words] != fingerprint.split()[words]:
            cause = "was made for another scene, data, parameters, objective or precision"
            raise InputError(cause, file=file and file.parent, fix=_ANEW)
        self._header = header | self._header

    @property
    def start(self) -> Values | None:
        """The values that the job restarted from, if another release began it."""
        given = self._header.get("start")
        return given and {name: np.array(each, dtype=float) for name, each in given.items()}

    def begin_anew(self, start: dict[str, Any] | None) -> None:
        """Drops all evaluations. `start` holds parameter values in the summary's format."""
        assert self._file
        self._header["start"], self.is_of_another_release = start, False
        write_atomically(self._file, json.dumps(self._header) + "\n")
        self._earlier.clear()
        self._whole_bytes = self._file.stat().st_size

    @property
    def replaying(self) -> bool:
        return bool(self._earlier)

    @property
    def refined(self) -> list[str] | None:
        """The bodies that the job refined, if it did so at this point of the replay."""
        return self._earlier[0].get("refined") if self._earlier else None

    def refine(self, names: list[str]) -> None:
        """Logs that the evaluations from here on are on a finer mesh of these bodies."""
        if self.refined:
            self._earlier.popleft()
        else:
            self._append({"refined": names})

    def answer(
        self,
        x: np.ndarray,
        continuation: Continuation,
        order: Order,
        compute: Callable[[], Point],
    ) -> Point:
        """Returns the next logged evaluation or else `compute()`. Both raise if it diverged."""
        # A few weighted sums identify x, and tolerate another machine's rounding.
        sums = [
            float(np.sum(x * np.sin(rate * np.arange(1, len(x) + 1)))) for rate in (1, 2.3, 3.7)
        ]
        question = [
            *sums,
            *(float(each or 0) for each in astuple(continuation)),
            float(order),
        ]
        if self._earlier:
            if not np.allclose(self._earlier[0].get("at", np.nan), question, rtol=1e-6, atol=1e-6):
                raise self.mismatch()
            return _point(x, self._earlier.popleft())
        self.has_grown = True
        try:
            point = compute()
        except DivergenceError as error:
            self._append({"at": question, "diverged": list(error.args)})
            raise
        entry = {"at": question, "loss": point.loss, "terms": point.terms}
        entry["gradient"] = _packed(point.gradient)
        self._append(entry | ({"hessian": _packed(point.hessian)} if point.hessian.size else {}))
        return point

    def mismatch(self) -> InputError:
        cause = "was made with another `optimizer`, so this one cannot go on from it"
        return InputError(cause, file=self._file and self._file.parent, fix=_ANEW)

    def _append(self, entry: dict[str, Any]) -> None:
        if self._file:
            with writing_to(self._file), self._file.open("ab") as stream:
                stream.truncate(self._whole_bytes)
                self._whole_bytes += stream.write(json.dumps(entry).encode() + b"\n")
                stream.flush()
                os.fsync(stream.fileno())


def _point(x: np.ndarray, entry: dict[str, Any]) -> Point:
    if "diverged" in entry:
        raise DivergenceError(*entry["diverged"])
    gradient, hessian = (_unpacked(entry.get(name, "")) for name in ("gradient", "hessian"))
    return Point(x.copy(), entry["loss"], gradient, entry["terms"], hessian.reshape(-1, len(x)))


def _packed(numbers: np.ndarray) -> str:
    return base64.b64encode(numbers.astype("<f8").tobytes()).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f8").copy()
