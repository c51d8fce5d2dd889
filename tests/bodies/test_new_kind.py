"""A new kind of body in one file: loose balls. CONTRIBUTING.md walks through it."""

import json
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import autograd.numpy as anp
import meshio
import numpy as np
import pytest
import taichi as ti
import trimesh
from PIL import Image
from typer.testing import CliRunner

import taichi_sim as ts
from builders import body, box, floor, gradient_errors, job, write
from coupled_builders import open_domain, sheet
from taichi_sim.backend.arguments import integers, rows_of
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.backend.law import law
from taichi_sim.backend.partitions import Pass, between, in_partitions
from taichi_sim.backend.records import Record
from taichi_sim.bodies import registry
from taichi_sim.bodies.base import Body
from taichi_sim.bodies.rest import RestShape
from taichi_sim.bodies.subsystem import Subsystem
from taichi_sim.bodies.view import BodyView, Surface
from taichi_sim.cli.main import app
from taichi_sim.contact.kernels import points
from taichi_sim.contact.surface import ContactSurface
from taichi_sim.formulas.symbolic import sqrt
from taichi_sim.geometry.solids import in_space
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.faults import FAULT_KINDS, TOO_FAST
from taichi_sim.kernels.launch import Launch, exceeds
from taichi_sim.kernels.laws import free_velocity
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.channels import AIR, GRAVITY
from taichi_sim.model.steps import oscillator_step, power_of_two
from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.schema import json_schema
from taichi_sim.scene.spec import Number, Spec, Vector, by_default, physical

# 1. The keys.


class BallMaterial(Spec):
    mass: Number = physical(gt=0)
    radius: Number = physical(gt=0)
    friction: Number | None = physical(None, ge=0)


class Balls(BodySpec):
    """Balls that slide and do not spin. Each keeps count of how far it has gone."""

    point_name = "balls"
    quantities = ("odometers",)

    type: Literal["balls"]
    at: tuple[Vector, ...] = physical()
    material: BallMaterial
    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)


# 2. The arrays, the surfaces and the stable step.


class BallBody(Body):
    def formed(self, numbers):
        return replace(self, positions=numbers[(*self.key, "at")])

    def radius(self, numbers):
        return numbers[(*self.key, "material", "radius")]


class BallSubsystem(Subsystem):
    def build(self, specs, first_point):
        bodies = []
        for name, spec in specs.items():
            at, radius = np.array(spec.at), spec.material.radius
            own = slice(first_point, first_point := first_point + len(at))
            bounds = at.min(axis=0) - radius, at.max(axis=0) + radius
            rest = RestShape(("bodies", name), spec, bounds, 2 * radius, varied=False)
            bodies.append(BallBody(name, own, at, np.ones(len(at)), 2 * radius, {}, rest))
        return bodies

    def state_fields(self):
        return {"odometers": ()}

    def mass(self, numbers, formed):
        return self.per_point(lambda each: numbers[(*each.key, "material", "mass")] * each.sizes)

    def inputs(self, numbers, formed):
        def friction(each):
            key = (*each.key, "material", "friction")
            row = [obstacle.friction(numbers, key) for obstacle in self.system.obstacles]
            return anp.ravel(anp.outer(each.sizes, anp.array(row)))

        return {
            "inverse_mass": 1 / self.mass(numbers, formed),  # [1/kg], (balls,)
            "radius": self.per_point(lambda each: each.radius(numbers) * each.sizes),  # [m]
            "friction": self.per_point(friction),  # (balls * obstacles,)
        }

    def surfaces(self):
        # Each ball is a group of its own, so that it meets the other balls too.
        groups = np.arange(self.points.stop) - self.points.start
        return [ContactSurface(each, each.radius, groups[each.points]) for each in self.bodies]

    def contact_smoothing(self, numbers):
        return power_of_two(min(each.spacing for each in self.bodies) / 20)

    def contact_stiffness(self, numbers):
        return max((20 * self.system.top_speed(b, numbers) / b.spacing) ** 2 for b in self.bodies)

    def stable_steps(self, numbers, contact):
        squared = contact.stiffness * np.array([4 + self.system.crowd(b) for b in self.bodies])
        damping = 2 * self.scene.contact.damping * squared / contact.stiffness**0.5
        return oscillator_step(squared, damping).tolist()


# 3. The step and its adjoint.


@law
def fly(x, v, odometer, force, inverse_mass, gravity, wind, drag, *, dt):
    v = free_velocity.formula(v, force, inverse_mass, gravity, wind, drag, dt=dt)
    return x + dt * v, v, odometer + dt * sqrt(v @ v + 1e-18)


class Ball(points.ContactPoint):
    """One ball's rows in the kernel's arrays."""

    def row(self, array, obstacle=None):
        ball = self.point - self.launch.first_ball
        at = ball if obstacle is None else ball * self.launch.obstacle_count + obstacle
        return self.launch.row(array, at)

    def force(self):
        return self.launch.row("ball_forces", self.launch.point_index(self.step, self.point))

    def numbers(self):
        return self.row("balls")

    def friction(self, obstacle):
        return self.row("ball_friction", obstacle).friction

    def add_force(self, force):
        self.force().add(value=force)

    def force_grad(self):
        return self.row("ball_force_grads").value

    def state_grads(self):
        return self.launch.row("state_grads", self.point)

    def add_grads(self, obstacle, inverse_mass, radius, friction):
        self.row("ball_grads").add(inverse_mass=inverse_mass, radius=radius)
        self.row("ball_friction_grads", obstacle).add(friction=friction)

    def flying(self):
        state, control = self.launch.state(self.step, self.point), self.launch.control
        own = state.x, state.v, state.odometers, self.force().value, self.numbers().inverse_mass
        return *own, control(self.step, GRAVITY)[0], *control(self.step, AIR)


@ti.func
def move(launch: Ref, step: Index, partition: Index, point: Index):
    ball = Ball(launch, step, partition, point)
    ball.force().put(0.0)
    if ti.static(launch.variant.common.coupled):
        ball.add_force(launch.state(step, point).pull)
    points.touch_obstacles(launch, step, partition, point, Ball)
    x, v, odometer = fly(*ball.flying(), dt=launch.dt(step))
    launch.state(step + 1, point).write(x=x, v=v, odometers=odometer)
    if exceeds(v.norm() * launch.dt(step) / ball.numbers().radius, 1.0):
        launch.report(step, "fault", point * FAULT_KINDS + TOO_FAST)


@ti.func
def move_adjoint(launch: Ref, step: Index, partition: Index, point: Index):
    ball = Ball(launch, step, partition, point)
    grad = ball.state_grads()
    x_grad, v_grad, odometer_grad, force_grad, mass_grad, gravity_grad, wind_grad, drag_grad = (
        fly.vjp(ball.flying(), grad.x, grad.v, grad.odometers, dt=launch.dt(step))
    )
    grad.write(x=x_grad, v=v_grad, odometers=odometer_grad)
    ball.row("ball_grads").add(inverse_mass=mass_grad)
    launch.add_control_grad(step, partition, GRAVITY, gravity_grad, 0.0)
    launch.add_control_grad(step, partition, AIR, wind_grad, drag_grad)
    ball.row("ball_force_grads").write(value=force_grad)
    points.touch_obstacles_adjoint(launch, step, partition, point, Ball)
    if ti.static(launch.variant.common.coupled):
        grad.write(pull=force_grad)


class BallLaunch(Launch):
    own_partitions = 1


@dataclass(frozen=True)
class BallVariant(Variant):
    def own_records(self):
        return {
            **dict.fromkeys(("balls", "ball_grads"), Record(inverse_mass=(), radius=())),
            **dict.fromkeys(("ball_friction", "ball_friction_grads"), Record(friction=())),
            **dict.fromkeys(("ball_forces", "ball_force_grads"), Record(value=(self.dimensions,))),
        }

    def arguments(self, real, backward):
        names = [name for name in self.own_records() if backward or "_grads" not in name]
        return rows_of(self, real, *names) | integers("first_ball", "ball_stop")

    def stages(self, arguments):
        launch = BallLaunch(self, arguments)
        own = Pass(between("first_ball", "ball_stop"), move if launch.is_forward else move_adjoint)
        return Stages((in_partitions(launch, own),))


class BallPhysics(Contributor):
    def __init__(self, layout, balls):
        super().__init__(layout, BallVariant(layout.common), balls)
        first, self.count = balls.points.start, balls.points.stop - balls.points.start
        self.structure = {"first_ball": first, "ball_stop": balls.points.stop}

    def tables(self):
        pairs = self.count * len(self.model.system.obstacles)
        return {
            "balls": DeviceTable(self.count, "ball_grads"),
            "ball_friction": DeviceTable(pairs, "ball_friction_grads"),
        }

    def adjoints(self):
        return super().adjoints() | self.shapes_of(ball_force_grads=self.count)

    def history(self, steps, rows):
        return self.shapes_of(ball_forces=rows * self.layout.rows)


# 4. What it shows.


class BallSurface(Surface):
    def __init__(self, count, radius):
        ball = trimesh.creation.icosphere(2, radius)
        self._arms = ball.vertices
        self.faces = np.vstack([ball.faces + at * len(self._arms) for at in range(count)])

    def vertices(self, frame):
        return (in_space(frame.own("positions"))[:, None] + self._arms).reshape(-1, 3)

    def spread(self, values):
        return np.repeat(values, len(self._arms), axis=0)


class BallView(BodyView):
    def surface(self, least_radius=0.0, last=None):
        return BallSurface(len(self.body.sizes), float(self.body.radius(self.numbers)))


# 5. The line in the registry, which these tests take back.


@pytest.fixture(autouse=True)
def _registered():
    registry.register(Balls, BallSubsystem, BallView, BallPhysics)
    yield
    del registry.BODY_KINDS["balls"]


MASS, RADIUS, G = 0.02, 0.01, 9.81


def balls(at, **keys):
    material = {"mass": MASS, "radius": RADIUS, "friction": 0.3}
    return {"type": "balls", "at": at, "material": material} | keys


def hammock(**keys):
    """One ball lands on a cloth that two pins hold. Another slides on the floor into a third."""
    pins = {
        name: {"region": box([x - 0.001, -1, -1], [x + 0.001, 1, 1])}
        for name, x in (("left", -0.05), ("right", 0.05))
    }
    bodies = {
        "thrown": balls([[0.003, 0.064, 0.002]], velocity=[0.05, -0.2, 0]),
        "cloth": sheet([-0.05, 0.05, -0.05], 0.1, 6, pins=pins),
        "sliding": balls([[0.1, 0.0101, 0]], velocity=[0.4, 0, 0.02]),
        "hit": balls([[0.125, 0.0101, 0.004], [0.2, 0.0101, 0]]),
    }
    colliders = {"floor": floor(3), "post": {"shape": box([-0.1, 0, -0.01], [-0.08, 0.06, 0.01])}}
    markers = {"ball": {"body": "thrown", "at": [0.003, 0.064, 0.002]}}
    return {"duration": 0.05, "bodies": bodies, "colliders": colliders, "markers": markers} | keys


def test_it_is_read_and_checked_like_any_kind(tmp_path):
    file = write(tmp_path / "scene.yaml", hammock())
    assert "body hit: 2 balls, 0.04 kg" in CliRunner().invoke(app, ["check", str(file)]).output
    assert "Balls" in json_schema("scene")["$defs"]
    with pytest.raises(ts.InputError, match=r"hit.material.radios.*unknown key\n.*radius"):
        ts.load_scene(file, {"bodies.hit.material.radios": 1})
    with pytest.raises(
        ts.InputError, match="is for cloth, rope, solid, rigid and robot, but 'thrown' is balls"
    ):
        ts.load_scene(file, {"integrator": "implicit"})


def test_cloth_and_a_collider_bear_its_weight():
    run = ts.simulate(hammock(duration=2, air={"drag": 5}))
    assert run.force("thrown:cloth")[-30:].mean(axis=0) == pytest.approx(
        [0, MASS * G, 0], abs=0.01 * MASS * G
    )
    assert run.force("hit:floor")[-1, 1] == pytest.approx(2 * MASS * G, rel=1e-3)
    assert run.force("floor")[-1, 1] == pytest.approx(-3 * MASS * G, rel=1e-3)
    assert run.positions("thrown")[-1, 0, 1] > run.positions("cloth")[-1, :, 1].min() + RADIUS
    assert run.positions("hit")[-1, 0, 0] > 0.126


@pytest.mark.longer
def test_its_gradients_agree_with_central_differences(monkeypatch):
    monkeypatch.setattr("taichi_sim.optimize.gradcheck.KINKED_TOLERANCE", 1e-5)
    numbers = ["material.mass", "material.radius", "material.friction", "velocity", "at"]
    paths = [f"bodies.{name}.{each}" for name in ("thrown", "sliding") for each in numbers]
    paths += ["bodies.cloth.material.stretch_stiffness", "gravity"]
    objective = [
        {"type": "position", "of": name, "target": [0.3, 0.2, 0.1]} for name in ("ball", "hit")
    ]
    parameters = {f"p{at}": {"path": path} for at, path in enumerate(paths)}
    errors = gradient_errors(job(hammock(), parameters, objective))
    assert len(errors) == len(paths) and max(errors.values()) < 1e-5


def test_what_it_declares_reaches_runs_simulators_and_a_users_kernel():
    speed, path = 0.4, "bodies.sliding.material.friction"
    scene = hammock(
        duration=0.3, bodies={"sliding": balls([[0.1, 0.01, 0]], velocity=[speed, 0, 0])}
    )
    scene["markers"], way = {}, speed**2 / (2 * 0.3 * G)
    stored = ts.simulate(scene).quantity("sliding", "odometers")
    assert stored[-1, 0] == pytest.approx(way, rel=0.03)
    stepped = ts.Simulator(scene).rollout().quantity("sliding", "odometers")
    assert stepped[0] == pytest.approx(stored, rel=1e-12)
    rollout, loss = ts.Rollout(scene, [path]), ti.field(float, (), needs_grad=True)

    @ti.kernel
    def read(odometers: ti.template()):
        loss[None] += odometers[odometers.shape[0] - 1, 0][0]

    with ti.ad.Tape(loss):
        rollout()
        read(rollout.quantity("sliding", "odometers"))
    assert loss[None] == stored[-1, 0]
    assert rollout.gradient(path) == pytest.approx(-way / 0.3, rel=0.03)


def test_it_goes_on_from_a_stored_run_and_stops_where_it_diverges(tmp_path):
    scene = hammock(bodies={"sliding": balls([[0.1, 0.01, 0]], velocity=[0.4, 0, 0])}, markers={})
    first = ts.simulate(scene, tmp_path / "run").quantity("sliding", "odometers")
    second = ts.simulate(scene | {"initial": {"run": str(tmp_path / "run")}})
    assert second.quantity("sliding", "odometers")[0] == first[-1] > 0.01
    simulator = ts.Simulator(scene)
    with pytest.raises(ts.DivergenceError, match=r"sliding.*flung away"):
        simulator.step(simulator.reset().with_velocities("sliding", [1e4, 0, 0]))


def test_it_is_drawn_and_exported(tmp_path):
    view = {"colors": {"hit": "#ff00ff"}}
    ts.simulate(hammock(view=view), tmp_path / "run")
    for arguments in (
        ["render", "--size", "320x240", "-o", "a.png"],
        ["export", "--surface", "-o", "a.pvd"],
    ):
        arguments[-1] = str(tmp_path / arguments[-1])
        result = CliRunner().invoke(app, [*arguments, str(tmp_path / "run"), "--json"])
        assert json.loads(result.stdout)["status"] == "done"
    red, green, blue = np.array(Image.open(tmp_path / "a.png").convert("RGB"), int).T
    assert np.sum((red > green + 80) & (blue > green + 80)) > 100
    mesh = meshio.read(tmp_path / "a_0000.vtu")
    ball = mesh.points[mesh.point_data["body"].ravel() == 1]
    assert np.linalg.norm(ball - [0.003, 0.064, 0.002], axis=1) == pytest.approx(RADIUS, rel=1e-5)


@pytest.mark.longer
def test_it_meets_mpm_and_rigid_bodies_and_keeps_momentum():
    bodies = {
        "block": body(box([0, -0.02], [0.04, 0.02]), material={"youngs_modulus": 1e5}),
        "brick": {"type": "rigid", "shape": box([0, 0.08], [0.04, 0.12]), "mass": 1.6},
        "shot": balls([[-0.02, 0], [-0.02, 0.1]], velocity=[1, 0]),
    }
    bodies["shot"]["material"]["mass"] = 1.6
    scene = {"dimensions": 2, "duration": 0.1, "gravity": [0, 0], "bodies": bodies}
    run = ts.simulate(scene | {"domain": open_domain(2, 0.01)})
    speeds = [run.velocities(name)[-1, :, 0].mean() for name in ("block", "brick")]
    assert min(speeds) > 0.5
    assert run.velocities("shot")[-1, :, 0] + speeds == pytest.approx(1, rel=1e-6)
