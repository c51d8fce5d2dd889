"""Checks for signals that would not do what their author meant."""

import numpy as np

from taichi_sim.bodies.subsystem import Fault, Finding
from taichi_sim.model.parameters import Parameters
from taichi_sim.model.schedule import Schedule
from taichi_sim.model.signals import is_displacement
from taichi_sim.model.system import System


def check_signals(system: System, parameters: Parameters, schedule: Schedule) -> list[Finding]:
    signals = system.signals
    numbers = parameters.numbers
    duration = system.scene.duration
    findings: list[Finding] = []
    finest = min(body.spacing for body in system.bodies)
    for key in filter(is_displacement, signals.keys):
        start = signals.sample(key, numbers, np.zeros(1))[0]
        if np.linalg.norm(start) > 1e-6 * finest:
            what = "collider" if key[0] == "colliders" else "pin"
            cause = f"is {start.tolist()} at t = 0; the {what} moves by the change from that"
            findings.append((key, cause))
    for key, series in signals.tables.items():
        if series.times[0] > duration:
            cause = f"starts at {series.times[0]:g} s, after the scene has ended"
            fix = "Count its times from the start, in seconds or with a unit: `time (ms)`."
            findings.append(Fault(key, cause, fix))
    for key, seconds in signals.shortest_periods(numbers).items():
        if seconds < 4 * schedule.dt and system.scene.integrator != "static":
            cause = (
                f"rises and falls within {seconds:.2g} s, which steps of {schedule.dt:.2g} s miss"
            )
            findings.append(Fault(key, cause, "Use a smaller `dt`, or `dt: auto`."))
    still = not any(numbers.get(("air", name), 0) for name in ("drag", "density"))
    if (
        still
        and ("air", "drag") not in parameters.keys
        and signals.largest(("air", "wind"), numbers)
    ):
        findings.append((("air", "wind"), "has no effect while `air.drag` is 0"))
    return findings
