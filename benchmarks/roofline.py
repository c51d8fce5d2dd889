"""How near a 3D elastic gradient comes to one core's arithmetic and to its memory bandwidth."""

from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from arithmetic import seconds
from threadpoolctl import threadpool_limits

import taichi_sim as ts
from taichi_sim.bodies.mpm.kernels.rest_grid import laws
from taichi_sim.formulas import symbolic
from taichi_sim.materials.models import MODELS

ARITHMETIC = ("add", "subtract", "multiply", "divide", "sqrt")


def unknowns(*shape: int) -> np.ndarray:
    return symbolic.each(lambda _: symbolic.Node("input", 0.0), np.zeros(shape))


def operations() -> int:
    """Those of a cell's forces and of their adjoint. Nodes, checks and contact are not counted."""
    u, moduli, size, (volume, stiffening) = unknowns(8, 3), unknowns(2), unknowns(3), unknowns(2)
    place, cell = unknowns(3), SimpleNamespace(variance=unknowns(3), stiffening=stiffening)
    U = laws.to_modes(u, place)
    stress = MODELS["neo_hookean"].respond(laws.deformation.formula(U, size), 0.0, moduli).stress
    modes = laws.elastic_forces.formula(U, size, stress, *moduli, cell=cell, volume=volume)
    forces = laws.to_corners(modes, place)
    grads = symbolic.vjp(zip(forces.flat, unknowns(24), strict=True), [u, moduli])
    counts = Counter[str]()

    class Counting(dict):
        def __missing__(self, name: str) -> object:
            return lambda *_: counts.update([name])

    for outputs in ([forces], grads):
        symbolic.evaluate(outputs, Counting())
    return sum(counts[name] for name in ARITHMETIC)


def best(work: partial) -> float:
    return min(seconds(work) for _ in range(4))


if __name__ == "__main__":
    with threadpool_limits(1):
        square = np.ones((2048, 2048), np.float32)
        peak = 2 * len(square) ** 3 / best(partial(np.matmul, square, square))
    source, target = np.ones(2**28, np.uint8), np.ones(2**28, np.uint8)
    bandwidth = 2 * source.nbytes / best(partial(np.copyto, target, source))
    ts.init("cpu", "f32", threads=1)
    problem = ts.Problem(Path(__file__).with_name("mpm3d.yaml"))
    solver = problem._loss.cases[0].solver
    steps = solver.model.schedule.steps / best(partial(problem.value_and_grad, {}))
    flops, traffic = (
        operations() * solver.model.points * steps,
        2 * solver.bytes_per_saved_step * steps,
    )
    print(
        f"one thread: {operations():,} operations a particle and step, {flops / 1e9:.0f} GFLOP/s: "
        f"{flops / peak:.0%} of a matrix product's; saved steps {traffic / 1e9:.1f} GB/s: "
        f"{traffic / bandwidth:.0%} of a copy's"
    )
