"""A robot file as XML, and the mesh files that it names."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from os.path import isfile
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from taichi_sim.errors import InputError
from taichi_sim.scene.gltf import self_contained
from taichi_sim.scene.text import read_text

Packages = Sequence[str] | Mapping[str, str]
MESH_KINDS = (".stl", ".obj", ".dae", ".ply", ".off", ".gltf", ".glb", ".msh")
"""No other file is read or copied as a mesh, so an output folder cannot get a private file."""
MAX_INCLUDES = 1000


class RobotDocument:
    """The XML of a URDF file, or of an MJCF file with what it includes."""

    def __init__(self, file: Path, packages: Packages = ()) -> None:
        self.file, self._packages, self.root = file, packages, parse_xml(file)
        if self.root.tag not in ("robot", "mujoco"):
            cause = f"starts with <{self.root.tag}>, but URDF has <robot> and MJCF <mujoco>"
            raise InputError(cause, file=file)
        self.is_urdf = self.root.tag == "robot"
        self._attribute = "filename" if self.is_urdf else "file"
        self._mesh_folder = file.parent
        if not self.is_urdf:
            self._include()
            self._make_plain()

    def meshes(self) -> Iterator[tuple[Element, str, Path | None]]:
        """Yields each element that names a mesh file, that name, and the file if it is found."""
        for element in self.root.iter("mesh"):
            if name := element.get(self._attribute):
                yield element, name, self.find(name)

    def find(self, name: str) -> Path | None:
        scheme, _, path = name.strip().replace("\\", "/").rpartition("://")
        if Path(path).suffix.lower() not in MESH_KINDS:
            return None
        places = [self._mesh_folder / each for each in (path, unquote(path))]
        if scheme in ("package", "model"):
            package, _, rest = path.partition("/")
            given = self._packages
            named = [given[package]] if isinstance(given, Mapping) and package in given else []
            folders = [*map(Path, () if isinstance(given, Mapping) else given), *self.file.parents]
            # A package's folder is often renamed when it is downloaded, so its name comes last.
            places = [Path(each, rest) for each in named] + [each / path for each in folders]
            places += [each / rest for each in folders]
        return next((each for each in places if isfile(each)), None)  # noqa: PTH113

    def bundled(self) -> dict[str, bytes]:
        """Renames its meshes, and returns the files of a complete copy by name, its own first.
        A copy of that copy has the same bytes."""
        files = {}
        for element, _, file in self.meshes():
            if file:
                content = self_contained(file)
                files[name := hashlib.sha256(content).hexdigest()[:16] + file.suffix.lower()] = (
                    content
                )
                element.set(self._attribute, name)
        return {self.file.name: ElementTree.tostring(self.root, "utf-8"), **files}

    def _include(self) -> None:
        for _ in range(MAX_INCLUDES):
            if (parent := self.root.find(".//include/..")) is None:
                return
            at = [each.tag for each in parent].index("include")
            folder = Path(parent[at].get("folder", self.file.parent))
            name = parent[at].get("file", "")
            file = self.file.parent / name if isfile(self.file.parent / name) else folder / name  # noqa: PTH113
            if (included := parse_xml(file)).tag not in ("mujoco", "mujocoinclude"):
                raise InputError("is included, but is not MJCF", file=file)
            for each in included.iter("include"):
                each.set("folder", os.fspath(file.parent))
            parent[at : at + 1] = list(included)
        raise InputError("includes itself", file=self.file)

    def _make_plain(self) -> None:
        """Leaves meshes as the only other files that an MJCF document names."""
        for compiler in self.root.iter("compiler"):
            folders = [compiler.attrib.pop(name, None) for name in ("meshdir", "assetdir")]
            if folder := folders[0] or folders[1]:
                self._mesh_folder = self.file.parent / folder
        for parent in self.root.iter():
            parent.attrib.pop("texture", None)
            parent[:] = [each for each in parent if each.tag not in ("texture", "layer", "skin")]
        for mesh in self.root.findall("asset/mesh[@file]"):
            mesh.attrib.setdefault("name", Path(mesh.attrib["file"].replace("\\", "/")).stem)


def parse_xml(file: Path, comments: bool = False) -> Element:
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=comments))
    text = read_text(file)
    try:
        return ElementTree.fromstring(text.lstrip(), parser)
    except ElementTree.ParseError as error:
        line = error.position[0] + text[: len(text) - len(text.lstrip())].count("\n")
        cause = f"is not valid XML: {str(error).partition(':')[0]}"
        raise InputError(cause, file=file, line=line) from None
