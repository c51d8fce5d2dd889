"""Times the 3D workload's gradient with each model in turn, and prints the best seconds as JSON."""

import argparse
import json
import time
from pathlib import Path

import taichi_sim as ts

MATERIALS = {
    "neo_hookean": {"youngs_modulus": 1e5},
    "plasticine": {"youngs_modulus": 1e5, "yield_stress": 2000},
    "sand": {"youngs_modulus": 1e5},
    "fluid": {"bulk_modulus": 1e5},
}
ROUNDS = 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="*", default=list(MATERIALS))
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

ts.init(args.device, "f32")
seconds: dict[str, list[float]] = {name: [] for name in args.models}
for name in ROUNDS * args.models:
    changes = {
        "scene.bodies.block.material": {"model": name, **MATERIALS[name]},
        "parameters.stiffness.path": "bodies.block.material.density",
    }
    problem = ts.Problem(ts.load_job(Path(__file__).parent / "mpm3d.yaml", changes))
    began = time.perf_counter()
    problem.value_and_grad({})
    seconds[name].append(time.perf_counter() - began)
print(json.dumps({name: min(each) for name, each in seconds.items()}))
