"""The strips by which a rest grid's cells reach their nodes."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import ROOT
from taichi_sim.bodies.mpm.kernels.rest_grid.strips import find_strips


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("cells", [1, 8, 61])
def test_each_cell_is_in_one_lane_of_one_strip_at_its_own_nodes(cells, width):
    gaps = np.random.default_rng(cells).choice([1, 1, 1, 1, 1, 1, 1, 5], (cells, 4))
    corners = np.cumsum(gaps, axis=0) + 400 * np.arange(4)
    strips = find_strips(corners, width)
    nodes = strips.nodes[:, None] + np.arange(width)[:, None]
    np.testing.assert_array_equal(nodes[: strips.filled][strips.lanes[: strips.filled]], corners)
    assert np.all(np.add.reduceat(strips.lanes.astype(int), strips.starts[:-1]) == 1)


@pytest.mark.runtime("cpu", "f32")
def test_a_box_is_mostly_whole_strips_and_keeps_few_bytes(measured):
    solver = ts.Problem(ROOT / "benchmarks/mpm3d.yaml")._loss.cases[0].solver
    structure = solver._structure
    assert structure["filled_strips"] < 1.2 * structure["cell_packets"]
    assert measured("bytes", solver.bytes_per_saved_step / solver.model.points) < 45
