"""Random scenes of every kind of body end well, or with a named cause."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from random_scenes import FAMILIES, outcome

pytestmark = [
    pytest.mark.filterwarnings("ignore::taichi_sim.SceneWarning"),
    pytest.mark.runtime("cpu", "auto"),
]
LIMITS = {"depth": 0.03, "energy": 0.01, "momentum": 0.01}
FREE_ROBOT = 0.025
"""Steps in joint coordinates do not keep the momentum exactly, as docs/physics.md says."""
HARD_IMPACTS = (282, 1059, 1458, 371, 1046)
"""The seeds of three splashes, and of two small robots that land and tumble."""


def limits_of(seed):
    kinds = FAMILIES[seed % len(FAMILIES)].kinds.split()
    return LIMITS | {"momentum": FREE_ROBOT} if kinds == ["robot"] else LIMITS


def assert_lawful(seed, errors):
    limits = limits_of(seed)
    assert {law: error for law, error in errors.items() if error > limits[law]} == {}, seed


@pytest.mark.longer
@pytest.mark.parametrize("seed", [*range(len(FAMILIES)), *HARD_IMPACTS])
def test_a_scene_of_each_family_ends_well(seed, tmp_path):
    errors = outcome(seed, tmp_path)
    assert isinstance(errors, dict), errors
    assert_lawful(seed, errors)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(len(FAMILIES)))
def test_2000_scenes_end_well_or_with_a_cause(first, tmp_path, measured):
    stopped = []
    for seed in range(first, 2000, len(FAMILIES)):
        with TemporaryDirectory(dir=tmp_path) as folder:
            result = outcome(seed, Path(folder))
        if isinstance(result, dict):
            assert_lawful(seed, result)
        else:
            assert result.cause
            stopped.append(seed)
    assert measured("scenes that ended with a named cause", len(stopped)) <= 4, stopped
