"""A run's frames as pictures."""

from collections.abc import Sequence

import numpy as np

from taichi_sim.engine import runtime
from taichi_sim.model.model import Model
from taichi_sim.runs.run import Run
from taichi_sim.viz.backdrop import paint_backdrop
from taichi_sim.viz.camera import Camera
from taichi_sim.viz.look import Figure
from taichi_sim.viz.renderer import Renderer

GOAL_COLOUR = np.array([0.85, 0.1, 0.45])
MOST_GOALS = 1500


def frame_runs(
    runs: Sequence[Run], size: tuple[int, int], goals: np.ndarray | None = None
) -> Camera:
    """A camera that sees all of the runs, and the points that they aim at."""
    paths = [run.positions(name) for run in runs for name in run.summary["bodies"]]
    paths += [] if goals is None or not len(goals) else [goals[None]]
    margin = 2 * max(body.spacing for body in Model(runs[0].scene).bodies)
    low = np.min([path.min(axis=(0, 1)) for path in paths], axis=0) - margin
    high = np.max([path.max(axis=(0, 1)) for path in paths], axis=0) + margin
    return Camera.framing(low, high, np.array(runs[0].scene.gravity), size)


class Shot:
    def __init__(self, run: Run, camera: Camera) -> None:
        runtime.current()
        model, self._times, self._camera = Model(run.scene), run.times, camera
        self._paths = [run.positions(body.name) for body in model.bodies]
        backdrop = paint_backdrop(camera, [each.solid for each in model.system.obstacles])
        self._renderer, self._figure = Renderer(camera, backdrop), Figure(model, camera.pixel)

    def draw(self, frame: int, goals: np.ndarray | None = None) -> np.ndarray:
        """(height, width, 3) bytes. `goals` [m] are dots in front of everything."""
        centers = np.concatenate([path[frame] for path in self._paths])
        image = self._renderer.draw(*self._figure.at(centers, self._times[frame]))
        if goals is not None and len(goals):
            chosen = np.random.default_rng(0).permutation(goals)[:MOST_GOALS]
            reach = 3 if len(goals) < 100 else 1
            for column, row, _ in self._camera.project(chosen).astype(int):
                image[
                    max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach
                ] = 255 * GOAL_COLOUR
        return image
