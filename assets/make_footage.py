"""Makes the simulated footage and logs that the examples use: `python assets/make_footage.py`.

The pictures are painted by OpenCV, and so share no code with the cameras that are fitted to them.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cv2
import imageio_ffmpeg
import numpy as np
import trimesh
from scipy.interpolate import make_interp_spline

import taichi_sim as ts
from taichi_sim.api.segmenting import segment

HERE = Path(__file__).parent
FINE = 3
"""The pictures are painted this many times as large, for smooth edges."""
JITTER = 0.2
"""How far a frame is off the beat, in frames."""
BAR, TURN = {"youngs_modulus": 3e5, "viscosity": 150}, [1.7, -1.7, 1.8]
FINGER = {"youngs_modulus": 2e5, "viscosity": 150}


def frame_times(fps: float, duration: float) -> np.ndarray:
    beats = np.arange(int(duration * fps))
    return (beats + JITTER * np.sin(beats)) / fps


def clutter(width: int, height: int) -> np.ndarray:
    """Returns a background of boxes, discs and lines in any colour but a strong orange."""
    random, picture = np.random.default_rng(0), np.full((height, width, 3), 120, np.uint8)
    for _ in range(150):
        corner, size = random.integers([width, height]), random.integers(8, width // 4, 2)
        color = random.integers(20, 220, 3)
        color[0] = min(color[0], max(color[1], color[2]) + 15)
        cv2.rectangle(picture, corner.tolist(), (corner + size).tolist(), color.tolist(), -1)
        cv2.circle(picture, corner.tolist(), int(size[0] // 4), color[[1, 1, 2]].tolist(), -1)
        cv2.line(picture, corner.tolist(), (corner + 3 * size).tolist(), (40, 40, 40), 3)
    return picture


def painted(
    x: np.ndarray, faces: np.ndarray, colors: np.ndarray, camera: Any, behind: np.ndarray
) -> np.ndarray:
    forward = np.subtract(camera.look_at, camera.position)
    right = np.cross(forward, [0, 1, 0])
    axes = np.array(
        [each / np.linalg.norm(each) for each in (right, np.cross(forward, right), forward)]
    )
    own = (x - camera.position) @ axes.T @ cv2.Rodrigues(np.radians(camera.rotate))[0]
    middle = (FINE * np.array(camera.size) - 1) / 2
    K = np.array(
        [[FINE * camera.focal[0], 0, middle[0]], [0, FINE * camera.focal[1], middle[1]], [0, 0, 1]]
    )
    pixels = cv2.projectPoints(own, np.zeros(3), np.zeros(3), K, None)[0][:, 0]
    light = 0.8 + 0.2 * np.abs(
        trimesh.Trimesh(x, faces, process=False).face_normals @ [0.3, 0.8, 0.5]
    )
    picture = behind.copy()
    for at in np.argsort(-own[faces, 2].mean(axis=1)):
        corners = np.round(16 * pixels[faces[at]]).astype(np.int32)
        cv2.fillConvexPoly(picture, corners, (colors[at] * light[at]).tolist(), shift=4)
    return cv2.resize(picture, camera.size, interpolation=cv2.INTER_AREA)


def film(run: ts.Run, body: str, camera: Any, fps: int, file: Path, contrast: float) -> None:
    """Writes what a phone would: H.264 with noise, at a varying rate, stored on its side."""
    random, behind = np.random.default_rng(0), clutter(*(FINE * np.array(camera.size)))
    rest, faces = run.positions(body)[0], run.faces(body)
    waves = np.sin(rest[faces].mean(axis=1) @ random.normal(0, 25 / np.ptp(rest), (3, 6)))
    shades = 1 + contrast * np.tanh(
        np.repeat(waves.sum(axis=1), 4) + random.normal(size=4 * len(faces))
    )
    path, pictures = make_interp_spline(run.times, run.positions(body)), []
    for x in path(frame_times(fps, run.times[-1])):
        corners = np.hstack([x[faces], (x[faces] + x[np.roll(faces, -1, axis=1)]) / 2])
        parts = corners[:, [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5]].reshape(-1, 3)
        own = painted(
            parts,
            np.arange(len(parts)).reshape(-1, 3),
            np.outer(shades, [205, 105, 30]),
            camera,
            behind,
        )
        pictures.append(np.clip(own + random.normal(0, 3, own.shape), 0, 255).astype(np.uint8))
    encode(np.array(pictures), fps, file)


def encode(pictures: np.ndarray, fps: int, file: Path) -> None:
    ffmpeg, (_, height, width, _) = (
        [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y"],
        pictures.shape,
    )
    raw = f"-f rawvideo -pix_fmt rgb24 -s {height}x{width} -r {fps} -i -"
    timing = f"-vf settb=1/90000,setpts=(N+{JITTER}*sin(N))/{fps}/TB -fps_mode passthrough"
    coding = "-enc_time_base 1/90000 -c:v libx264 -crf 26 -pix_fmt yuv420p"
    with tempfile.TemporaryDirectory() as folder:
        sideways, data = Path(folder, "sideways.mp4"), np.rot90(pictures, axes=(1, 2)).tobytes()
        subprocess.run(
            [*ffmpeg, *f"{raw} {timing} {coding}".split(), sideways], input=data, check=True
        )
        subprocess.run(
            [*ffmpeg, "-display_rotation", "-90", "-i", sideways, "-c", "copy", file], check=True
        )


def add_masks(video: Path, masks: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        segment(video, Path(folder, "found"), color="#b45c1a")
        shutil.rmtree(masks, ignore_errors=True)
        shutil.move(Path(folder, "found/masks"), masks)


def wobble() -> None:
    scene = ts.load_scene(HERE.parent / "scenes/wobble.yaml", {"sensors.phone.rotate": TURN})
    given = scene.as_data()["bodies"]["bar"]
    material = {key: given["material"][key] for key in ("poisson_ratio", "density")} | BAR
    pins = {"clamp": {"region": given["pins"]["clamp"]["region"]}}
    bar = {"type": "solid", "shape": given["shape"], "material": material, "pins": pins}
    run = ts.simulate({"duration": scene.duration, "fps": 240, "bodies": {"bar": bar}})
    film(run, "bar", scene.sensors["phone"], 60, HERE / "wobble_simulated.mp4", 0.1)
    add_masks(HERE / "wobble_simulated.mp4", HERE / "wobble_masks")


def blown_flag() -> ts.Run:
    """Returns the flag on a finer grid, in a gust that is no field of the fitted kind."""
    data = ts.load_job(HERE.parent / "optimize/flag_fit.yaml", {"objective": []}).scene.as_data()
    gust = {
        "type": "keyframes",
        "times": [0, 0.4, 1],
        "values": [[0, 0, 0], [0.4, 0, -1.4], [0, 0, -0.4]],
    }
    changes = {"air.density": 1.2, "air.wind": gust, "fps": 120, "bodies.flag.loads": {}}
    return ts.simulate(ts.load_scene(data, changes | {"bodies.flag.shape.resolution": [18, 24]}))


def flag() -> None:
    run = blown_flag()
    film(run, "flag", run.scene.sensors["side"], 30, HERE / "flag_simulated.mp4", 0.22)
    add_masks(HERE / "flag_simulated.mp4", HERE / "flag_masks")


def finger() -> None:
    data = ts.load_job(HERE.parent / "optimize/imu_fit.yaml", {"objective": []}).scene.as_data()
    changes = {f"bodies.finger.material.{key}": each for key, each in FINGER.items()}
    run = ts.simulate(ts.load_scene(data, changes | {"sensors.chip.noise": [0.1] * 3 + [0.02] * 3}))
    header = "time,ax (m/s2),ay (m/s2),az (m/s2),gx (deg/s),gy (deg/s),gz (deg/s)"
    rows = np.c_[run.times - 0.012, run.sensor("chip") * np.repeat([1, 180 / np.pi], 3)]
    np.savetxt(HERE / "imu_simulated.csv", rows, "%.3f", ",", header=header, comments="")


if __name__ == "__main__":
    wobble()
    flag()
    finger()
