"""From a spec back to data, and to a file that runs from anywhere."""

import filecmp
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from taichi_sim.scene.document import Document
from taichi_sim.scene.frames import TRAJECTORY, read_frame
from taichi_sim.scene.keys import Key, assign
from taichi_sim.scene.loading import validate_scene
from taichi_sim.scene.numbers import read_tables, walk
from taichi_sim.scene.scene import Initial, Scene

INPUTS = "inputs"
_LEDGER = ".copied"
"""Lists the files in INPUTS that were put there, since the user may keep others beside them."""


def with_values(scene: Scene, values: Mapping[Key, Any]) -> Scene:
    """A copy with some values replaced. A table whose rows change becomes keyframes."""
    data = scene.as_data()
    changes = {key: np.asarray(value).tolist() for key, value in values.items()}
    for key, series in read_tables(scene).items():
        if (*key, "values") in changes:
            scale = changes.pop((*key, "scale"), _at(data, key)["scale"])
            rows = (scale * np.array(changes.pop((*key, "values")))).tolist()
            changes[key] = {"type": "keyframes", "times": series.times.tolist(), "values": rows}
    for key, value in changes.items():
        assign(data, key, value)
    return validate_scene(Document(data, scene.source))


def write_scene(scene: Scene, file: Path) -> None:
    """Write every key, defaults included, and copy the files it reads into `inputs/` beside it."""
    data = scene.as_data()
    for key, _, value in walk(scene):
        if isinstance(value, Initial):
            data["initial"] = {"run": _copy_frame(value, file.parent / INPUTS)}
        elif isinstance(value, Path) and value.is_file():
            assign(data, key, f"{INPUTS}/{_copy(value, file.parent / INPUTS).name}")
    text = yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    file.write_text(text, encoding="utf-8")


def copied_inputs(folder: Path) -> list[Path]:
    """What `write_scene` put into `inputs/` in `folder`."""
    ledger = folder / INPUTS / _LEDGER
    names = [*ledger.read_text(encoding="utf-8").splitlines(), _LEDGER] if ledger.is_file() else []
    return [file for file in ledger.parent.glob("*") if file.name in names]


class _Dumper(yaml.SafeDumper):
    """Also quotes text such as `1e5`, which YAML 1.2 would read back as a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if text[:1].isalpha() and text.lower() not in _WORDS else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def represent_type_first(self, mapping: dict) -> yaml.MappingNode:
        first = {"type": mapping["type"]} if isinstance(mapping.get("type"), str) else {}
        return self.represent_dict(first | mapping)


_WORDS = ("true", "false", "null")
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_type_first)


def _at(data: Any, key: Key) -> Any:
    return _at(data[key[0]], key[1:]) if key else data


def _copy(source: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    target, number = folder / source.name, 1
    while target.exists() and not filecmp.cmp(source, target, shallow=False):
        number += 1
        target = folder / f"{source.stem}_{number}{source.suffix}"
    if not target.exists():
        shutil.copyfile(source, target)
        _note_in_ledger(target)
    return target


def _copy_frame(initial: Initial, folder: Path) -> str:
    """Only the one frame, as a run of its own."""
    folder.mkdir(exist_ok=True)
    np.save(folder / TRAJECTORY, read_frame(initial.run, initial.time))
    _note_in_ledger(folder / TRAJECTORY)
    return INPUTS


def _note_in_ledger(file: Path) -> None:
    with (file.parent / _LEDGER).open("a", encoding="utf-8") as ledger:
        ledger.write(f"{file.name}\n")
