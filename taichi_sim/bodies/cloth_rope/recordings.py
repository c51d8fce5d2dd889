"""The shape and the velocities with which cloth or rope starts from a recording of markers."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import spsolve

from taichi_sim.geometry.frames import unit
from taichi_sim.geometry.nets import lengths
from taichi_sim.model.spreading import spread
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.tables.table import DataTable

FEWEST_ROWS, WINDOW = 5, 0.06
"""A marker's velocity is fitted to at least this many rows, and to all within this time [s]."""
ROUNDS = 8
SLACK = 1e-4
"""How much an edge gives way to the vertices, where not all lengths can be met."""
MOST_STRAIN = 0.3
MOST_MISS = 0.05
"""How far a marker may start from its recorded place, as a fraction of the body's extent."""
_MISPLACED = "See that its units, its axes, its `translate` and the markers' places are right."


def start_of(scene: Scene, body: Any) -> tuple[np.ndarray, np.ndarray]:
    """Interpolates the markers, and then takes out the stretch that this and their noise leave. A
    stiff body would ring with that."""
    found = _markers_at_start(scene)
    names = [name for name in found if scene.markers[name].body == body.name]
    if not names:
        return body.positions, 0 * body.positions
    at = np.array([scene.markers[name].at for name in names])
    x, v = np.stack([found[name] for name in names], axis=1)
    weights = spread(scene, names, body, body.positions, is_still=True)[0]
    moves = x - at
    x, v = body.positions + weights @ moves, weights @ v
    edges, is_free = body.net.edges, np.abs(weights).sum(axis=1) > 0
    rest = lengths(body.positions, edges)
    if abs(strain := np.median(lengths(x, edges) / rest) - 1) > MOST_STRAIN:
        cause = f"stretches '{body.name}' by {strain:.0%}"
        raise scene.source.error(("initial", "recording"), cause, _MISPLACED)
    for _ in range(ROUNDS):
        x = x - _least_move(x, edges, is_free, lengths(x, edges) - rest)
    for name, place, move in zip(names, at, moves, strict=True):
        corners, shares = body.nearest(place)
        laid_out = shares @ body.positions[corners]
        miss = np.linalg.norm(shares @ x[corners] - laid_out - move)
        # A marker beside the body turns with it, and so may move by twice its offset more.
        allowed = MOST_MISS * np.linalg.norm(np.ptp(body.positions, axis=0))
        if miss > allowed + 2 * np.linalg.norm(place - laid_out):
            cause = (
                f"has '{name}' {miss:.3g} m from where '{body.name}' can reach without stretching"
            )
            raise scene.source.error(("initial", "recording"), cause, _MISPLACED)
    rates = np.sum(np.diff(v[edges], axis=1) * unit(np.diff(x[edges], axis=1)), axis=(1, 2))
    return x, v - _least_move(x, edges, is_free, rates)


def _least_move(
    x: np.ndarray, edges: np.ndarray, is_free: np.ndarray, by: np.ndarray
) -> np.ndarray:
    """Returns the least move of the free vertices that lengthens the edges `by` so much."""
    slopes = unit(np.diff(x[edges], axis=1)) * (is_free[edges] * [-1, 1])[..., None]
    columns = edges[..., None] * x.shape[1] + np.arange(x.shape[1])
    rows = np.repeat(np.arange(len(edges)), slopes[0].size)
    J = csr_array((slopes.ravel(), (rows, columns.ravel())), (len(edges), x.size))
    return (J.T @ spsolve(J @ J.T + SLACK * eye_array(len(edges)), by)).reshape(x.shape)


def _markers_at_start(scene: Scene) -> dict[str, np.ndarray]:
    """Returns the position [m] and the velocity [m/s] of each marker that the table has then."""
    initial, key = scene.initial, ("initial", "recording")
    assert initial
    assert initial.recording
    table, found = DataTable(initial.recording), {}
    if not (series := table.positions_of(scene.markers)):
        fix = f"Give the scene `markers` of the same names. {suggest('', table.markers)}"
        raise scene.source.error(key, "has none of the scene's markers", fix)
    start = min(each.times[0] for each in series.values()) if initial.time is None else initial.time
    for name, each in series.items():
        values = initial.placed(each.values)[:, : scene.dimensions]
        is_whole = ~np.isnan(values).any(axis=1)
        times, values = each.times[is_whole] - start, values[is_whole]
        near = np.argsort(np.abs(times), kind="stable")[
            : max(np.sum(np.abs(times) <= WINDOW), FEWEST_ROWS)
        ]
        step = np.median(np.diff(each.times)) if len(each.times) > 1 else 0.0
        if len(near) > 2 and abs(times[near[0]]) <= 1.5 * step:
            fitted = np.polynomial.polynomial.polyfit(
                times[near], values[near], min(len(near) - 1, 3)
            )
            is_on_a_row = abs(times[near[0]]) < 1e-3 * step
            found[name] = np.array([values[near[0]] if is_on_a_row else fitted[0], fitted[1]])
    if not found:
        raise scene.source.error(key, f"has no marker with three rows around {start:g} s")
    return found
