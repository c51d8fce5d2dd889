import os

import numpy as np
import pytest

import taichi_sim as ts
import thin_builders
from builders import block, box, everything, write
from robot_builders import pendulum, robot, upright
from solid_builders import MODELS, behind, solid
from taichi_sim.model.model import Model
from taichi_sim.model.scaling import scaled
from taichi_sim.rollout.live import LiveRun
from taichi_sim.viewer.sources import LiveScene


@pytest.mark.parametrize("kind", ["mpm", "thin"])
def test_a_live_run_is_the_run_even_when_it_is_planned_anew_each_frame(kind, tmp_path):
    scene = (
        everything(2, tmp_path) if kind == "mpm" else thin_builders.everything() | {"settle": 0.01}
    )
    run, live = ts.simulate(scene), LiveRun(Model(ts.load_scene(scene)), {}, 0.01)
    for _ in run.times[1:]:
        live.advance()
        live.scale({})
    expected = np.vstack([run.positions(name)[-1] for name in run.summary["bodies"]])
    assert live.frame()["positions"] == pytest.approx(expected, abs=1e-7)


def test_a_stiffer_live_run_shortens_its_step():
    live = LiveRun(Model(ts.load_scene(block())), {"stiffness": 10, "gravity": 0.5}, 0.02)
    for _ in range(10):
        live.advance()
    assert live.frame()["velocities"][:, 1] == pytest.approx(-9.81 * 0.5 * 0.2)


def test_a_file_that_vanishes_during_a_reload_leaves_the_old_scene(tmp_path, monkeypatch):
    file = write(tmp_path / "s.yaml", block())
    source = LiveScene(file, {}, None, (64, 64))
    os.utime(file, (1, 1))
    monkeypatch.setattr(source, "_origin", lambda: (tmp_path / "gone.npz").read_bytes())
    assert not source.poll()
    assert source.is_lasting and "gone.npz" in source.message


def beam_model(model):
    pins = {"wall": {"region": behind(0)}}
    beam = solid(
        box([0, 0, 0], [0.05, 0.01, 0.01]),
        {"model": model} | MODELS[model],
        element_size=0.01,
        pins=pins,
    )
    scene = {"duration": 1, "bodies": {"beam": beam}}
    return Model(ts.load_scene(scene))


@pytest.mark.parametrize("model", MODELS)
def test_the_stiffness_slider_scales_every_models_modulus(model):
    live = beam_model(model)
    (beam,), numbers = live.bodies, live.parameters.numbers
    stiffer = {**numbers, **scaled(live, "stiffness", 4)}
    assert beam.shear_modulus(stiffer) == pytest.approx(4 * beam.shear_modulus(numbers))


@pytest.mark.longer
def test_a_solid_follows_the_hand():
    live = LiveRun(beam_model("neo_hookean"), {}, 0.02)
    live.take_hold(tip := live.frame()["positions"][:, 0].argmax())
    start = live.hand.goal[2]
    live.hand.goal = live.hand.goal + np.array([0, 0, 0.01])
    for _ in range(6):
        live.advance()
    assert 0.002 < live.frame()["positions"][tip, 2] - start < 0.01


def test_a_robot_follows_the_hand_by_its_joints(tmp_path):
    joints = {name: {"damping": 0.05} for name in ("hinge0", "hinge1")}
    scene = upright(1, bodies={"r": robot(pendulum(tmp_path, count=2), joints=joints)})
    live = LiveRun(Model(ts.load_scene(scene)), {}, 0.02)
    live.take_hold(2)
    live.hand.goal = np.array([0.2, 0, -0.35])
    for _ in range(40):
        live.advance()
    assert live.frame()["positions"][2] == pytest.approx(live.hand.goal, abs=0.04)
    assert np.abs(live.frame()["joint_positions"]).max() > 0.2
