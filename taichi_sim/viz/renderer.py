"""Renders spheres, triangles and planes on Taichi's device, with no display or graphics driver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from taichi_sim.backend import runtime
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.cpu_scheduler import BLOCK
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import vertex_normals
from taichi_sim.scene.view import LightStyle
from taichi_sim.viz import raster, shading
from taichi_sim.viz.camera import Camera

LAMP_PIXELS, SKY_PIXELS = 400, 96
BAND_ROWS = 24
HORIZON = 1.1
"""The distance at which the ground fades, in picture widths."""
GOLDEN = (5**0.5 - 1) / 2
EVEN = np.array([0.7548776662, 0.5698402910])
"""The step of the R2 low-discrepancy sequence in the unit square (Roberts 2018)."""


class Shapes:
    """Spheres and meshes to draw. Colours are from 0 to 1, per vertex or one for all."""

    def __init__(self) -> None:
        self._spheres: list[np.ndarray] = []
        self._meshes: list[tuple[np.ndarray, np.ndarray]] = []

    def add_spheres(self, centers: np.ndarray, radii: Any, colors: Any, opacity: Any = 1.0) -> None:
        self._spheres.append(_columns(in_space(centers), 0.0, colors, radii, opacity))

    def add_mesh(
        self,
        vertices: np.ndarray,
        faces: np.ndarray,
        colors: Any,
        opacity: float = 1.0,
        weave: Any = 0.0,
    ) -> None:
        is_level = len(faces) and not np.ptp(vertices[:, 2])
        normals = (
            vertex_normals(vertices[faces[0]], np.arange(3)[None])[0]
            if is_level
            else vertex_normals(vertices, faces)
        )
        table = _columns(vertices, normals, colors, 0.0, opacity)
        table[raster.WEAVE :] = np.atleast_2d(weave).T
        self._meshes.append((table, faces))

    def copy(self) -> "Shapes":
        shapes = Shapes()
        shapes._spheres, shapes._meshes = list(self._spheres), list(self._meshes)
        return shapes

    def joined(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Returns all vertices, all faces, and the number of spheres."""
        spheres = sum(table.shape[1] for table in self._spheres)
        starts = np.cumsum([spheres, *(table.shape[1] for table, _ in self._meshes)])
        faces = [faces + start for (_, faces), start in zip(self._meshes, starts, strict=False)]
        tables = [*self._spheres, *(table for table, _ in self._meshes)]
        vertices = np.hstack([np.zeros((raster.VERTEX, 0)), *tables])
        return vertices, np.vstack([np.zeros((0, 3), int), *faces]), spheres


@dataclass(frozen=True)
class Setting:
    """The backdrop of a picture: its planes, background and light."""

    planes: np.ndarray
    """A row per plane: its normal, two grid axes divided by the spacing, a point and a colour."""
    background: np.ndarray
    lines: np.ndarray
    """What the grid's lines add to the squared colour."""
    light: LightStyle
    is_flat: bool


class Renderer:
    """A progressive renderer: call `start`, then `sketch` or `refine` per pass, then `image`."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._runtime, self.passes = runtime.current(), 0
        self._sights = {"opaque": self._sight(*size), "ghost": self._sight(*size)}
        self._sights |= {
            "lamp": self._sight(LAMP_PIXELS, LAMP_PIXELS),
            "sky": self._sight(SKY_PIXELS, SKY_PIXELS),
        }
        self._sums = Buffer(self._runtime, size[0] * size[1], np.float32, 8)
        self._image = Buffer(self._runtime, size[0] * size[1], np.int32)

    def start(self, camera: Camera, setting: Setting, solids: Shapes, ghosts: Shapes) -> None:
        self._runtime.require_alive()
        self._camera, self._setting, self.passes = camera, setting, 0
        self._solids, self._ghosts = (
            _Layer(self._runtime, each, camera) for each in (solids, ghosts)
        )
        vectors = (setting.planes[:, :12] - np.r_[np.zeros(9), camera.target]).reshape(-1, 3)
        planes = np.hstack([(vectors @ camera.axes.T).reshape(-1, 12), setting.planes[:, 12:] ** 2])
        self._planes = Buffer.holding(self._runtime, planes, np.float32, 15)

    def sketch(self) -> None:
        """Draws one quick pass with hard shadows, which is all that a moving view has time for."""
        self._add_pass(0, 0)

    def refine(self) -> None:
        self._add_pass(self.passes, self.passes + 1)
        self.passes += 1

    def image(self) -> Image.Image:
        return Image.frombytes("RGB", self._camera.size, self._image.read_all().data, "raw", "RGBX")

    def _add_pass(self, number: int, passes: int) -> None:
        camera, setting = self._camera, self._setting
        lens = camera.lens(camera, (0.5 + number * EVEN) % 1 - 0.5)
        given: dict[str, Any] = {"projection": lens[3], "passes": passes}
        for name, light in self._lights(number).items():
            own = {
                "lens": light.lens(camera),
                "size": light.size[0],
                "depths": self._sights[name][0],
            }
            given |= {f"{name}_{key}": value for key, value in own.items()}
            if not setting.is_flat and (passes or name == "lamp"):
                self._rasterize(self._solids, given[f"{name}_lens"], name)
        for name, layer in (("opaque", self._solids), ("ghost", self._ghosts)):
            if layer is self._solids or layer.count:
                self._rasterize(layer, lens, name)
            own = {
                key: getattr(layer, key) for key in ("vertices", "corners", "spheres", "projected")
            }
            own |= dict(zip(("depths", "owners"), self._sights[name], strict=False))
            given |= {f"{name}_{key}": value for key, value in own.items()}
        given |= {"background": setting.background**2, "lines": setting.lines}
        given |= {
            "sums": self._sums,
            "image": self._image,
            "has_ghosts": int(self._ghosts.count > 0),
        }
        given |= {"planes": self._planes, "plane_count": len(setting.planes)}
        given |= {
            "up": camera.axes @ camera.level[1],
            "horizon": (HORIZON * camera.pixel * max(camera.size)) ** -2,
        }
        given |= dict(
            zip(
                ("width", "height", "workers", "stride"),
                (*camera.size, *self._sharing(camera.size[1])),
                strict=True,
            )
        )
        shading.add_pass(setting.is_flat)(
            {name: getattr(each, "array", each) for name, each in given.items()}
        )

    def _lights(self, number: int) -> dict[str, Camera]:
        style, (middle, radius) = self._setting.light, self._solids.bounding_sphere
        part = (number * EVEN[0]) % 1
        turn = 2 * np.pi * number * GOLDEN
        spread = style.softness * part**0.5

        def light(azimuth: float, elevation: float, pixels: int) -> Camera:
            return Camera(
                middle,
                self._camera.level,
                azimuth,
                elevation,
                0.0,
                2.1 * radius / pixels,
                (pixels, pixels),
            )

        across = spread * np.cos(turn) / max(np.cos(np.radians(style.elevation)), 0.2)
        lamp = light(
            self._camera.azimuth + style.azimuth + across,
            style.elevation + spread * np.sin(turn),
            LAMP_PIXELS,
        )
        return {
            "lamp": lamp,
            "sky": light(np.degrees(turn), np.degrees(np.arccos((0.9 * part) ** 0.5)), SKY_PIXELS),
        }

    def _sharing(self, rows: int) -> tuple[int, int]:
        """Returns how many threads share the rows, and the loop iterations that start each one."""
        return (self._runtime.threads, BLOCK) if self._runtime.device == "cpu" else (rows, 1)

    def _sight(self, width: int, height: int) -> tuple[Buffer, Buffer, tuple[int, int]]:
        """Allocates one view's depth and primitive-index buffers, and returns them and its size."""
        depths, owners = (
            Buffer(self._runtime, width * height, kind) for kind in (np.float32, np.int32)
        )
        return depths, owners, (width, height)

    def _rasterize(self, layer: "_Layer", lens: np.ndarray, sight: str) -> None:
        depths, owners, (width, height) = self._sights[sight]
        buffers = {
            name: getattr(layer, name) for name in ("vertices", "corners", "projected", "spans")
        }
        buffers |= {"depths": depths, "owners": owners}
        given = {name: each.array for name, each in buffers.items()} | {"lens": lens}
        given |= {"spheres": layer.spheres, "triangles": layer.count - layer.spheres}
        given |= {"width": width, "height": height}
        given |= zip(("workers", "stride"), self._sharing(height), strict=True)
        raster.rasterizer()(given | {"band": BAND_ROWS if self._runtime.device == "cpu" else 1})


class _Layer:
    """Shapes on the device, in camera axes and relative to the target, where f32 is finest."""

    def __init__(self, device: runtime.Runtime, shapes: Shapes, camera: Camera) -> None:
        vertices, faces, self.spheres = shapes.joined()
        self.count = self.spheres + len(faces)
        places = np.einsum(
            "ai,ip->ap", camera.axes, vertices[: raster.NORMAL] - camera.target[:, None]
        )
        low, high = (places.min(axis=1), places.max(axis=1)) if places.size else np.zeros((2, 3))
        radius = np.linalg.norm(high - low) / 2 + vertices[raster.RADIUS].max(initial=1e-9)
        self.bounding_sphere = camera.target + (low + high) / 2 @ camera.axes, float(radius)
        normals = vertices[raster.NORMAL : raster.COLOR]
        vertices[: raster.NORMAL] = places
        normals[...] = np.einsum("ai,ip->ap", camera.axes, normals)
        padded = np.zeros((vertices.shape[1] + 1, raster.VERTEX), np.float32)
        padded[:-1] = vertices.T
        self.vertices = Buffer.holding(device, padded, np.float32, raster.VERTEX)
        self.corners = Buffer.holding(device, faces, np.int32, 3)
        self.projected = Buffer(device, len(padded), np.float32, 4)
        self.spans = Buffer(device, self.count, np.int32, 2)


def _columns(
    positions: np.ndarray, normals: Any, colors: Any, radii: Any, opacity: Any
) -> np.ndarray:
    """Returns a table with a column per vertex, since NumPy is slow along a short last axis."""
    table = np.zeros((raster.VERTEX, len(positions)))
    for start, values in (
        (0, positions),
        (raster.NORMAL, normals),
        (raster.COLOR, np.square(colors)),
    ):
        table[start : start + 3] = np.atleast_2d(values).T
    table[raster.RADIUS], table[raster.OPACITY] = radii, opacity
    return table
