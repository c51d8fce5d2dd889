"""Prints the figures of docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import scaling
from arithmetic import seconds

import taichi_sim as ts

HERE = Path(__file__).parent
WORKLOADS = {dimensions: HERE / f"mpm{dimensions}d.yaml" for dimensions in (2, 3)}


def measure(script: str, *arguments: object, **environment: str) -> dict[str, Any]:
    command = [sys.executable, str(HERE / script), *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return json.loads(output.splitlines()[-1])


def against(baseline: dict[str, Any], job: Path, device: str) -> str:
    """For each step that the job states, also where it is run in shorter ones."""
    ours = measure("gradient.py", job, "--device", device, "--forward")
    scene = ts.load_job(job).scene
    steps = round(scene.duration / float(scene.dt))
    each, theirs = 1e9 * ours["warm"] / (ours["points"] * steps), baseline["gradient_ns"]
    return (
        f"{job.stem} gradient: {each:.0f} ns a point and step, the baseline {theirs:.0f} ns: "
        f"{theirs / each:.1f} times as fast; over forward {ours['warm'] / ours['forward']:.1f}"
    )


def speed(device: str) -> None:
    for dimensions, job in (*WORKLOADS.items(), (3, HERE / "water3d.yaml")):
        print(against(measure("plain_mpm.py", dimensions), job, device))


def materials(device: str) -> None:
    times = measure("materials.py", "--device", device)
    for name, each in times.items():
        print(f"a 3D {name} gradient: {each / times['neo_hookean']:.2f} times a neo-Hookean one")


def cloth(device: str) -> None:
    if find_spec("newton") is None:
        print("cloth gradient: left out, since the baseline needs `pip install newton`")
        return
    print(against(measure("newton_cloth.py"), HERE / "cloth.yaml", device))


def contact(device: str) -> None:
    step = measure("springs.py")
    rope, launch, ratio = 1e6 * step["rope"], 1e6 * step["launch"], step["64"] / step["apart"]
    print(f"a step of a 100-segment rope: {rope:.1f} µs; an empty launch: {launch:.1f} µs")
    print(f"a step of a 64 x 64 drape: {ratio:.1f} times as long with self-collision")
    for cells in (32, 64, 128):
        each = 1e9 * step[str(cells)] / (cells + 1) ** 2
        print(f"a step of a {cells} x {cells} drape: {each:.0f} ns a vertex")


def compiling(device: str) -> None:
    arguments = ("gradient.py", WORKLOADS[3], "--device", device)
    changes = {
        "scene.bodies.block.material.youngs_modulus": 7e4,
        "scene.bodies.block.particles_per_cell": 8,
        "scene.domain.cell": 0.02,
        "scene.duration": 0.1,
    }
    with tempfile.TemporaryDirectory() as folder:
        cache = dict.fromkeys(("TI_OFFLINE_CACHE_FILE_PATH", "TAICHI_SIM_CACHE"), folder)
        cold = measure(*arguments, "--repeats", 1, **cache)
        before = len(list(Path(folder).rglob("*.tic")))
        same = measure(*arguments, "--repeats", 1, **cache)
        cached = measure(*arguments, "--repeats", 1, "--overrides", json.dumps(changes), **cache)
        added = len(list(Path(folder).rglob("*.tic"))) - before
    print(f"first 3D gradient, empty kernel cache: {cold['first'] - cold['warm']:.1f} s extra")
    print(f"first 3D gradient, full kernel cache: {same['first'] - same['warm']:.1f} s extra")
    print(
        f"first 3D gradient, other numbers and sizes: {cached['first'] - cached['warm']:.1f} s "
        f"extra, and {added} kernels added to the {before} in the cache"
    )


def commands(device: str) -> None:
    for arguments in (["--help"], ["check", HERE.parent / "scenes/walker.yaml"]):
        run = partial(subprocess.check_output, [sys.executable, "-m", "taichi_sim", *arguments])
        print(f"taichi-sim {arguments[0]}: {min(seconds(run) for _ in range(5)):.2f} s")


def memory(device: str) -> None:
    cases = {
        "the 3D workload for 128 steps": scaling.SHORT,
        "in 64 times the domain": scaling.SHORT | scaling.LARGE_DOMAIN,
        "two bodies": scaling.SHORT | scaling.two_bodies(1),
        "at the corners of 64 times the domain": scaling.SHORT | scaling.two_bodies(4),
        "a million particles": {"scene.duration": 0.016} | scaling.block_of(1.03e6),
    }
    for name, changes in cases.items():
        arguments = ("--device", device, "--repeats", 0, "--overrides", json.dumps(changes))
        found = measure("gradient.py", WORKLOADS[3], *arguments)
        sizes = f"{found['points']:,} particles, {found['steps']:,} steps"
        print(
            f"{name} ({sizes}): {found['peak_bytes'] / 1e9:.2f} GB at most, {found['first']:.0f} s"
        )


if __name__ == "__main__":
    apart = (speed, cloth, materials, contact, compiling, commands, memory)
    parts = {part.__name__: part for part in (*apart, *scaling.PARTS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+")
    parser.add_argument("--device", default="cpu", help="the baselines always use the CPU")
    args = parser.parse_args()
    for part in (parts[name] for name in args.only or parts):
        if part in apart:
            part(args.device)
        else:
            ts.init(args.device, "f32")
            part()
