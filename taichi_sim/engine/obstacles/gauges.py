"""Adding up the force and the torque on each pin, collider and rigid body."""

import taichi as ti

from taichi_sim.engine.expressions import Index, Ref
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.obstacles.laws import arm_to, load_of
from taichi_sim.engine.obstacles.layout import LOAD


@ti.func
def bear(launch: Ref, lane: Index, gauge: Index, arm: Ref, force: Ref):
    """`force` [N] acts on the gauge at `arm` [m] from its pivot."""
    spatial_force, torque = load_of(arm, force)
    sums = launch.summed("reactions", launch.shared_lane(lane) * launch.gauge_count + gauge)
    sums.add(force=spatial_force, torque=torque)


@ti.func
def bear_adjoint(launch: Ref, step: Index, gauge: Index, arm: Ref, force: Ref):
    """The cotangents of the arm and the force."""
    bars = launch.row("load_bars", step * launch.gauge_count + gauge)
    arm_bar, force_bar = load_of.pullback((arm, force), bars.force, bars.torque)
    return arm_bar, force_bar


@ti.func
def push_back(launch: Ref, lane: Index, index: Index, x: Ref, force: Ref):
    """The obstacle of `index` has put `force` [N] on the material at `x`."""
    gauge = launch.row("roles", index).gauge
    if gauge != NONE:
        bear(launch, lane, gauge, arm_to(x, launch.obstacle(index)), -force)


@ti.func
def push_back_adjoint(launch: Ref, step: Index, lane: Index, index: Index, x: Ref, force: Ref):
    """The cotangents of x and the force."""
    gauge = launch.row("roles", index).gauge
    obstacle = launch.obstacle(index)
    x_bar = ti.Vector.zero(float, launch.dimensions)
    force_bar = ti.Vector.zero(float, launch.dimensions)
    if gauge != NONE:
        arm_bar, force_bar = bear_adjoint(launch, step, gauge, arm_to(x, obstacle), -force)
        x_bar, obstacle_bar = arm_to.pullback((x, obstacle), arm_bar)
        launch.add_obstacle_bar(lane, index, obstacle_bar)
    return x_bar, -force_bar


@ti.func
def read_gauge(launch: Ref, step: Index, gauge: Index):
    total = ti.Vector.zero(float, LOAD.size)
    for lane in range(launch.shared_lanes()):
        own = launch.row("reactions", lane * launch.gauge_count + gauge)
        total = total + own.whole()
        own.put(0.0)
    launch.row("loads", step * launch.gauge_count + gauge).put(total)
