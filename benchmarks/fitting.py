"""Gauss-Newton beside a job as it is written, which another checkout may run.

python benchmarks/fitting.py JOB [CHECKOUT]
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def solve(checkout: Path, job: Path, *settings: str) -> float:
    """Prints how a job went, and returns the time of its whole command [s]."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "taichi_sim", "optimize", job, "-o", "job", "--json"]
        environment, began = os.environ | {"PYTHONPATH": str(checkout)}, time.perf_counter()
        done = subprocess.run(
            [*command, *settings], cwd=folder, env=environment, capture_output=True, check=True
        )
        seconds = time.perf_counter() - began
        rows = csv.DictReader(Path(folder, "job/history.csv").read_text().splitlines())
        losses, summary = [float(row["loss"]) for row in rows], json.loads(done.stdout)
    near = next(at for at, each in enumerate(losses) if each <= 1.01 * min(losses))
    print(f"  {seconds:.0f} s; loss {min(losses):.4g}; within 1% of that in {near} of", end=" ")
    print(f"{len(losses) - 1} iterations; {summary['parameters']}")
    return seconds


if __name__ == "__main__":
    job, *other = (Path(each).resolve() for each in sys.argv[1:])
    print("gauss_newton")
    own = solve(ROOT, job, "--set=optimizer.method=gauss_newton")
    print("as written")
    print(f"{solve(other[0] if other else ROOT, job) / own:.1f} times as long")
