"""Runs the parity tests and the benchmarks on the GPU that it finds, and writes a table."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from run import HERE, measure

import taichi_sim as ts
from taichi_sim.engine import vulkan


def find_device() -> tuple[str, str]:
    """Its kind and its name."""
    for device in ("cuda", "metal", "vulkan"):
        try:
            ts.init(device)
        except ts.InputError:
            continue
        if device == "cuda" and shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
            return device, subprocess.check_output(query, text=True).splitlines()[0]
        return device, ", ".join(name for _, name in vulkan.devices()) or device
    sys.exit("no GPU was found")


def parity(device: str, quick: bool) -> list[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        report, chosen = Path(folder) / "report.xml", ["-k", device, *["-m", "not slow"] * quick]
        command = [sys.executable, "-m", "pytest", "-q", *chosen, f"--junitxml={report}"]
        subprocess.run([*command, "-o", "junit_family=legacy"], cwd=HERE.parent, check=False)
        return [
            (
                case.attrib["name"],
                next((each.tag for each in case if each.tag != "properties"), "passed"),
                ", ".join(
                    f"{each.get('name')} {float(each.attrib['value']):.1e}"
                    for each in case.iter("property")
                ),
            )
            for case in ElementTree.parse(report).iter("testcase")
        ]


def speeds(device: str, quick: bool) -> list[tuple[str, str, str]]:
    rows, shorter = [], ["--overrides", '{"scene.duration": 0.002}'] * quick
    for name in ("mpm2d", "mpm3d", "cloth"):
        gpu, cpu = (
            measure("gradient.py", HERE / f"{name}.yaml", "--device", each, *shorter)
            for each in (device, "cpu")
        )
        each = 1e9 * gpu["warm"] / (gpu["points"] * gpu["steps"])
        ratio = f"{cpu['warm'] / gpu['warm']:.2g} times the CPU's speed"
        rows.append((f"gradient of {name}", f"{each:.0f} ns a point and step", ratio))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/gpu.md"))
    parser.add_argument("--quick", action="store_true", help="few steps, and no slow tests")
    args = parser.parse_args()
    device, name = find_device()
    tests = parity(device, args.quick)
    rows = [(f"{device}: {name}", "result", "figures"), ("---",) * 3, *tests]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows + speeds(device, args.quick))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(table, encoding="utf-8")
    print(table)
    sys.exit(not tests or any(row[1] in ("failure", "error") for row in tests))
