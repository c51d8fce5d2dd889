"""A run as an MP4 file that plays in real time."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from taichi_sim.engine import runtime
from taichi_sim.errors import Error
from taichi_sim.model.model import Model
from taichi_sim.runs.run import Run
from taichi_sim.viz.backdrop import paint_backdrop
from taichi_sim.viz.camera import Camera
from taichi_sim.viz.look import Figure
from taichi_sim.viz.renderer import Renderer

SIZE = (960, 540)


def write_video(
    run: Run, file: Path, size: tuple[int, int] = SIZE, on_frame: Callable[[], None] = lambda: None
) -> None:
    """An odd width or height grows by one pixel, as H.264 demands."""
    runtime.current()
    model, size = Model(run.scene), (size[0] + size[0] % 2, size[1] + size[1] % 2)
    paths = [run.positions(body.name) for body in model.bodies]
    margin = 2 * max(body.spacing for body in model.bodies)
    low = np.min([path.min(axis=(0, 1)) for path in paths], axis=0) - margin
    high = np.max([path.max(axis=(0, 1)) for path in paths], axis=0) + margin
    camera = Camera.framing(low, high, np.array(run.scene.gravity), size)
    renderer = Renderer(
        camera, paint_backdrop(camera, [each.solid for each in model.system.obstacles])
    )
    figure = Figure(model, camera.pixel)

    options = {"quality": 7, "macro_block_size": 1, "fps": max(run.scene.fps, 0.01)}
    try:
        with closing(imageio_ffmpeg.write_frames(str(file.resolve()), size, **options)) as stream:
            stream.send(None)
            for frame, time in enumerate(run.times):
                centers = np.concatenate([path[frame] for path in paths])
                stream.send(renderer.draw(*figure.at(centers, time)))
                on_frame()
    except (OSError, RuntimeError) as error:
        raise Error(f"{file}: ffmpeg failed: {error}") from error
    if not file.is_file() or not file.stat().st_size:
        raise Error(f"{file}: ffmpeg wrote nothing")
