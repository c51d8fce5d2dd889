"""What acts on a particle apart from its material and contact, with the adjoints."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.expressions import Index, Ref
from taichi_sim.engine.mpm.laws import anchor, muscle
from taichi_sim.engine.mpm.packs import Particles
from taichi_sim.engine.mpm.swelling import shared_stress, shared_stress_adjoint
from taichi_sim.engine.obstacles.gauges import bear, bear_adjoint
from taichi_sim.model.mpm.controls import FIRST_PIN, UNUSED


def applied(some: Particles) -> tuple:
    """A stress [Pa] and a force [N]."""
    nothing = np.outer(some.zero, some.zero), some.zero
    return some.pack.when(_may_act(some.launch), lambda: some.each(_applied), *nothing)


def applied_adjoint(some: Particles, stress_bar: Any, force_bar: Any) -> tuple:
    """The cotangents of x and F. The others are added in place."""
    return some.pack.when(
        _may_act(some.launch),
        lambda: some.each(_applied_adjoint, stress_bar, force_bar),
        *(some.zero, np.outer(some.zero, some.zero)),
    )


def _may_act(launch: Any) -> Any:
    common = launch.variant.common
    return common.shares_pressure or common.coupled or launch.drive_slots > 0


@ti.func
def _applied(launch: Ref, step: Index, tile: Index, p: Index):
    material = launch.row("materials", p)
    x = launch.state(step, p).x
    F = launch.state(step, p).F
    stress = ti.Matrix.zero(float, launch.dimensions, launch.dimensions)
    force = ti.Vector.zero(float, launch.dimensions)
    if ti.static(launch.variant.common.shares_pressure):
        stress = stress + shared_stress(launch, step, p)
    if ti.static(launch.variant.common.coupled):
        force = launch.state(step, p).pull
    for slot in range(launch.drive_slots):
        drive = launch.row("drives", p * launch.drive_slots + slot)
        channel = ti.cast(drive.channel, ti.i32)
        if channel != UNUSED:
            vector, activation = launch.control(step, channel)
            if channel < launch.first_muscle:
                own_stress, own_force = anchor(
                    x,
                    F,
                    vector,
                    material.mu,
                    _own_lam(launch, material),
                    **_anchoring(launch, material, drive),
                )
                stress, force = stress + own_stress, force + own_force
                if ti.static(launch.is_forward):
                    pin = (channel - FIRST_PIN) // 2
                    bear(launch, tile, pin, drive.anchor - launch.row("pivots", pin).at, -own_force)
            elif channel < launch.first_force:
                stress = stress + muscle(F, vector, drive.weight * activation)
            else:
                force = force + drive.weight * vector
    return stress, force


@ti.func
def _applied_adjoint(
    launch: Ref, step: Index, tile: Index, p: Index, stress_bar: Ref, force_bar: Ref
):
    material = launch.row("materials", p)
    x = launch.state(step, p).x
    F = launch.state(step, p).F
    x_bar = ti.Vector.zero(float, launch.dimensions)
    F_bar = ti.Matrix.zero(float, launch.dimensions, launch.dimensions)
    if ti.static(launch.variant.common.shares_pressure):
        shared_stress_adjoint(launch, step, p, stress_bar)
    if ti.static(launch.variant.common.coupled):
        launch.row("state_bars", p).write(pull=force_bar)
    for slot in range(launch.drive_slots):
        drive = launch.row("drives", p * launch.drive_slots + slot)
        channel = ti.cast(drive.channel, ti.i32)
        drive_bar = launch.row("drive_bars", p * launch.drive_slots + slot)
        if channel != UNUSED:
            if channel < launch.first_muscle:
                arguments = ti.static(
                    (
                        x,
                        F,
                        launch.control(step, channel)[0],
                        material.mu,
                        _own_lam(launch, material),
                    )
                )
                own_force_bar = force_bar
                if ti.static(launch.has_load_bars):
                    pin = (channel - FIRST_PIN) // 2
                    pull = anchor(*arguments, **_anchoring(launch, material, drive))[1]
                    arm = drive.anchor - launch.row("pivots", pin).at
                    arm_bar, borne_bar = bear_adjoint(launch, step, pin, arm, -pull)
                    own_force_bar = force_bar - borne_bar
                    drive_bar.add(anchor=arm_bar)
                own_x_bar, own_F_bar, displacement_bar, mu_bar, lam_bar = anchor.pullback(
                    arguments, stress_bar, own_force_bar, **_anchoring(launch, material, drive)
                )
                x_bar, F_bar = x_bar + own_x_bar, F_bar + own_F_bar
                launch.row("material_bars", p).add(mu=mu_bar, lam=lam_bar)
                if ti.static(launch.variant.common.shares_pressure):
                    launch.row("material_bars", p).add(shared_modulus=-lam_bar)
                launch.add_control_bar(step, tile, channel, displacement_bar, 0.0)
                drive_bar.add(anchor=displacement_bar)
            elif channel < launch.first_force:
                fibre, activation = launch.control(step, channel)
                own_F_bar, fibre_bar, activation_bar = muscle.pullback(
                    (F, fibre, drive.weight * activation), stress_bar
                )
                F_bar = F_bar + own_F_bar
                launch.add_control_bar(
                    step, tile, channel, fibre_bar, drive.weight * activation_bar
                )
                drive_bar.add(weight=activation * activation_bar)
            else:
                launch.add_control_bar(step, tile, channel, drive.weight * force_bar, 0.0)
                drive_bar.add(weight=force_bar.dot(launch.control(step, channel)[0]))
    return x_bar, F_bar


def _anchoring(launch: Any, material: Any, drive: Any) -> dict[str, Any]:
    return {"drive": drive, "volume": material.volume, "cell": launch.cell}


def _own_lam(launch: Any, material: Any) -> Any:
    """With the shared part of λ too, anchors would lock the layer of nodes beside a clamp."""
    shared = material.shared_modulus if launch.variant.common.shares_pressure else 0.0
    return material.lam - shared
