"""A network learns a force that the model lacks, from the tracks of a swinging rope's tip.

The tracks are simulated. In them the tip feels a magnet and a quadratic drag.
"""

from collections.abc import Callable

import torch

import taichi_sim as ts
from taichi_sim.torch import Simulator

FORCE, WORLDS = "bodies.rope.loads.bob.force", 8
BOB = {"region": {"type": "sphere", "center": [0, 0], "radius": 0.001}, "mass": 0.02}
SCENE = {
    "dimensions": 2,
    "duration": 0.8,
    "fps": 25,
    "bodies": {
        "rope": {
            "type": "rope",
            "shape": {"type": "line", "from": [0, 0.3], "to": [0, 0], "segments": 6},
            "material": {"linear_density": 0.05, "stretch_stiffness": 20, "damping": 1e-3},
            "self_collision": False,
            "pins": {"top": {"region": {"type": "sphere", "center": [0, 0.3], "radius": 0.001}}},
            "loads": {"bob": BOB},
        }
    },
}
Force = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""[N], of the tip's position and velocity."""


def true_force(x: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    arm = torch.tensor([0.1, -0.05]) - x
    magnet = 0.3 * arm / (1 + (arm**2).sum(1, keepdim=True) / 0.02)
    return magnet - 0.04 * v * v.norm(dim=1, keepdim=True)


def tracks(sim: Simulator, force: Force, speeds: torch.Tensor) -> torch.Tensor:
    """Of the tip, after a push to the side at each of the `speeds` [m/s]."""
    swing = speeds[:, None, None] * torch.linspace(0, 1, 7)[:, None] * torch.tensor([1, 0])
    state, tips = sim.reset().with_velocities("rope", swing), []
    for _ in range(sim.frames):
        x, v = (each("rope")[:, -1].float().cpu() for each in (state.positions, state.velocities))
        state = sim.step(state, {FORCE: force(x, v)})
        tips.append(state.positions("rope")[:, -1])
    return torch.stack(tips, 1)


def train(iterations: int = 60) -> tuple[float, float]:
    """The RMS error [m] on held-out pushes, without the network and with it."""
    torch.manual_seed(0)
    sim = Simulator(ts.load_scene(SCENE), WORLDS, controls=[FORCE])
    network = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)

    def learnt(x: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return 0.02 * network(torch.cat([10 * x, v], 1))

    def error(force: Force, speeds: torch.Tensor, measured: torch.Tensor) -> torch.Tensor:
        return (tracks(sim, force, speeds) - measured).square().mean().sqrt()

    seen, held_out = torch.linspace(-1.2, 1.2, WORLDS), 2.4 * torch.rand(WORLDS) - 1.2
    data, test = (tracks(sim, true_force, speeds) for speeds in (seen, held_out))
    for _ in range(iterations):
        optimizer.zero_grad()
        error(learnt, seen, data).backward()
        optimizer.step()
    return error(lambda x, v: 0 * x, held_out, test).item(), error(learnt, held_out, test).item()


if __name__ == "__main__":
    print("held-out RMS error: {:.4f} m without the network, {:.4f} m with it".format(*train()))
