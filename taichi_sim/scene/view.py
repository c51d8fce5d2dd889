"""How a scene is drawn. None of it changes the simulation."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from taichi_sim.scene.keys import suggest
from taichi_sim.scene.spec import Count, Name, Number, Spec, Vector, refusal

PALETTE = ("#f2a03d", "#2fa79b", "#e0605a", "#6d8fe0", "#9cc24a", "#b07cd6")
"""The colours that bodies take in turn."""

ColorMode = Literal[
    "body", "speed", "stress", "strain", "stiffness", "occupancy", "muscle", "gradient"
]
Switch = Annotated[bool, Field(strict=True)]
Elevation = Annotated[Number, Field(ge=-90, le=90)]


def _check_color(name: str) -> str:
    from PIL.ImageColor import getrgb

    try:
        getrgb(name)
    except ValueError:
        raise refusal(
            f"'{name}' is not a colour", fix='Use a name such as teal, or "#1f8a70" in quotes.'
        ) from None
    return name


def _check_colormap(name: str) -> str:
    from matplotlib import colormaps  # slow to load

    if name not in colormaps:
        raise refusal(f"Matplotlib has no colormap '{name}'", fix=suggest(name, colormaps))
    return name


Color = Annotated[str, AfterValidator(_check_color)]


class CameraStyle(Spec):
    """The camera, which by default frames the whole motion. A 2D scene is always seen head-on."""

    azimuth: Number = 30.0
    """The angle around the vertical [degrees]."""
    elevation: Elevation = 20.0
    """The angle above the horizon [degrees]."""
    fov: Number = Field(28.0, ge=0, le=90)
    """The vertical field of view [degrees]; 0 is a parallel projection."""
    zoom: Number = Field(1.0, ge=0.01, le=1000)
    target: Vector | None = None
    """The point [m] in the middle of the picture."""
    follow: Switch = False
    """Move the camera with the bodies."""


class LightStyle(Spec):
    azimuth: Number = -50.0
    """The angle around the vertical, measured from the camera [degrees]."""
    elevation: Number = Field(55.0, ge=5, le=90)
    """The angle above the horizon [degrees]."""
    softness: Number = Field(7.0, ge=0, le=45)
    """The lamp's angular radius [degrees]."""


class View(Spec):
    """The look of the window, pictures and videos. A style file holds these same keys."""

    camera: CameraStyle = CameraStyle()
    light: LightStyle = LightStyle()
    color: ColorMode = "body"
    colormap: Annotated[str, AfterValidator(_check_colormap)] | None = None
    """A Matplotlib colormap, for any `color` but `body`."""
    range: tuple[Number, Number] | None = None
    """The ends of the colour bar, in SI units; by default the range of the run."""
    colors: dict[Name, Color] = {}
    """The colours of bodies and colliders, by name."""
    translucent: tuple[Name, ...] = ()
    """Colliders to see through. In 3D, a plane is then left out."""
    background: Color = "#eef1f5"
    ground: Color = "#dfe3e9"
    grid: Switch = True
    """Lines on the ground that show the scale."""
    mpm: Literal["auto", "surface", "particles"] = "auto"
    """`auto` is the surface, unless the body has parted, or its occupancy is mostly grey."""
    pattern: Switch = True
    """Draw a pattern on cloth, rope and what is rigid, to show how they stretch, slide and turn."""
    pins: Switch = True
    """Whether pins, tendons and attachments are drawn."""
    forces: Switch = False
    """Draw the contact force of each pair that touches, as an arrow."""
    trails: Number = Field(0.5, ge=0)
    """How many seconds of each marker's path are drawn. At 0, markers are hidden."""
    labels: Switch = True
    """Whether the time, the grid's size and the colour bar are shown."""
    samples: Count = Field(8, ge=1, le=256)
    """Render passes for each frame of a file. More give smoother edges and shadows."""

    @model_validator(mode="after")
    def _makes_sense(self) -> "View":
        if self.range and self.range[0] >= self.range[1]:
            raise refusal("must be [lowest, highest]", "range")
        if self.range and self.color == "body":
            raise refusal("needs a `color` that has a colour bar", "range")
        return self
