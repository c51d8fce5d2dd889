"""Prints the figures of docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scaling
from arithmetic import seconds

import taichi_sim as ts

HERE = Path(__file__).parent
WORKLOADS = {dimensions: HERE / f"mpm{dimensions}d.yaml" for dimensions in (2, 3)}
RUNS, RELEASE = 3, "4b0d7b3"


def measure(script: str | Path, *arguments: object, **environment: str) -> dict[str, Any]:
    command = [sys.executable, str(HERE / script), *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return json.loads(output.splitlines()[-1])


def medians(once: Callable[[], Sequence[float]]) -> np.ndarray:
    return np.median([once() for _ in range(RUNS)], axis=0)


def against(baseline: Callable[[], float], job: Path, device: str) -> str:
    """For each step that the job states, also where it is run in shorter ones."""
    scene = ts.load_job(job).scene

    def once() -> list[float]:
        theirs, ours = baseline(), measure("gradient.py", job, "--device", device, "--forward")
        each = 1e9 * ours["warm"] / (ours["points"] * round(scene.duration / float(scene.dt)))
        return [each, theirs, theirs / each, ours["warm"] / ours["forward"], ours["kept_bytes"]]

    return (
        "{} gradient: {:.0f} ns a point and step, the baseline {:.0f} ns: {:.1f} times as fast; "
        "over forward {:.1f}; {:.0f} bytes kept for a point and step"
    ).format(job.stem, *medians(once))


def speed(device: str) -> None:
    for size, job in WORKLOADS.items():
        print(against(lambda size=size: measure("plain_mpm.py", size)["gradient_ns"], job, device))


def water(device: str) -> None:
    """Its baseline is the same job in the first release, which git must have."""
    job = HERE / "water3d.yaml"
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parent)
        subprocess.run(["tar", "x"], input=files, cwd=folder, check=True)

        def once() -> list[float]:
            script = Path(folder, "benchmarks/gradient.py")
            theirs = measure(script, job, "--repeats", 1, PYTHONPATH=folder)
            options = "--device", device, "--repeats", 1, "--precision"
            ours = (measure("gradient.py", job, *options, each) for each in ("auto", "f32"))
            release, auto, single = (
                1e9 * each["warm"] / (each["points"] * each["steps"]) for each in (theirs, *ours)
            )
            return [release, auto, release / auto, single, release / single]

        text = (
            "water: {:.0f} ns in 0.1.0, which takes f32; {:.0f} ns by default, {:.2f} times as fast"
        )
        print(f"{text}; {{:.0f}} ns in f32, {{:.2f}} times".format(*medians(once)))


def materials(device: str) -> None:
    times = measure("materials.py", "--device", device)
    for name, each in times.items():
        print(f"a 3D {name} gradient: {each / times['neo_hookean']:.2f} times a neo-Hookean one")


def cloth(device: str) -> None:
    if find_spec("newton") is None:
        print("cloth gradient: left out, since the baseline needs `pip install newton`")
        return
    print(against(lambda: measure("newton_cloth.py")["gradient_ns"], HERE / "cloth.yaml", device))


def contact(device: str) -> None:
    step = measure("springs.py")
    rope, launch, ratio = 1e6 * step["rope"], 1e6 * step["launch"], step["64"] / step["apart"]
    print(f"a step of a 100-segment rope: {rope:.1f} µs; an empty launch: {launch:.1f} µs")
    print(f"a step of a 64 x 64 drape: {ratio:.1f} times as long with self-collision")
    for cells in (32, 64, 128):
        each = 1e9 * step[str(cells)] / (cells + 1) ** 2
        print(f"a step of a {cells} x {cells} drape: {each:.0f} ns a vertex")


def compiling(device: str) -> None:
    def starts(job: Path, *changes: dict) -> list[float]:
        """The time beyond a warm gradient: with no kernels, with all, and with each change."""
        with tempfile.TemporaryDirectory() as folder:
            cache = dict.fromkeys(("TI_OFFLINE_CACHE_FILE_PATH", "TAICHI_SIM_CACHE"), folder)
            options = "--device", device, "--repeats", 1, "--overrides"
            runs = (
                measure("gradient.py", job, *options, json.dumps(each), **cache)
                for each in ({}, {}, *changes)
            )
            return [each["first"] - each["warm"] for each in runs]

    other = {
        "scene.bodies.block.material.youngs_modulus": 7e4,
        "scene.bodies.block.particles_per_cell": 8,
        "scene.domain.cell": 0.02,
        "scene.duration": 0.1,
    }
    text = "extra time of a first gradient: {:.1f} s with an empty cache, {:.1f} s with a full one"
    block = medians(partial(starts, WORKLOADS[3], other))
    print(f"3D, {text.format(*block)}, {block[2]:.1f} s with other numbers and sizes")
    print(f"every kind, {text.format(*medians(partial(starts, HERE / 'mixed.yaml')))}")


def batches(device: str) -> None:
    subprocess.run([sys.executable, HERE / "worlds.py"], check=True)


def limits(device: str) -> None:
    subprocess.run([sys.executable, HERE / "roofline.py"], check=True)


def host(device: str) -> None:
    """What a step costs the host on CUDA, with a driver that runs no kernel."""
    with tempfile.TemporaryDirectory() as folder:
        source = HERE.parent / "tests/backend/stand_in_driver.c"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", f"{folder}/libcuda.so"], check=True)
        for job in (HERE.parent / "optimize/walker.yaml", HERE / "cloth.yaml"):
            found = measure(
                "gradient.py", job, "--device", "cuda", "--launches", LD_LIBRARY_PATH=folder
            )
            launches, time = (
                found["launches"] / found["steps"],
                1e6 * found["warm"] / found["steps"],
            )
            print(f"{job.stem}, a step and its adjoint: {launches:.2f} launches, {time:.0f} µs")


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
    apart = (
        speed,
        water,
        cloth,
        limits,
        materials,
        contact,
        compiling,
        commands,
        memory,
        batches,
        host,
    )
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
