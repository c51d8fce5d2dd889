"""A camera's intrinsics, from the files that OpenCV and ROS write."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from taichi_sim.errors import InputError
from taichi_sim.scene.text import read_text

_NAMES = {
    "matrix": ("cameramatrix", "k", "mtx"),
    "distortion": ("distortioncoefficients", "distcoeffs", "distcoeff", "dist", "d"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
}
"""The keys that are in use for each entry, in lower case and without underscores."""
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")


def read_calibration(file: Path) -> dict[str, Any]:
    """Returns the keys of a camera. `size` is left out if the file does not say it."""
    given = _entries(file)
    models = " ".join(str(value) for key, value in given.items() if key.endswith(("model", "type")))
    if re.search("fish|equi|kannala|omni", models.lower()) or given.get("fisheyemodel", "0") != "0":
        fix = "Calibrate it as a pinhole, or undistort the footage."
        raise InputError("is of a fisheye lens, which has another model", file=file, fix=fix)
    found = {name: _numbers(file, given, name) for name in _NAMES}
    if not found["distortion"].size and given.keys() & {*_COEFFICIENTS}:
        found["distortion"] = _numbers(
            file, {"d": [given.get(each, 0) for each in _COEFFICIENTS]}, "distortion"
        )
    K, distortion = found["matrix"], found["distortion"]
    if K.size != 9 or K[[1, 3, 6, 7]].any() or K[8] != 1:
        raise InputError("has no `camera_matrix` of fx, 0, cx, 0, fy, cy, 0, 0, 1", file=file)
    if distortion[8:].any():
        raise InputError(
            "has a thin prism's or a tilt's distortion, which is not modelled", file=file
        )
    keys = {"focal": K[[0, 4]], "center": K[[2, 5]], "distortion": distortion[:8]}
    if (size := np.append(found["width"], found["height"])).size:
        keys["size"] = size
    return {name: each.tolist() for name, each in keys.items()}


def _entries(file: Path) -> dict[str, Any]:
    # OpenCV's first line is not valid YAML. The base loader reads its tagged matrices as mappings.
    text = re.sub(r"\A%YAML:\S+", "", read_text(file, 2**24)).expandtabs()
    try:
        document = next(yaml.load_all(text, yaml.BaseLoader), None)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError(f"is not YAML or JSON: {error.problem}", file=file, line=line) from None
    except (yaml.YAMLError, RecursionError):
        document = None
    if not isinstance(document, dict):
        fix = "OpenCV writes YAML if the file's name ends in .yaml."
        raise InputError("is not a calibration in YAML or JSON", file=file, fix=fix)
    return {key.lower().replace("_", ""): value for key, value in document.items()}


def _numbers(file: Path, given: dict[str, Any], name: str) -> np.ndarray:
    key = next((each for each in _NAMES[name] if each in given), None)
    if key is None and name == "distortion" and any("dist" in each for each in given):
        raise InputError("names its distortion in an unknown way", file=file, fix="Call it `D`.")
    value = given.get(key or "", [])
    try:
        return np.array(value["data"] if isinstance(value, dict) else value, dtype=float).ravel()
    except (KeyError, TypeError, ValueError):
        raise InputError(f"has no numbers for its {name}", file=file) from None
