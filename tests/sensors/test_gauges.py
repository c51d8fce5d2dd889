"""IMUs, strain gauges and tactile pads: closed forms, gradients, policies and environments."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import MODULUS, beam, block, box, floor, gradient_errors, job, keyframes, sphere
from learning_builders import optional
from rigid_builders import rigid
from solid_builders import RUBBER, behind, pulled_cube, solid, static
from thin_builders import cloth, grid, line, rope

G = 9.81


def imu(on, at, **keys):
    return {"type": "imu", "on": on, "at": at} | keys


def pad(on, region, resolution=(4, 4), **keys):
    return {"type": "tactile", "on": on, "region": region, "resolution": list(resolution)} | keys


def test_an_imu_on_a_wheel_in_free_fall_feels_only_its_spin():
    wheel = rigid(sphere([1, 2, 3], 0.1), angular_velocity=[0, 0, 7])
    sensors = {"chip": imu("wheel", [1.08, 2, 3], rotate=[90, 0, 0], bias=[0, 0, 0.1, 0, 0, 0])}
    read = ts.simulate({"duration": 0.2, "bodies": {"wheel": wheel}, "sensors": sensors}).sensor(
        "chip"
    )
    assert read == pytest.approx(np.tile([-0.08 * 49, 0, 0.1, 0, 7, 0], (13, 1)), abs=0.01)


def test_an_imu_that_turns_too_far_in_a_frame_stops_the_run():
    wheel = rigid(sphere([0, 0, 0], 0.1), angular_velocity=[0, 0, 120 * np.pi])
    with pytest.raises(ts.DivergenceError, match=r"360° in a frame.*`fps` above 377"):
        ts.simulate(
            {"duration": 0.1, "bodies": {"it": wheel}, "sensors": {"chip": imu("it", [0, 0, 0])}}
        )


def test_an_imu_on_a_plain_rope_in_free_fall():
    bodies, sensors = (
        {"it": rope(line([0, 0, 0], [0.2, 0, 0], 10))},
        {"chip": imu("it", [0.05, 0, 0])},
    )
    read = ts.simulate({"duration": 0.1, "bodies": bodies, "sensors": sensors}).sensor("chip")
    assert read == pytest.approx(0, abs=1e-6)


def test_no_column_of_a_log_is_left_out_unasked(tmp_path):
    def loss(header, **keys):
        data = log(tmp_path / "log.csv", header, [0.05, 0.1], [[0, 0, 180]] * 2)
        scene = block(sensors={"chip": imu("block", [0.05, 0.05])})
        objective = [{"type": "sensor", "of": "chip", "data": data} | keys]
        return ts.Problem(job(scene, {"g": "gravity"}, objective)).value({})

    assert loss("time,accX,ay,gz_dps", columns={"ax": "accX"}) == pytest.approx(np.pi**2)
    assert loss("time,ax,ay,wz", compare=["ax", "ay"]) == pytest.approx(0, abs=1e-9)
    with pytest.raises(ts.InputError, match="no column 'gz', but has 'wz'"):
        loss("time,ax,ay,wz")


def test_an_imu_reads_a_shaken_body_without_a_lag():
    shake = {"type": "waves", "frequency": 3, "amplitudes": [[0.5, 0]]}
    scene = block(duration=0.4, gravity=[0, 0], sensors={"chip": imu("block", [0.05, 0.05])})
    scene["bodies"]["block"]["loads"] = {"all": {"region": box([-1, -1], [1, 1]), "force": shake}}
    run = ts.simulate(scene)
    peak = 0.5 / run.summary["bodies"]["block"]["mass"]
    expected = np.outer(np.sin(6 * np.pi * run.times), [peak, 0, 0])
    assert run.sensor("chip") == pytest.approx(expected, abs=0.02 * peak)


@pytest.mark.parametrize(
    "body",
    [
        cloth(grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3])),
        rope(line([0, 0, 0.05], [0.1, 0, 0.05], 4), {"bending_stiffness": 1e-2}),
    ],
    ids=["cloth", "rope"],
)
def test_an_imu_on_a_thin_body_turns_with_it(body):
    turn = keyframes([0, 1], [[0, 0, 0], [0, 0, 30]])
    pins = {"all": {"region": box([-1] * 3, [1] * 3), "rotation": turn, "pivot": [0.05, 0, 0.05]}}
    scene = {"duration": 0.2, "bodies": {"it": body | {"pins": pins}}}
    read = ts.simulate(scene | {"sensors": {"chip": imu("it", [0.05, 0, 0.05])}}).sensor("chip")
    angle = np.radians(6)
    assert read[-1] == pytest.approx(
        [G * np.sin(angle), G * np.cos(angle), 0, 0, 0, np.pi / 6], abs=0.01
    )


@pytest.mark.longer
def test_a_gauge_and_a_pad_on_a_pressed_solid():
    scene = pulled_cube(RUBBER, [0.9])
    scene["sensors"] = {
        "gauge": {
            "type": "strain",
            "on": "cube",
            "via": [[0.001, 0.01, 0.004], [0.009, 0.01, 0.004]],
        },
        "pad": pad("cube", behind(0, 0.01, -1), (2, 3)),
    }
    run = ts.simulate(scene)
    assert run.sensor("gauge") == pytest.approx([0, -0.1], abs=1e-6)
    assert run.sensor("pad")[1] == pytest.approx(
        np.tile([1e5 * (1 / 0.9 - 0.81), 0, 0], (2, 3, 1)), abs=300
    )


@pytest.mark.longer
def test_a_pad_on_a_solid_feels_where_a_ball_presses(measured):
    slab = solid(
        box([0, 0, 0], [0.02, 0.008, 0.02]),
        pins={"base": {"region": behind(1)}},
        element_size=0.003,
    )
    ball = {
        "shape": sphere([0.0125, 0.0281, 0.0075], 0.02),
        "motion": keyframes([0, 1], [[0, 0, 0], [0, -0.0008, 0]]),
    }
    scene = static(bodies={"slab": slab}, colliders={"ball": ball | {"friction": 0}})
    run = ts.simulate(
        scene | {"sensors": {"pad": pad("slab", behind(1, 0.008, -1), along=[0, 0, 1])}}
    )
    pressures = run.sensor("pad")[1, ..., 0]
    assert np.unravel_index(pressures.argmax(), (4, 4)) == (1, 2)
    assert measured("total", pressures.mean() * 0.02**2 / run.force("ball")[1, 1]) == pytest.approx(
        1, abs=0.1
    )


def test_a_pad_under_a_sliding_brick_feels_its_weight_and_its_friction():
    brick = rigid(box([0, 0, 0], [0.08, 0.01, 0.06]), mass=0.3, velocity=[1, 0, 0])
    sensors = {"sole": pad("brick", behind(1, 0.001)), "top": pad("brick", behind(1, 0.009, -1))}
    scene = {
        "duration": 0.1,
        "dt": 1e-3,
        "bodies": {"brick": brick},
        "colliders": {"floor": floor(3, friction=0.4)},
    }
    run = ts.simulate(scene | {"sensors": sensors})
    weight = 0.3 * G / (0.08 * 0.06)
    assert run.sensor("sole")[-1].mean(axis=(0, 1)) == pytest.approx(
        [weight, -0.4 * weight, 0], abs=0.01 * weight
    )
    assert np.abs(run.sensor("top")[-1]).max() < 1e-3 * weight


def test_noise_has_its_size_and_follows_the_seed():
    def read(seed):
        sensors = {"chip": imu("block", [0.05, 0.05], noise=[0.1, 0, 0.3])}
        return ts.simulate(block(fps=4000, seed=seed, sensors=sensors)).sensor("chip")

    assert read(1).std(axis=0) == pytest.approx([0.1, 0, 0.3], rel=0.15, abs=1e-6)
    assert np.array_equal(read(1), read(1))
    assert not np.allclose(read(1), read(2))


def log(file, header, times, rows):
    np.savetxt(file, np.column_stack([times, rows]), delimiter=",", header=header, comments="")
    return file


def gauged_beam(**keys):
    gauge = {"type": "strain", "on": "block", "via": [[0.01, 0.035], [0.06, 0.035]]}
    chip = imu("block", [0.09, 0.02], rotate=20, bias=[0.1, 0.2, 0.3])
    return beam(fps=200, sensors={"gauge": gauge, "chip": chip}) | keys


@pytest.mark.longer
def test_gradients_through_an_imu_and_a_gauge(tmp_path, measured):
    times = np.linspace(0.013, 0.087, 9)
    data = log(tmp_path / "log.csv", "time,ax,ay,gz,strain", times, np.ones((9, 4)))
    objective = [{"type": "sensor", "of": name, "data": data} for name in ("chip", "gauge")]
    parameters = {"stiffness": MODULUS, "gravity": "gravity", "length": "bodies.block.shape.max"}
    parameters |= {each: f"sensors.chip.{each}" for each in ("rotate", "bias")}
    parameters["lag"] = {"path": "sensors.*.time_offset", "bounds": [-0.01, 0.01]}
    assert (
        measured("error", max(gradient_errors(job(gauged_beam(), parameters, objective)).values()))
        < 1e-5
    )


def touching(**keys):
    ball = rigid(sphere([0.045, 0.1195, 0.06], 0.02), velocity=[0.2, -0.3, 0.1])
    scene = block(3, duration=0.04, colliders={"floor": floor(3)}) | keys
    scene["bodies"]["ball"] = ball
    top, below = box([0, 0.099, 0], [0.1, 1, 0.1]), box([-1, -1, -1], [1, 0.108, 1])
    return scene | {
        "sensors": {"skin": pad("block", top, (2, 2)), "tip": pad("ball", below, (2, 2))}
    }


@pytest.mark.longer
def test_gradients_through_pads(tmp_path, measured):
    data = log(tmp_path / "log.csv", "time,p_0_1,sx_1_1,sy_0_0", [0.02, 0.04], np.ones((2, 3)))
    objective = [{"type": "sensor", "of": name, "data": data} for name in ("skin", "tip")]
    parameters = {
        "stiffness": MODULUS,
        "throw": "bodies.ball.velocity",
        "radius": "bodies.ball.shape.radius",
    }
    assert (
        measured("error", max(gradient_errors(job(touching(), parameters, objective)).values()))
        < 1e-5
    )


def test_a_fit_to_an_imus_log_in_its_own_units_finds_the_modulus_and_the_lag(tmp_path):
    run = ts.simulate(ts.load_scene(gauged_beam(), {MODULUS: 7e4}))
    rows = run.sensor("chip") * [1 / 9.80665, 1 / 9.80665, 180 / np.pi]
    data = log(
        tmp_path / "log.csv", "time (ms),accX (g),accY (g),gyro (deg/s)", 1000 * run.times - 3, rows
    )
    columns = {"ax": "accX", "ay": "accY", "gz": "gyro"}
    parameters = {
        "stiffness": MODULUS,
        "lag": {"path": "sensors.chip.time_offset", "bounds": [-0.005, 0.005]},
    }
    objective = [{"type": "sensor", "of": "chip", "data": data, "columns": columns}]
    found = ts.solve(job(gauged_beam(), parameters, objective), tmp_path / "job").parameters
    assert found == pytest.approx({"stiffness": 7e4, "lag": 0.003}, rel=0.01)
    assert "sensor_0: log.csv" in (tmp_path / "job/report.html").read_text()


def steered(scene, *sensors):
    observe = [{"type": "sensor", "of": name, "scale": scale} for name, scale in sensors]
    size = scene["dimensions"]
    count = sum(
        np.prod(ts.load_scene(scene).sensors[name].shape(size), dtype=int) for name, _ in sensors
    )
    weights = np.random.default_rng(0).normal(size=(count + 1) * size).tolist()
    policy = {
        "type": "policy",
        "observe": observe,
        "hidden": [],
        "range": [-5, 5],
        "weights": weights,
    }
    scene["bodies"]["block"]["loads"] = {
        "push": {"region": box([-1] * size, [1] * size), "force": policy}
    }
    return scene


POLICY = {"stiffness": MODULUS, "weights": "bodies.block.loads.push.force.weights"}


@pytest.mark.parametrize("settle", [0, 0.01])
def test_the_gradient_of_a_policy_that_observes_sensors(settle):
    scene = steered(gauged_beam(settle=settle), ("chip", 30), ("gauge", 0.1))
    scene["sensors"]["chip"]["noise"] = 0.5
    assert max(gradient_errors(job(scene, POLICY | {"gravity": "gravity"})).values()) < 1e-5


@pytest.mark.longer
def test_the_gradient_of_a_policy_that_observes_a_pad():
    assert (
        max(gradient_errors(job(steered(touching(fps=100), ("skin", 500)), POLICY)).values()) < 1e-5
    )


def test_pytorch_has_the_same_gradient_through_a_policy_and_a_reading(tmp_path):
    torch, scene = optional("torch", "torch"), steered(gauged_beam(dt=2e-4), ("chip", 30))
    data = log(tmp_path / "log.csv", "time,strain", [0.05, 0.1], [0, 0])
    paths = {MODULUS: 5e4, "sensors.chip.rotate": 20.0, "gravity": [0.0, -G]}
    names = dict(zip("abc", paths, strict=True))
    loss, expected = ts.Problem(
        job(scene, names, [{"type": "sensor", "of": "gauge", "data": data}])
    ).value_and_grad({})
    values = {
        path: torch.tensor(each, dtype=torch.float64, requires_grad=True)
        for path, each in paths.items()
    }
    states = optional("taichi_sim.torch", "torch").Simulator(scene).rollout(values)
    found = (states.sensor("gauge")[0, [10, 20]] ** 2).mean()
    found.backward()
    assert found.item() == pytest.approx(loss, rel=1e-9)
    for name, path in names.items():
        assert values[path].grad.numpy() == pytest.approx(expected[name], rel=1e-7)


def test_an_environment_observes_the_readings_with_new_noise_in_each_episode():
    scene = gauged_beam()
    scene["sensors"]["chip"] |= {"noise": [1, 0, 0], "rotate": 0, "bias": None}
    scene["bodies"]["block"]["loads"] = {"push": {"region": box([-1, -1], [1, 1]), "force": [0, 1]}}
    env = optional("taichi_sim.gym", "gym").make(job(scene), ["bodies.block.loads.push.force"])
    first, again, other = (env.reset(seed=each)[0][-7:-3] for each in (1, 1, 2))
    assert first[[0, 2, 3]] == pytest.approx([0, G, 0], abs=1e-5)
    assert first[1] == again[1] != other[1]
    assert env.step(np.zeros(2))[0][-5] < 0.5 * G


@pytest.mark.parametrize(
    ("sensor", "cause"),
    [
        (imu("block", [3, 0, 0]), "from 'block'"),
        (imu("block", [0, 0, 0], noise=[1, 2]), "1 or 6 numbers"),
        (
            {"type": "strain", "on": "ball", "via": [[0.04, 0.12, 0.06], [0.05, 0.12, 0.06]]},
            "is rigid",
        ),
        (pad("block", box([1, 1, 1], [2, 2, 2])), "covers none of the surface"),
        (pad("block", box([-1, -1, -1], [2, 2, 2])), "normal: is required"),
    ],
)
def test_a_sensor_that_makes_no_sense_is_refused(sensor, cause):
    with pytest.raises(ts.InputError, match=cause):
        ts.load_scene(touching() | {"sensors": {"it": sensor}})
