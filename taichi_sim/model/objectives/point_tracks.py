"""The term that compares a run with points that were tracked in a video."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.objectives.shots import Shot, Shots
from taichi_sim.model.objectives.takes import thinned
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import gathered
from taichi_sim.scene.footage import VideoMatch
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.tables.table import DataTable
from taichi_sim.sensors.projection import projected


def read_tracks(
    site: Site, spec: VideoMatch, shots: Shots
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Returns the names, the times, and the pixels with NaN in gaps, (times, names, 2)."""
    assert spec.tracks
    table = DataTable(spec.tracks)
    columns = "uv" if table.has("u") else "xy"
    for column in (each for each in table.columns if each.quantity in (*columns,)):
        if column.unit.lower() not in ("", "px", "pixel", "pixels"):
            raise site.error("tracks", f"must be in pixels, but has '{column.whole}'")
    if not table.is_labelled:
        raise site.error("tracks", "names no points", "Give it a column `marker`.")
    given = [table.series([*columns], None, name) for name in table.markers]
    times = np.unique(np.concatenate([each.times for each in given]))
    pixels = np.full((len(times), len(given), 2), np.nan)
    for at, each in enumerate(given):
        is_known = np.isfinite(each.values).all(axis=1) & each.values.any(axis=1)
        pixels[np.searchsorted(times, each.times[is_known]), at] = each.values[is_known]
    rows = thinned(shots.timecode.rows(times, "tracks"))
    is_used, size = np.isfinite(pixels[rows]).any(axis=(0, 2)), shots.rig.lens.size
    if not is_used.any():
        raise site.error("tracks", "has no points within the run")
    if (
        np.nanmin(pixels) < -1
        or (np.nanmax(pixels, axis=(0, 1)) > size).any()
        or np.nanmax(pixels) < 1
    ):
        cause = f"has points that are no pixels of the camera's {size[0]} x {size[1]}"
        raise site.error("tracks", cause, "Pixels count right and down from the top left.")
    return np.array(table.markers)[is_used].tolist(), times[rows], pixels[rows][:, is_used]


def point_tracks(site: Site, spec: VideoMatch, shots: Shots) -> Term:
    (names, times, pixels), probes = read_tracks(site, spec, shots), site.model.probes
    shots.require_in_view(times[0])
    known, ideal = np.isfinite(pixels), np.zeros(pixels.shape)
    ideal[known] = shots.rig.lens.ideal(pixels[known].reshape(-1, 2)).ravel()
    spelled = {name.casefold(): name for name in probes.markers} | {
        each: each for each in probes.markers
    }
    own = [spelled.get(name) or spelled.get(name.casefold()) for name in names]
    markers = [probes.names.index(each) for each in own if each]
    firsts = np.where([each is None for each in own], known[..., 0].argmax(axis=0), -1)
    starts, order = np.unique(firsts[firsts >= 0]), firsts.argsort(kind="stable")

    def attach(index: int, shot: Shot) -> Any:
        row = starts[index]
        corners, weights = shot.projection().material_at(ideal[row, firsts == row])
        return anp.concatenate([corners * 1.0, weights], axis=1)

    def offsets(index: int, shot: Shot, ties: Any) -> Any:
        corners = gathered(shot.points, getval(ties)[:, :3].astype(int))
        points = anp.concatenate(
            [
                shot.in_own_frame(in_space(shot.fields["probes"][markers])),
                anp.einsum("pk,pki->pi", ties[:, 3:], corners),
            ]
        )
        is_known = known[index, order, :1]
        if np.any(is_known & (getval(points)[:, 2:] <= 0)):
            cause = f"a tracked point is behind the camera '{spec.sensor}'."
            raise DivergenceError(site.model.bodies[0].name, times[index], cause)
        return (
            projected(shots.rig.homogeneous(anp.where(is_known, points, 1.0))) - ideal[index, order]
        )

    def errors(series: Any, numbers: Numbers) -> Any:
        ties = shots.each(times[starts], series, numbers, attach) if len(starts) else []
        found = shots.each(
            times, series, numbers, offsets, anp.concatenate([np.zeros((0, 6)), *ties])
        )
        return anp.reshape(anp.stack(found, axis=1), (-1, 2))

    shares = known[:, order].swapaxes(0, 1).reshape(-1, 2) / known.sum()
    robust = spec.robust or max(0.01 * np.ptp(ideal[known].reshape(-1, 2), axis=0).max(), 1.0)
    return shots.term(Squares(errors, shares, robust), times, "px", (), "probes")
