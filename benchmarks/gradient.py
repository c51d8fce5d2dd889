"""Times the gradient of one job in this process, and prints the figures as JSON."""

import argparse
import json
import resource
import sys
import time

import taichi_sim as ts

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job")
parser.add_argument("--overrides", type=json.loads, default={})
parser.add_argument("--repeats", type=int, default=3, help="warm gradients after the first")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

began = time.perf_counter()
ts.init(args.device, "f32")
problem = ts.Problem(ts.load_job(args.job, args.overrides))
seconds = []
for _ in range(1 + args.repeats):
    problem.value_and_grad(problem.initial)
    seconds.append(time.perf_counter() - began)
    began = time.perf_counter()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
    1 if sys.platform == "darwin" else 1024
)
print(json.dumps({"first": seconds[0], "warm": min(seconds[1:], default=None), "peak_bytes": peak}))
