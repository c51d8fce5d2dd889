import gc
import runpy

import numpy as np
import pytest

import taichi_sim as ts
from builders import MODULUS, ROOT, block
from gpu_builders import GPUS
from learning_builders import EA, HAND, MUSCLES, PULL, hanging, optional, policy, twitching
from rigid_builders import rigid_job
from taichi_sim.backend import runtime
from taichi_sim.rollout import checkpoints

torch = optional("torch", "torch")


def leaf(values):
    return torch.tensor(np.array(values), dtype=torch.float64, requires_grad=True)


def noise(*shape):
    return leaf(np.random.default_rng(0).uniform(-1, 1, shape))


def agrees(function, *inputs):
    assert all(
        each.abs().max() > 1e-7 for each in torch.autograd.grad(function(*inputs).sum(), inputs)
    )
    return torch.autograd.gradcheck(function, inputs, atol=1e-8, rtol=1e-4)


@pytest.mark.parametrize("keys", [{"settle": 0.02}, {"integrator": "implicit", "dt": 0.025}])
def test_a_rollout_passes_gradcheck(keys):
    sim = ts.torch.Simulator(hanging(**keys), 2, [HAND])

    def tips(stiffness, gravity, path):
        states = sim.rollout({EA: 40 * stiffness, "gravity": gravity}, {HAND: 0.01 * path})
        return torch.cat([states.marker("tip"), 0.1 * states.force("hand")], 2)[:, 1:]

    assert agrees(tips, leaf([1, 1.2]), leaf([0.5, -9, 1]), noise(2, 2, 3))


def test_a_step_passes_gradcheck():
    sim = ts.torch.Simulator(twitching(), 2, [MUSCLES])

    def after(stiffness, density, shift, velocity, signals):
        state = sim.reset(
            {MODULUS: 4e4 * stiffness, "bodies.block.material.density": 1e3 * density}
        )
        state = state.with_positions("block", state.positions("block") + 1e-3 * shift)
        state = state.with_velocities("block", 0.1 * velocity[:, None].expand(2, 64, 2))
        state = sim.step(state, {MUSCLES: signals})
        return torch.cat([state.marker("corner"), state.marker("block")], 1)

    assert agrees(after, leaf([1, 1.1]), leaf(1), noise(2), noise(2, 2), noise(2, 2))


def test_the_gradient_goes_through_a_policy_of_the_scene_and_a_held_control():
    signal = policy("tip", range=[-0.02, 0.02])
    sim = ts.torch.Simulator(hanging(signal), 1, [PULL])

    def tip(weights, force):
        state = sim.step(sim.reset({f"{HAND}.weights": weights}), {PULL: 0.01 * force})
        return sim.step(state).marker("tip")

    assert agrees(tip, noise(24), noise(3))


@pytest.mark.longer
def test_it_gives_the_gradients_of_a_problem_on_rigid_bodies():
    task = rigid_job(2)
    name = next(iter(task["scene"]["markers"]))
    task["objective"] = [{"type": "travel", "of": name, "direction": [0, 1]}]
    task["parameters"] = {"gravity": {"path": "gravity"}}
    task["scene"] = ts.simulate(task["scene"]).scene.as_data()
    gravity = leaf(task["scene"]["gravity"])
    path = ts.torch.Simulator(task["scene"]).rollout({"gravity": gravity}).marker(name)[0, :, 1]
    (path[0] - path[-1]).backward()
    expected = ts.Problem(task).value_and_grad({})[1]["gravity"]
    assert gravity.grad.numpy() == pytest.approx(expected, rel=1e-6)


def test_two_graphs_and_a_second_backward_keep_their_gradients():
    sim = ts.torch.Simulator(hanging(), 2, [HAND])

    def graph(value):
        inputs = leaf([value, 30]), noise(2, 3, 3)
        tips = sim.rollout({EA: inputs[0]}, {HAND: 0.01 * inputs[1]}).marker("tip")
        return tips.square().sum(), inputs

    alone = [torch.autograd.grad(*graph(value)) for value in (20, 50)]
    graphs = [graph(value) for value in (20, 50)]
    for index in (0, 1, 0, 1):
        found = torch.autograd.grad(*graphs[index], retain_graph=True)
        assert all(map(torch.equal, found, alone[index]))
    assert not torch.equal(alone[0][1], alone[1][1])


def test_frames_beyond_the_budget_are_recomputed_to_the_same_gradient(monkeypatch):
    sim, launches = ts.torch.Simulator(hanging(), 2, [HAND]), []
    solver = sim._plain.solver
    advance = solver.advance
    monkeypatch.setattr(
        solver, "advance", lambda *a, **k: launches.append(1) or advance(*a, **k), raising=False
    )

    def gradient():
        path = noise(2, 3, 3)
        tips = sim.rollout(controls={HAND: 0.01 * path}).marker("tip")
        launches.clear()
        return torch.autograd.grad(tips.square().sum(), path)[0], len(launches)

    kept, recomputed = gradient()
    assert recomputed == 0
    frame = 2 * solver.bytes_per_saved_step * (solver.model.schedule.frame_steps[1] + 1)
    monkeypatch.setattr(checkpoints, "default_budget", lambda: 3 * frame)
    for _ in range(2):  # A graph that is dropped gives its room back.
        gc.collect()
        found, recomputed = gradient()
        assert torch.equal(found, kept)
        assert recomputed == 2 * 2


def test_a_diverged_world_leaves_the_others_their_gradients():
    def slopes(pull):
        forces, sim = leaf([[0, 0.01, 0], [0, pull, 0]]), ts.torch.Simulator(hanging(), 2, [PULL])
        sim.step(sim.step(sim.reset(), {PULL: forces})).marker("tip").sum().backward()
        return forces.grad

    with pytest.warns(RuntimeWarning):
        found = slopes(1e9)
    assert torch.equal(found[0], slopes(0)[0])
    assert not found[1].any()


def test_detach_cuts_the_way_back():
    sim, force = ts.torch.Simulator(hanging(), 1, [PULL]), leaf([0, 0.01, 0])
    state = sim.step(sim.reset(), {PULL: force})
    assert sim.step(state).marker("tip").requires_grad
    assert not sim.step(state.detach()).marker("tip").requires_grad


@pytest.mark.longer
def test_the_example_policy_learns(measured):
    before, after = runpy.run_path(str(ROOT / "examples/torch_policy.py"))["train"]()
    assert measured("miss [m]", after) < measured("at first", before) / 4


@pytest.mark.longer
def test_the_example_residual_halves_the_held_out_error(measured):
    before, after = runpy.run_path(str(ROOT / "examples/torch_residual.py"))["train"]()
    assert measured("error [m]", after) < measured("without it", before) / 2


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.longer
def test_tensors_reach_a_gpu(device):
    def slopes():
        path, sim = noise(3, 2, 3), ts.torch.Simulator(hanging(fps=200), 3, [HAND])
        tips = sim.rollout({EA: [30, 40, 50]}, {HAND: 0.002 * path}).marker("tip")
        assert tips.is_cuda == (runtime.current().device == "cuda" and torch.cuda.is_available())
        return tips.detach().cpu().numpy(), torch.autograd.grad(tips.sum(), path)[0].numpy()

    found = slopes()
    ts.init("cpu", "f32")
    for own, expected in zip(found, slopes(), strict=True):
        assert own == pytest.approx(expected, abs=1e-3 * float(np.abs(expected).max()))


def test_a_world_that_cannot_start_leaves_the_others_their_gradients():
    corners = leaf([[0.1, 0.1], [-0.05, 0.1]])
    with pytest.warns(RuntimeWarning, match="world 1 stops"):
        state = ts.torch.Simulator(block(), worlds=2).reset({"bodies.block.shape.max": corners})
    state.marker("block")[0].sum().backward()
    assert corners.grad.numpy() == pytest.approx(np.array([[0.5, 0.5], [0, 0]]))
