"""A robot's rollouts and inverse dynamics, against MuJoCo and Pinocchio on the same cores.

python benchmarks/robots.py [ROBOT.urdf]

The figures in the docs are for Franka's Panda, from Gepetto's example-robot-data.
"""

import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mujoco
import numpy as np
import pinocchio
import torch
from arithmetic import seconds

import taichi_sim as ts
from taichi_sim.torch import Simulator

WORLDS, FRAMES, STEPS, DT, THREADS = 256, 10, 50, 0.002, 2
KP, KD, ARMATURE = 400.0, 40.0, 0.1
Gradient = Callable[[np.ndarray], np.ndarray]
"""Takes the servos' targets, (worlds, frames, joints), to the gradient of the last pose's squared
distance from the first."""


def our_gradient(file: Path, names: list[str], start: np.ndarray) -> Gradient:
    own = {"gains": [KP, KD], "armature": ARMATURE}
    joints = {
        name: own | {"position": q, "target": q} for name, q in zip(names, start, strict=True)
    }
    scene = {
        "duration": FRAMES * STEPS * DT,
        "fps": 1 / (STEPS * DT),
        "dt": DT,
        "gravity": [0, 0, -9.81],
        "bodies": {"arm": {"type": "robot", "file": str(file), "joints": joints}},
    }
    paths = [f"bodies.arm.joints.{name}.target" for name in names]
    sim = Simulator(scene, WORLDS, paths)

    def gradient(targets: np.ndarray) -> np.ndarray:
        given, state = torch.tensor(targets, requires_grad=True), sim.reset()
        for frame in range(FRAMES):
            state = sim.step(state, dict(zip(paths, given[:, frame].T, strict=True)))
        ((state.joint_positions("arm") - torch.tensor(start)) ** 2).sum().backward()
        return given.grad.numpy()

    return gradient


def as_mujoco(file: Path, names: list[str]) -> mujoco.MjModel:
    def found(match: re.Match) -> str:
        return str(next((at / match[1] for at in file.parents if (at / match[1]).is_file()), ""))

    text = re.sub(r"<visual>.*?</visual>", "", file.read_text(encoding="utf-8"), flags=re.S)
    spec = mujoco.MjSpec.from_string(re.sub(r'package://([^"]+)', found, text))
    spec.strippath, spec.compiler.balanceinertia = False, True
    spec.option.timestep, spec.option.integrator = DT, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for name in names:
        spec.joint(name).armature = ARMATURE
        servo = spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=KP, kv=KD)
    # MuJoCo lets a fixed base touch the first link, whose shapes overlap it.
    spec.add_exclude(bodyname1="world", bodyname2=spec.joint(names[0]).parent.name)
    return spec.compile()


def mujoco_gradient(file: Path, names: list[str], start: np.ndarray) -> Gradient:
    """Chains the Jacobians that `mjd_transitionFD` takes by forward differences."""
    model = as_mujoco(file, names)
    size, count = 2 * model.nv, len(names)

    def of_world(targets: np.ndarray) -> np.ndarray:
        data, found = mujoco.MjData(model), np.zeros(targets.shape)
        data.qpos[:] = np.pad(start, (0, model.nq - count), "edge")
        A, B = np.zeros((FRAMES, STEPS, size, size)), np.zeros((FRAMES, STEPS, size, count))
        for frame, target in enumerate(targets):
            data.ctrl[:] = target
            for step in range(STEPS):
                mujoco.mjd_transitionFD(
                    model, data, 1e-6, False, A[frame, step], B[frame, step], None, None
                )
                mujoco.mj_step(model, data)
        adjoint = np.pad(2 * (data.qpos[:count] - start), (0, size - count))
        for frame in reversed(range(FRAMES)):
            pulls = np.zeros((STEPS, size))
            for step in reversed(range(STEPS)):
                pulls[step], adjoint = adjoint, adjoint @ A[frame, step]
            found[frame] = np.einsum("si,sij->j", pulls, B[frame])
        return found

    def gradient(targets: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(THREADS) as pool:  # MuJoCo lets go of Python's lock.
            return np.array(list(pool.map(of_world, targets)))

    return gradient


def in_turns(*works: Callable[[], object], rounds: int = 2) -> np.ndarray:
    return np.min([list(map(seconds, works)) for _ in range(rounds)], axis=0)


def main(file: Path) -> None:
    ts.init("cpu", "f64", THREADS)
    robot, random = ts.load_robot(file), np.random.default_rng(0)
    start, span = robot.limits.mean(axis=0), np.ptp(robot.limits, axis=0)
    targets = start + 0.01 * span * random.uniform(-1, 1, (WORLDS, FRAMES, len(start))).cumsum(1)
    ours, theirs = (
        each(file, robot.joint_names, start) for each in (our_gradient, mujoco_gradient)
    )
    a, b = ours(targets)[:4, :, :-1], theirs(targets[:4])[..., :-1]
    own, other = in_turns(lambda: ours(targets), lambda: theirs(targets))
    print(
        f"gradient of {WORLDS} rollouts: {own:.2f} s, MuJoCo {other:.2f} s:"
        f" {other / own:.1f} times as fast; they differ by"
        f" {np.linalg.norm(a - b) / np.linalg.norm(b):.1%}"
    )
    model = pinocchio.buildModelFromUrdf(str(file))
    data, states = model.createData(), random.uniform(-1, 1, (3, 100_000, model.nv))
    mine = np.ascontiguousarray(states[..., : len(start)])
    own, other = in_turns(
        lambda: robot.inverse_dynamics(*mine),
        lambda: np.array(
            [pinocchio.rnea(model, data, *each) for each in zip(*states, strict=True)]
        ),
        rounds=4,
    )
    print(
        f"inverse dynamics of 100,000 states: {own:.3f} s, Pinocchio {other:.3f} s:"
        f" {other / own:.1f} times as fast"
    )


if __name__ == "__main__":
    main(
        Path(
            sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "assets/arm.urdf"
        ).resolve()
    )
