"""A scene may have any number of pins."""

import numpy as np
import pytest

from builders import keyframes, simulate, sphere
from thin_builders import line, pin, rope, scene


@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_each_of_seventy_pins_moves_its_own_vertex_and_bears_its_own_load(integrator):
    lifts = 1e-4 * np.random.default_rng(0).uniform(size=70)
    pins = {
        f"p{i}": pin(
            sphere([i / 50, 0, 0], 1e-3), motion=keyframes([0, 0.02], [[0, 0, 0], [0, y, 0]])
        )
        for i, y in enumerate(lifts)
    }
    cord = rope(
        line([0, 0, 0], [1.38, 0, 0], 69), {"bending_stiffness": 0}, pins=pins, self_collision=False
    )
    run = simulate(scene(0.15, {"it": cord}, integrator=integrator))
    assert run.positions("it")[-1, :, 1] == pytest.approx(lifts, abs=1e-9)
    assert run.force("p66")[-1, 1] == pytest.approx(-0.03 * 0.02 * 9.81, rel=0.01)
