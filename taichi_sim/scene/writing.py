"""Writing a scene or a job, with copies of its input files, so that it runs from anywhere."""

import glob
import io
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from taichi_sim.errors import writing_to
from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.fields import Samples
from taichi_sim.scene.fingerprints import digest, digest_of_file, digest_of_files, footage_of
from taichi_sim.scene.frames import TRAJECTORY, read_frame
from taichi_sim.scene.gltf import self_contained
from taichi_sim.scene.job import Job
from taichi_sim.scene.keys import Key, assign, format_key
from taichi_sim.scene.numbers import walk
from taichi_sim.scene.policies import Policy
from taichi_sim.scene.scene import FileSpec, Scene
from taichi_sim.scene.settings import Initial

INPUTS = "inputs"
_LEDGER = ".copied"
"""The file that lists what was copied to INPUTS, where the user may add files or change one.
A line is a name and, from folder format 3 on, a tab and a digest."""


def write_scene(scene: Scene, file: Path) -> None:
    """Writes every key, defaults included, and copies the input files to `inputs/` beside it."""
    _write(_portable(scene, file), file)


def write_job(job: Job, cases: Mapping[str, Job], file: Path) -> None:
    """Writes a job like `write_scene`. `cases` holds the job as each case changes it."""
    data = _portable(job, file)
    for name, case in cases.items():
        own = _portable(case, file)
        changes = {
            path: value
            for key in ("scene", "objective")
            for path, value in _changes(data[key], own[key], (key,))
        }
        data["cases"][name]["set"] = changes or {"objective": own["objective"]}
    _write(data, file)


def write_atomically(file: Path, text: str) -> None:
    """Writes a draft and renames it, so that a kill cannot leave half a file."""
    draft = file.with_name(f".{file.name}")
    draft.unlink(missing_ok=True)  # It might be a link to another file.
    with writing_to(file):
        draft.write_text(text, encoding="utf-8", newline="")
    draft.replace(file)


def copied_inputs(folder: Path, pattern: str = "*") -> list[Path]:
    """Returns the files that were copied to `inputs/` in `folder` and are still unchanged."""
    inputs = folder / INPUTS
    ledger = inputs / _LEDGER
    if inputs.is_symlink() or not ledger.is_file():
        return []
    lines = {*ledger.read_text(encoding="utf-8").splitlines(), _LEDGER}
    names = {line.rpartition("\t")[0] for line in lines}

    def is_copied(file: Path) -> bool:
        name = file.relative_to(inputs).as_posix()
        if not (file.is_file() and file.resolve().is_relative_to(inputs.resolve())):
            return False
        return name in lines or (name in names and f"{name}\t{digest_of_file(file)}" in lines)

    return sorted(filter(is_copied, inputs.rglob(pattern)), key=lambda file: file == ledger)


def _portable(spec: FileSpec, file: Path) -> dict[str, Any]:
    data, inputs = spec.as_data(), file.parent / INPUTS
    bundles = {
        key: files
        for key, _, body in walk(spec)
        if isinstance(body, BodySpec) and (files := body.bundled())
    }
    for key, files in bundles.items():
        folder = digest(b"".join(files.values()))
        first, *_ = [_store(inputs, f"{folder}/{name}", each) for name, each in files.items()]
        assign(data, (*key, "file"), first)
        assign(data, (*key, "packages"), [])
    footage = footage_of(spec)
    for key, _, value in walk(spec):
        if key[:-1] in bundles:
            continue
        if isinstance(value, Path) and key in footage:
            folder = digest_of_files(footage[key])
            first, *_ = [_store(inputs, f"{folder}/{each.name}", each) for each in footage[key]]
            assign(data, key, first.rpartition("/")[0] if value.is_dir() else first)
        elif isinstance(value, Initial) and value.run:
            content = io.BytesIO()
            np.save(content, read_frame(value.run, value.time))  # It is a run of one frame.
            stored = _store(
                inputs, f"{digest(content.getvalue())}/{TRAJECTORY}", content.getvalue()
            )
            assign(data, key, {"run": stored.rpartition("/")[0]})
        elif isinstance(value, Samples) and value.file is None:
            content, (positions, values) = io.BytesIO(), value.read()
            np.savez(content, positions=positions, values=values)
            name = f"{file.stem}.{key[-1]}.{digest(positions.tobytes() + values.tobytes())}.npz"
            assign(data, key, {"file": _store(inputs, name, content.getvalue())})
        elif isinstance(value, Policy) and isinstance(value.weights, tuple):
            content, weights = io.BytesIO(), np.array(value.weights)
            np.savez(content, weights=weights)
            name = f"{file.stem}.weights.{digest(weights.tobytes())}.npz"
            assign(data, (*key, "weights"), _store(inputs, name, content.getvalue()))
        elif isinstance(value, Path) and value.is_file():
            assign(data, key, _store(inputs, value.name, self_contained(value)))
    return data


def _changes(old: Any, new: Any, key: Key) -> Iterator[tuple[str, Any]]:
    """Yields the paths and the values that turn `old` into `new`."""
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and (old.keys() == new.keys() or len(key) == 1)
    ):
        for name in {**old, **new}:
            yield from _changes(old.get(name), new.get(name), (*key, name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(pair[0], pair[1], (*key, index))
    elif old != new:
        yield format_key(key), new


def _write(data: dict[str, Any], file: Path) -> None:
    text = yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    write_atomically(file, text)
    scenes = "".join(each.read_text("utf-8", "replace") for each in file.parent.glob("*.yaml"))
    # These hold the arrays of the file's earlier contents.
    for stored in copied_inputs(file.parent, f"{glob.escape(file.stem)}.*.*.npz"):
        if stored.name not in scenes:
            stored.unlink()


class _Dumper(yaml.SafeDumper):
    """A dumper that also quotes text such as `1e5`, which YAML 1.2 would read back as a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if text[:1].isalpha() and text.lower() not in _WORDS else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def represent_type_first(self, mapping: dict) -> yaml.MappingNode:
        first = {"type": mapping["type"]} if isinstance(mapping.get("type"), str) else {}
        return self.represent_dict(first | mapping)


_WORDS = ("true", "false", "null")
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_type_first)


def _store(inputs: Path, name: str, content: bytes | Path) -> str:
    """Stores `content` as `name`, numbered if that is taken. Returns the path `inputs/...`."""
    target, number = inputs / name, 1
    own = digest_of_file(content) if isinstance(content, Path) else digest(content)
    while target.exists() and digest_of_file(target) != own:
        number += 1
        target = (inputs / name).with_stem(f"{Path(name).stem}_{number}")
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with writing_to(inputs / _LEDGER), (inputs / _LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.write(f"{target.relative_to(inputs).as_posix()}\t{own}\n")
        with writing_to(target):
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)
    return target.relative_to(inputs.parent).as_posix()
