"""The terms that compare a run with masks, pictures and tracked points. All are in pixels."""

from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.spatial import KDTree

from taichi_sim.footage.samples import BLURS, Texture
from taichi_sim.geometry.clouds import spread_out
from taichi_sim.model.objectives.point_tracks import point_tracks
from taichi_sim.model.objectives.shots import Shot, Shots
from taichi_sim.model.objectives.takes import ON_AN_OUTLINE, Silhouette, silhouettes_of, take_of
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import gathered
from taichi_sim.scene.footage import VideoMatch
from taichi_sim.scene.numbers import Numbers
from taichi_sim.sensors.projection import Hits, projected

LANDMARKS = 32
"""The number of the bodies' vertices that are drawn into the mask from outside it."""
FAINT = 0.02
"""The contrast of a texture below which it is mostly noise, and counts for less."""
TEXTURE = 0.05
"""The texture's weight. Shading misleads it, so it should decide only what outlines leave open."""


def video(site: Site, spec: VideoMatch) -> dict[str, Term]:
    """Returns the terms by the ends of their names."""
    shots, terms = Shots(site, spec), {}
    if spec.masks:
        take = take_of(site, spec, shots)
        times, (frames, texture) = np.array(take.times), silhouettes_of(take)
        shots.require_in_view(times[0])
        robust = spec.robust or max(0.01 * np.ptp(frames[0].outline, axis=0).max(), 1.0)
        terms[""] = _outlines(shots, times, frames, robust)
        if texture and len(frames) == 1:
            raise site.error("frames", "has one picture, and so none to compare with the first")
        if texture:
            terms["_texture"] = replace(
                _texture(shots, times, frames, texture, robust), weight=TEXTURE
            )
    if spec.tracks:
        terms["_tracks" * bool(terms)] = point_tracks(site, spec, shots)
    return terms


def _outlines(shots: Shots, times: np.ndarray, frames: list[Silhouette], robust: float) -> Term:
    """Returns the distances from a mask's edge to the outline, and from the bodies to the mask.
    Both grow with any gap, so they pull also where nothing overlaps."""
    own = np.flatnonzero(shots.mesh.of_subject)
    landmarks, (low, high) = own[spread_out(shots.at_rest()[own], LANDMARKS)], shots.rig.bounds

    def distances(index: int, shot: Shot) -> Any:
        view, frame = shot.projection(), frames[index]
        vertices = gathered(view.vertices, landmarks)
        is_ahead = getval(vertices)[:, 2] > 0
        points = anp.clip(projected(anp.where(is_ahead[:, None], vertices, 1.0)), low, high)
        faces = view.faces_at(getval(points))
        is_seen = is_ahead & ((faces < 0) | view.shows_subject(faces))
        gaps = points - frame.inside[KDTree(frame.inside).query(getval(points))[1]]
        strays = anp.maximum(anp.sqrt(anp.sum(gaps**2, axis=1) + 1e-30) - 1.5 * frame.step - 1, 0.0)
        return anp.concatenate([view.outline_distances(frame.outline), strays * is_seen])

    def errors(series: Any, numbers: Numbers) -> Any:
        return anp.concatenate(shots.each(times, series, numbers, distances))[:, None]

    squares = Squares(errors, 1 / (ON_AN_OUTLINE * len(times)), robust)
    return shots.term(squares, times, "px", [ON_AN_OUTLINE + len(landmarks)] * len(times))


def _texture(
    shots: Shots, times: np.ndarray, frames: list[Silhouette], first: Texture, robust: float
) -> Term:
    """Returns each pixel's contrast, less that of the same point of the surface in the first frame.

    Each scale is divided by its typical slope, which makes it a shift in pixels. That levels off at
    about the scale's width. So coarse scales lead while the fit is far off, and fine ones end it.
    """
    lens, (low, high) = shots.rig.lens, shots.rig.bounds
    starts = lens.pixels(frames[0].inside)
    slopes = np.array([first.at(starts + side) - first.at(starts - side) for side in np.eye(2) / 2])
    typical = np.sqrt(np.mean(slopes.reshape(-1, len(BLURS), 3) ** 2, axis=(0, 2)))
    scales = 1 / np.repeat(np.hypot(typical, FAINT / first.reduction / np.array(BLURS)), 3)

    def first_sight(_: int, shot: Shot) -> Any:
        """Returns each vertex's homogeneous coordinates, and whether it is seen."""
        view = shot.projection()
        plain = getval(view.vertices)
        is_ahead = plain[:, 2] > 0
        ideal = projected(np.where(is_ahead[:, None], plain, 1.0))
        depths = getval(view.sampled(lambda hits: hits.of(plain[:, 2:]), np.clip(ideal, low, high)))
        is_hidden = (depths[:, 0] > 0) & (depths[:, 0] < plain[:, 2] - 0.01 * shots.mesh.size)
        is_seen = is_ahead & ~is_hidden & (np.clip(ideal, low, high) == ideal).all(axis=1)
        return anp.column_stack([view.vertices, is_seen * shots.mesh.of_subject * 1.0])

    def differences(index: int, shot: Shot, earlier: Any) -> Any:
        def shader(hits: Hits) -> Any:
            own = hits.of(earlier)
            seen, ideal = own[:, 3:] ** 4, own[:, :2] / anp.maximum(own[:, 2:3], 1e-9)
            contrasts = first.at(lens.pixels(anp.clip(ideal, low, high)))
            return anp.concatenate([seen * contrasts, seen], axis=1)

        frame = frames[index + 1]
        found = shot.projection().filtered(shader, frame.inside)
        # A pixel with no match costs as much as a wrong match, or the fit would shun the mask.
        weights = found[:, -1:] + 2**0.5 * (1 - found[:, -1:])
        return (found[:, :-1] - weights * frame.contrasts) * scales

    def errors(series: Any, numbers: Numbers) -> Any:
        (earlier,) = shots.each(times[:1], series, numbers, first_sight)
        found = shots.each(times[1:], series, numbers, differences, earlier)
        return anp.concatenate(found)

    rows = [len(each.inside) for each in frames[1:]]
    return shots.term(Squares(errors, 1 / (len(scales) * sum(rows)), robust), times, "px", rows)
