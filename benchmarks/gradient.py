"""Times the gradient of one job in this process, and prints the figures as JSON."""

import time

BEGAN = time.perf_counter()

import argparse
import ctypes
import json
import resource
import sys

import taichi_sim as ts
from taichi_sim.model.jobs import build_job

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job")
parser.add_argument("--overrides", type=json.loads, default={})
parser.add_argument("--repeats", type=int, default=3, help="warm gradients after the first")
parser.add_argument("--forward", action="store_true", help="also time the loss alone, in turns")
parser.add_argument("--device", default="cpu")
parser.add_argument("--precision", default="auto")
parser.add_argument("--launches", action="store_true", help="count those of the stand-in driver")
args = parser.parse_args()

ts.init(args.device, args.precision)
job = ts.load_job(args.job, args.overrides)
problem = ts.Problem(job)
problem.value_and_grad({})
figures = {"first": time.perf_counter() - BEGAN}
works = {"warm": problem.value_and_grad} | ({"forward": problem.value} if args.forward else {})
for name in args.repeats * list(works):
    began = time.perf_counter()
    works[name]({})
    figures[name] = min(figures.get(name, float("inf")), time.perf_counter() - began)
if args.launches:
    before = (count := ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so"), "counts")).value
    problem.value_and_grad({})
    figures["launches"] = count.value - before
peak, model = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, build_job(job).model
figures |= {"peak_bytes": peak * (1 if sys.platform == "darwin" else 1024)}
figures["kept_bytes"] = problem._loss.cases[0].solver.bytes_per_saved_step / model.points
print(json.dumps(figures | {"points": model.points, "steps": model.schedule.steps}))
