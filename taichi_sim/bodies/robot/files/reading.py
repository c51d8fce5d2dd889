"""Reading a robot's file, of either format."""

from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from taichi_sim.bodies.robot.files.description import Description, finished
from taichi_sim.bodies.robot.files.documents import Packages, RobotDocument
from taichi_sim.bodies.robot.files.mjcf import read_mjcf
from taichi_sim.bodies.robot.files.urdf import read_urdf


def read_description(file: Path, packages: Packages = ()) -> Description:
    return _described(_ByContents(RobotDocument(file, packages)))


class _ByContents:
    """A document that equals another if their XML and their meshes are the same."""

    def __init__(self, document: RobotDocument) -> None:
        self.document = document
        meshes = tuple(file and (file, file.stat().st_mtime_ns) for *_, file in document.meshes())
        self._key = document.file, ElementTree.tostring(document.root), meshes

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContents) and self._key == other._key


@lru_cache(maxsize=8)
def _described(contents: _ByContents) -> Description:
    """It is cached, since a job validates its scene anew for every file that it writes."""
    document = contents.document
    return finished((read_urdf if document.is_urdf else read_mjcf)(document), document.file)
