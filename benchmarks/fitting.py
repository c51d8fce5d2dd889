"""Gauss-Newton beside a job as it is written, which another checkout may run.

python benchmarks/fitting.py JOB [CHECKOUT]
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]


def solve(checkout: Path, job: Path, *settings: str) -> np.ndarray:
    """Returns three times [s]: from the first loss to within 1% of the best, from the command's
    start to that, and to its end."""
    command = [sys.executable, "-m", "taichi_sim", "optimize", job, "-o", "job", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        history, stamps = Path(folder, "job/history.csv"), list[float]()
        environment, began = os.environ | {"PYTHONPATH": str(checkout)}, time.perf_counter()
        with subprocess.Popen([*command, *settings], cwd=folder, env=environment) as process:
            while process.poll() is None:
                rows = history.read_text().count("\n") - 1 if history.is_file() else 0
                stamps += [time.perf_counter() - began] * (rows - len(stamps))
                time.sleep(0.05)
        whole = time.perf_counter() - began
        losses = [float(row["loss"]) for row in csv.DictReader(history.read_text().splitlines())]
    near = next(at for at, each in enumerate(losses) if each <= 1.01 * min(losses))
    seconds = np.array([stamps[near] - stamps[0], stamps[near], whole])
    print(f"  within 1% of {min(losses):.4g} in {near} iterations; {seconds.round(1)} s")
    return seconds


if __name__ == "__main__":
    job, *other = (Path(each).resolve() for each in sys.argv[1:])
    print("the iterations; with the start; the whole command\ngauss_newton")
    own = solve(ROOT, job, "--set=optimizer.method=gauss_newton")
    print("as written")
    print((solve(other[0] if other else ROOT, job) / own).round(1), "times as long")
