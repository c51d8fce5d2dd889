"""A run as an MP4 file that plays in real time."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg

from taichi_sim.errors import Error
from taichi_sim.runs.run import Run
from taichi_sim.viz.shots import Shot, frame_runs

SIZE = (960, 540)


def write_video(
    run: Run, file: Path, size: tuple[int, int] = SIZE, on_frame: Callable[[], None] = lambda: None
) -> None:
    """An odd width or height grows by one pixel, as H.264 demands."""
    size = (size[0] + size[0] % 2, size[1] + size[1] % 2)
    shot = Shot(run, frame_runs([run], size))
    options = {"quality": 7, "macro_block_size": 1, "fps": max(run.scene.fps, 0.01)}
    try:
        with closing(imageio_ffmpeg.write_frames(str(file.resolve()), size, **options)) as stream:
            stream.send(None)
            for frame in range(len(run.times)):
                stream.send(shot.draw(frame))
                on_frame()
    except (OSError, RuntimeError) as error:
        raise Error(f"{file}: ffmpeg failed: {error}") from error
    if not file.is_file() or not file.stat().st_size:
        raise Error(f"{file}: ffmpeg wrote nothing")
