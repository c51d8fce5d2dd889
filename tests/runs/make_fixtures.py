"""Writes the folders of today's format. Run it once for a new version, and never for an old one."""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import taichi_sim as ts
from builders import job, sphere, write
from learning_builders import HAND, hanging, policy, reaching
from taichi_sim.runs.folders import FORMAT_VERSION, LOCK
from thin_builders import cloth, grid, pin, scene

folder = Path(__file__).parent / "fixtures" / f"version_{FORMAT_VERSION}"
folder.mkdir()
ts.init("cpu", "f64")
sheet = cloth(
    grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [2, 2]), pins={"hook": pin(sphere([0, 0, 0], 0.01))}
)
markers = {"corner": {"body": "sheet", "at": [0.1, 0, 0.1]}}
ts.simulate(scene(0.1, {"sheet": sheet}, markers=markers), folder / "run")
steered = hanging(policy("tip", range=[-0.1, 0.1]))
task = job(
    steered, {"weights": f"{HAND}.weights"}, reaching()["objective"], optimizer={"iterations": 2}
)
ts.solve(task, folder / "job")
with tempfile.TemporaryDirectory() as scratch:
    file = write(Path(scratch) / "scene.yaml", hanging())
    options = ["--seeds", "1", "--precision", "f64", "-o", folder / "sweep"]
    subprocess.run([sys.executable, "-m", "taichi_sim", "sweep", file, *options], check=True)
for pattern in (LOCK, "*.png", "*.mp4", "*.html"):  # nothing reads these
    for each in folder.rglob(pattern):
        each.unlink()
