"""Runs the parity tests and the benchmarks on the GPU that it finds, and writes their tables."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from devices import CASES, LARGE, compare
from run import HERE, measure

import taichi_sim as ts
from taichi_sim.backend import cuda, vulkan
from taichi_sim.machine import usable_cores

Row = tuple[str, ...]
TESTS = {
    "parity": ("backend/test_gpu.py",),
    "coupled": ("validation/test_coupled_gradients.py", "bodies/test_rigid_gradients.py"),
    "bridges": ("api/test_torch.py", "viz/test_rendering.py"),
}
BASELINES = {
    "mpm2d": [2],
    "mpm3d": [3],
    "mpm3d, 1e6": [3, "--counts", 101, 101, 101, "--steps", 32],
}
"""The arguments of plain_mpm.py for the same work."""


def find_device(wanted: str | None) -> tuple[str, str]:
    """Its kind and its name."""
    for device in [wanted] if wanted else ("cuda", "metal", "vulkan"):
        try:
            ts.init(device)
        except ts.InputError:
            continue
        names = [cuda.device_name()] if device == "cuda" else [n for _, n in vulkan.devices()]
        return device, ", ".join(names) or device
    sys.exit("no GPU was found")


def tested(files: tuple[str, ...], device: str, quick: bool) -> Iterator[Row]:
    yield "test", "result", "figures"
    with tempfile.TemporaryDirectory() as folder:
        report, chosen = Path(folder) / "report.xml", ["-k", device, *["-m", "not slow"] * quick]
        command = [sys.executable, "-m", "pytest", "-q", *chosen, f"--junitxml={report}"]
        command += ["-o", "junit_family=legacy", f"--numprocesses={min(usable_cores(), 16)}"]
        subprocess.run([*command, *files], cwd=HERE.parent / "tests", check=False)
        cases = list(ElementTree.parse(report).iter("testcase"))
    if not cases:
        sys.exit("no test ran")
    for case in cases:
        figures = (f"{e.get('name')} {float(e.attrib['value']):.1e}" for e in case.iter("property"))
        result = next((each.tag for each in case if each.tag != "properties"), "passed")
        yield case.attrib["name"], result, ", ".join(figures)


def timed(names: Sequence[str], device: str, quick: bool) -> Iterator[Row]:
    """In nanoseconds for each point and step of a gradient."""
    threads = sorted({min(2, usable_cores()), usable_cores()})
    yield "work", "points", "steps", f"{device} [ns]", *(f"{n} threads [ns]" for n in threads)
    settings = [(device, "f32"), *(("cpu", "f32", count) for count in threads)]
    for name, timings in compare(names, settings, quick):
        sizes = f"{timings[0].points:,}", f"{timings[0].steps:,}"
        yield name, *sizes, *(f"{each.nanoseconds:.3g}" for each in timings)


def baselines(device: str, quick: bool) -> Iterator[Row]:
    yield "work", f"{device} [ns]", f"the baseline on {device} [ns]", "ratio"
    for name, (ours,) in compare(list(BASELINES)[: 2 if quick else None], [(device,)], quick):
        arguments = [*BASELINES[name], "--device", device, *["--steps", ours.steps] * quick]
        theirs = measure("plain_mpm.py", *arguments)["gradient_ns"]
        yield name, f"{ours.nanoseconds:.3g}", f"{theirs:.3g}", f"{theirs / ours.nanoseconds:.2g}"
    if device != "cuda" or find_spec("newton") is None:
        yield "cloth", "", "left out, since Newton needs CUDA and `pip install newton`", ""
        return
    for name, (ours,) in compare(["cloth"], [(device,)], quick=False):
        theirs = measure("newton_cloth.py", device)["gradient_ns"]
        yield name, f"{ours.nanoseconds:.3g}", f"{theirs:.3g}", f"{theirs / ours.nanoseconds:.2g}"


if __name__ == "__main__":
    parts: dict[str, Callable] = {name: partial(tested, files) for name, files in TESTS.items()}
    parts["sizes"] = partial(timed, [name for name in CASES if name not in LARGE])
    parts |= {"large": partial(timed, LARGE), "baselines": baselines}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "metal", "vulkan"))
    parser.add_argument("--only", choices=parts, nargs="+")
    parser.add_argument("--output", type=Path, default=Path("output/gpu.md"))
    parser.add_argument("--quick", action="store_true", help="few steps, and no slow tests")
    args = parser.parse_args()
    device, name = find_device(args.device)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    has_failed = False
    with args.output.open("w", encoding="utf-8") as file:

        def show(line: str) -> None:
            print(line, flush=True)
            print(line, file=file, flush=True)

        show(f"# {device}: {name}")
        for part in args.only or parts:
            show(f"\n## {part}\n")
            began = time.perf_counter()
            for number, row in enumerate(parts[part](device, args.quick)):
                show(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0))
                has_failed |= row[1] in ("failure", "error")
            show(f"\nThis part took {time.perf_counter() - began:.0f} s.")
    sys.exit(has_failed)
