"""A PyTorch policy learns to bring a hanging rope's tip to any target, through the simulator."""

import torch

import taichi_sim as ts
from taichi_sim.torch import Simulator

HAND, WORLDS, FRAMES = "bodies.rope.pins.hand.motion", 16, 20
SCENE = {
    "dimensions": 2,
    "duration": 1,
    "fps": FRAMES,
    "air": {"drag": 1},
    "bodies": {
        "rope": {
            "type": "rope",
            "shape": {"type": "line", "from": [0, 0.3], "to": [0, 0], "segments": 10},
            "material": {"linear_density": 0.05, "stretch_stiffness": 10},
            "self_collision": False,
            "pins": {"hand": {"region": {"type": "sphere", "center": [0, 0.3], "radius": 0.001}}},
        }
    },
    "markers": {"tip": {"body": "rope", "at": [0, 0]}},
}


def mean_miss(sim: Simulator, policy: torch.nn.Module, targets: torch.Tensor) -> torch.Tensor:
    """[m], over the last quarter of the run."""
    state, hand, misses = sim.reset(), torch.zeros_like(targets), []
    for _ in range(FRAMES):
        tip = state.marker("tip").cpu()
        seen = torch.cat([targets - tip, hand - tip, state.velocities("rope")[:, -1].cpu() / 5], 1)
        hand = hand + 0.03 * torch.tanh(policy(5 * seen.float()))
        state = sim.step(state, {HAND: hand})
        misses.append((state.marker("tip").cpu() - targets).norm(dim=1))
    return torch.stack(misses[-FRAMES // 4 :]).mean()


def train(iterations: int = 60) -> tuple[float, float]:
    """The miss [m] before and after, on targets that it was not trained on."""
    torch.manual_seed(0)
    sim = Simulator(ts.load_scene(SCENE), WORLDS, controls=[HAND])
    policy = torch.nn.Sequential(torch.nn.Linear(6, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)
    held_out = 0.3 * torch.rand(WORLDS, 2) - 0.15
    before = mean_miss(sim, policy, held_out).item()
    for _ in range(iterations):
        optimizer.zero_grad()
        mean_miss(sim, policy, 0.3 * torch.rand(WORLDS, 2) - 0.15).backward()
        optimizer.step()
    return before, mean_miss(sim, policy, held_out).item()


if __name__ == "__main__":
    print("mean miss: {:.4f} m before training, {:.4f} m after".format(*train()))
