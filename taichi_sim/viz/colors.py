"""The colour of each point: its body's own, or that of a quantity."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from PIL.ImageColor import getrgb

from taichi_sim.bodies.view import BodyFrame
from taichi_sim.errors import InputError
from taichi_sim.runs.playback import Playback
from taichi_sim.scene.view import PALETTE, View
from taichi_sim.viz.quantities import QUANTITIES, activation

NATURAL = {"sand": "#d9b26f", "snow": "#f4f8ff", "fluid": "#3d8fe0"}
RELAXED, CONTRACTING, EXTENDING = "#f3e6da", "#e0362f", "#2f6fe0"
LOW, HIGH = "#ffd98a", "#1d5470"
"""The colours at the two ends of a material field's range."""
SAMPLED_FRAMES = 12
DECADES = 3


def rgb(name: str) -> np.ndarray:
    return np.array(getrgb(name)[:3]) / 255


class BodyColors:
    """A colour per body and region. Fields run from light to dark; muscles show their signal."""

    def __init__(self, playback: Playback) -> None:
        model, self._own = playback.model, {}
        used = len(model.bodies)
        for index, view in enumerate(playback.views()):
            body, usual = view.body, NATURAL.get(view.material_name, PALETTE[index % len(PALETTE)])
            name = model.scene.view.colors.get(body.name, usual)
            own = np.tile(rgb(name), (len(body.sizes), 1))
            if body.name not in model.scene.view.colors:
                own = np.where(np.isnan(given := view.own_colors()), own, given)
            muscular = np.zeros(len(body.sizes))
            for key, selected in body.selections.items():
                if key[-2] == "regions":
                    own[selected] = rgb(PALETTE[used % len(PALETTE)])
                    used = used + 1
                elif key[-2] == "muscles":
                    strength = playback.numbers[(*key, "strength")] * selected
                    muscular = np.maximum(muscular, strength / (strength.max() or 1))
            own += muscular[:, None] * (rgb(RELAXED) - own)
            for key, quantity in model.parameters.quantities.items():
                if quantity.samples and key[1] == body.name and key[-2] == "material":
                    values = quantity.value[body.users(key)]
                    if len(values) and np.ptp(values) > 1e-6 * np.abs(values).max():
                        levels = np.log(values) if values.min() > 0 else values
                        own[body.users(key)] = rgb(LOW) + np.outer(
                            (levels - levels.min()) / np.ptp(levels), rgb(HIGH) - rgb(LOW)
                        )
            self._own[body.name] = own

    def __call__(self, frame: BodyFrame) -> np.ndarray:
        own = self._own[frame.body.name]
        if not frame.muscles():
            return own
        signal = np.clip(activation(frame), -1, 1)[:, None]
        return own + 0.85 * np.abs(signal) * (
            np.where(signal > 0, rgb(CONTRACTING), rgb(EXTENDING)) - own
        )


class Scale:
    """The colour scale of a quantity, with one range for all playbacks."""

    def __init__(self, mode: str, view: View, playbacks: Sequence[Playback]) -> None:
        if mode == "gradient" and any(
            "sensitivities" not in playback.frame(0) for playback in playbacks
        ):
            raise InputError("only the runs of a job have a gradient", key="view.color")
        self._quantity = quantity = QUANTITIES[mode]
        own = mode == view.color
        self.table = colormaps[view.colormap or quantity.colormap](np.linspace(0, 1, 256))[:, :3]
        units = dict.fromkeys(each.stress_unit for one in playbacks for each in one.views())
        unit = ", ".join(filter(None, units)) if quantity.unit is None else quantity.unit
        self.title = f"{quantity.title} [{unit}]" if unit else quantity.title
        self._fixed = (own and view.range) or quantity.range
        self.low, self.high = self._fixed or (np.inf if quantity.logarithmic else 0.0, 0.0)
        for playback in () if self._fixed else playbacks:
            for index in playback.some_frames(SAMPLED_FRAMES):
                self.widen(playback, index)

    def widen(self, playback: Playback, index: int) -> None:
        """Widens the range to cover a frame, ignoring its voids and its top 1% of values."""
        if not self._fixed:
            fields, time = playback.frame(index), playback.times[index]
            frames = (BodyFrame(view, fields, time) for view in playback.views())
            values = np.concatenate(
                [
                    self._quantity.of(each)[each.body.solid_points(playback.numbers)]
                    for each in frames
                ]
            )
            self.high = max(self.high, float(np.quantile(values, 0.99, method="higher")))
            self.low = max(
                min(self.low, float(values.min())),
                self.high / 10**DECADES * self._quantity.logarithmic,
            )

    @property
    def ticks(self) -> tuple[float, float, float]:
        middle = (
            (self.low * self.high) ** 0.5 if self._is_logarithmic else (self.low + self.high) / 2
        )
        return self.low, middle, self.high

    def __call__(self, frame: BodyFrame) -> np.ndarray:
        values = np.append(
            np.clip(self._quantity.of(frame), self.low, self.high), [self.low, self.high]
        )
        levels = np.log(values) if self._is_logarithmic else values
        parts = (
            (levels[:-2] - levels[-2]) / (levels[-1] - levels[-2])
            if self.high > self.low
            else 0 * levels[:-2] + 0.5 * bool(self.high)
        )
        return self.table[(255 * parts).astype(int)]

    @property
    def _is_logarithmic(self) -> bool:
        return self._quantity.logarithmic and self.low > 0
