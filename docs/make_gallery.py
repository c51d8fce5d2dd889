"""Makes the README's gallery from the bundled scenes and jobs: `make gallery`.

The runs are kept in output/gallery, so that a second call only renders.
"""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import taichi_sim as ts
from taichi_sim.api.rendering import render
from taichi_sim.viewer.sources import LiveScene
from taichi_sim.viewer.viewer import RESTING_PASSES, Viewer

ROOT = Path(__file__).parents[1]
SIZE, FPS, SAMPLES = (640, 400), 25, 24
DARK = {"style": "dark"}
FOLLOWING = {"view.camera.follow": True, "view.camera.zoom": 0.8, "view.camera.azimuth": 40}

# For each: its file, what is changed in it, and how it is rendered.
CLIPS: dict[str, tuple[str, dict, dict]] = {
    "drape": (
        "scenes/drape",
        {"bodies.sheet.shape.resolution": [64, 64], "duration": 1.2, "fps": 50},
        {"slow": 2},
    ),
    "starfish": ("scenes/starfish", {"duration": 1}, {"slow": 2.5} | DARK),
    "knot": ("scenes/knot", {}, {"slow": 2, "overrides": {"view.camera.zoom": 3.2}}),
    "flag": (
        "scenes/flag",
        {"fps": 50, "duration": 1.6, "bodies.flag.material.bending_stiffness": 3e-5},
        {"slow": 1.5} | DARK,
    ),
    "fold": ("scenes/fold_twice", {}, {}),
    "pile": ("scenes/pile", {}, {"slow": 1.3} | DARK),
    "crawler": ("optimize/crawler", {}, {"slow": 2, "overrides": FOLLOWING}),
    "bracket": (
        "optimize/bracket",
        {},
        {"overrides": {"view.color": "stress", "view.labels": True}} | DARK,
    ),
    "sag": ("optimize/sag", {"scene.fps": 100}, {"slow": 5}),
}


def make(name: str) -> None:
    (source, changes, looks), folder = CLIPS[name], ROOT / "output" / "gallery" / name
    if not folder.exists():
        load, run = (
            (ts.load_scene, ts.simulate) if source.startswith("scenes") else (ts.load_job, ts.solve)
        )
        run(load(ROOT / f"{source}.yaml", changes), folder)
    overrides = {"view.samples": SAMPLES, "view.labels": False} | looks.get("overrides", {})
    folder = folder / "best" if (folder / "best").exists() else folder
    still = name == "bracket"
    file = ROOT / "docs" / "gallery" / f"{name}.{'png' if still else 'webp'}"
    render(folder, file, size=SIZE, fps=None if still else FPS, **looks | {"overrides": overrides})
    print(f"{file.name}: {file.stat().st_size / 1e3:.0f} kB", flush=True)


def picture_of_forces() -> None:
    """For docs/viewing.md."""
    if not (folder := ROOT / "output/gallery/forces").exists():
        ts.init("cpu", "auto")
        ts.simulate(ROOT / "scenes/soft_fingers.yaml", folder)
    overrides = {"view.forces": True, "view.samples": SAMPLES, "view.camera.zoom": 1.2}
    render(folder, ROOT / "docs/pictures/forces.png", size=(960, 540), overrides=overrides)


def picture_of_the_window() -> None:
    """For docs/viewing.md. The viewer draws into a stand-in, so this needs no display."""
    window = MagicMock(presses=tuple)
    viewer = Viewer(
        LiveScene(
            ROOT / "scenes/starfish.yaml",
            {"view.color": "stress", "view.camera.zoom": 1.3},
            None,
            (960, 540),
        ),
        window,
        ROOT,
    )
    viewer.is_playing = False
    for _ in range(22):
        viewer.time = viewer.source.step(viewer.time, 1)
    for _ in range(RESTING_PASSES):
        viewer.tick()
    window.show.call_args.args[0].save(ROOT / "docs/pictures/window.png", optimize=True)


if __name__ == "__main__":
    ts.init("cpu", "f32")
    for each in sys.argv[1:] or CLIPS:
        make(each)
    picture_of_the_window()
    picture_of_forces()
