"""Times the server: a step's round trip, a cloth's frame rate, and its memory over time."""

import argparse
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import yaml

import taichi_sim as ts

Client = runpy.run_path(str(Path(__file__).parents[1] / "examples/server_client.py"))["Client"]
FLOOR = {"floor": {"shape": {"type": "plane", "point": [0, 0, 0], "normal": [0, 1, 0]}}}
BALL = {"type": "rigid", "shape": {"type": "sphere", "center": [0, 0.5, 0], "radius": 0.05}}
SMALL = {"duration": 1, "fps": 60, "colliders": FLOOR, "bodies": {"ball": BALL}}
WORKLOAD = yaml.safe_load(Path(__file__).with_name("cloth.yaml").read_text(encoding="utf-8"))
CLOTH = WORKLOAD["scene"] | {"fps": 60}


@contextmanager
def served(scene: dict) -> Iterator[tuple[str, psutil.Process]]:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "scene.yaml")).write_text(yaml.safe_dump(scene), encoding="utf-8")
        command = [sys.executable, "-m", "taichi_sim", "serve", str(file), "--port", "0"]
        pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, **pipes) as process:
            try:
                yield process.stdout.readline().strip(), psutil.Process(process.pid)
            finally:
                process.terminate()


def milliseconds(step: Callable[[], Any]) -> list[float]:
    times = [time.perf_counter()]
    for _ in range(100):
        step()
        times.append(time.perf_counter())
    return (1e3 * np.diff(times)).tolist()


def round_trip() -> None:
    simulator, own, remote = ts.Simulator(SMALL), list[float](), list[float]()
    states = [simulator.reset()]
    with served(SMALL) as (address, _):
        client = Client(address)
        for _ in range(10):
            own += milliseconds(lambda: states.append(simulator.step(states.pop())))
            remote += milliseconds(client.step)
    here, there = np.median(own), np.median(remote)
    print(f"a frame of a ball: {here:.2f} ms in `Simulator`, {there:.2f} ms through the server")


def streaming(minutes: float) -> None:
    with served(CLOTH) as (address, process):
        client, silent = Client(address), Client(address)
        for each in (silent, client):
            each.send("surfaces")
        client.receive()
        client.step()
        client.send("play")
        for _ in range(max(round(minutes), 1)):
            began, frames = time.perf_counter(), 0
            while (seconds := time.perf_counter() - began) < 60 * min(minutes, 1):
                frames += "vertices" in client.receive()
            size = process.memory_info().rss / 1e6
            print(
                f"a 32 x 32 cloth: {frames / seconds:.1f} frames a second, {size:.1f} MB",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=10, help="beside a client that never reads"
    )
    minutes = parser.parse_args().minutes
    round_trip()
    streaming(minutes)
