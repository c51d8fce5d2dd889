import imageio_ffmpeg
import numpy as np
import pytest

import taichi_sim as ts
from builders import block, floor
from taichi_sim.viz.video import write_video


def frames_of(file):
    reader = imageio_ffmpeg.read_frames(str(file))
    facts = next(reader)
    return facts, [
        np.frombuffer(frame, np.uint8).reshape(*facts["size"][::-1], 3).astype(int)
        for frame in reader
    ]


@pytest.mark.parametrize(
    ("dimensions", "gravity"), [(2, [0, -9.81]), (3, [0, -9.81, 0]), (3, [0, 0, -9.81])]
)
def test_a_video_has_every_frame_and_things_fall_down(dimensions, gravity, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    run = ts.simulate(
        block(
            dimensions, duration=0.2, gravity=gravity, colliders={"floor": floor(dimensions, -0.3)}
        )
    )
    file = tmp_path / "a folder" / "-my video.mp4"
    file.parent.mkdir()
    write_video(run, file, size=(321, 241))
    facts, frames = frames_of(file)
    assert (len(frames), facts["fps"], facts["size"]) == (11, 50, (322, 242))
    first, last = (
        np.nonzero(frame[..., 0] > frame[..., 2] + 50)[0] for frame in (frames[0], frames[-1])
    )
    assert len(first) > 1000
    assert last.mean() > first.mean() + 80
