"""Prints the figures of docs/performance.md. Each is measured in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
WORKLOADS = {dimensions: HERE / f"mpm{dimensions}d.yaml" for dimensions in (2, 3)}


def measure(script: str, *arguments: object, **environment: str) -> dict[str, Any]:
    command = [sys.executable, str(HERE / script), *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return json.loads(output.splitlines()[-1])


def speed(device: str) -> None:
    for dimensions, job in WORKLOADS.items():
        plain = measure("plain_mpm.py", dimensions)
        seconds = measure("gradient.py", job, "--device", device)["warm"]
        ours = 1e9 * seconds / (plain["particles"] * plain["steps"])
        print(
            f"{dimensions}D gradient: {ours:.0f} ns a particle-step, plain_mpm.py "
            f"{plain['gradient_ns']:.0f} ns: {plain['gradient_ns'] / ours:.1f} times as fast"
        )


def materials(device: str) -> None:
    seconds = measure("materials.py", "--device", device)
    for name, each in seconds.items():
        print(f"a 3D {name} gradient: {each / seconds['neo_hookean']:.2f} times a neo-Hookean one")


def cloth(device: str) -> None:
    if find_spec("newton") is None:
        print("cloth gradient: left out, since the baseline needs `pip install newton`")
        return
    peer = measure("newton_cloth.py")
    seconds = measure("gradient.py", HERE / "cloth.yaml", "--device", device)["warm"]
    ours = 1e9 * seconds / (peer["vertices"] * 1000)
    print(
        f"cloth gradient: {ours:.0f} ns a vertex-step, newton_cloth.py "
        f"{peer['gradient_ns']:.0f} ns: {peer['gradient_ns'] / ours:.1f} times as fast"
    )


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
        cache = {"TI_OFFLINE_CACHE_FILE_PATH": folder}
        cold = measure(*arguments, "--repeats", 1, **cache)
        before = len(list(Path(folder).rglob("*.tic")))
        cached = measure(*arguments, "--repeats", 1, "--overrides", json.dumps(changes), **cache)
        added = len(list(Path(folder).rglob("*.tic"))) - before
    print(f"first 3D gradient, empty kernel cache: {cold['first'] - cold['warm']:.1f} s extra")
    print(
        f"first 3D gradient, other numbers and sizes: {cached['first'] - cached['warm']:.1f} s "
        f"extra, and {added} kernels added to the {before} in the cache"
    )


def memory(device: str) -> None:
    longer = json.dumps({"scene.duration": 5})
    arguments = (WORKLOADS[3], "--device", device, "--repeats", 0, "--overrides", longer)
    result = measure("gradient.py", *arguments)
    peak = result["peak_bytes"] / 1e9
    print(f"3D gradient through 10,000 steps: {peak:.2f} GB at most, {result['first']:.0f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, materials, cloth, contact, compiling, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--device", default="cpu", help="the baselines and `contact` use the CPU")
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        parts[name](args.device)
