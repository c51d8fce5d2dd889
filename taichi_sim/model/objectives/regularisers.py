"""Regularisers: terms on the magnitude or the roughness of a signal or a field."""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.spatial import KDTree

from taichi_sim.geometry.nets import lengths
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.scene.keys import Key, format_key, matches, parse_pattern, suggest
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.objectives import Regulariser

SAMPLES_PER_FRAME = 8


def regulariser(site: Site, spec: Regulariser) -> Term:
    model, numbers = site.model, site.model.parameters.numbers
    try:
        pattern = parse_pattern(spec.of)
    except ValueError as error:
        raise site.error("of", str(error)) from None
    known = dict.fromkeys(model.system.signals.keys, _of_signal)
    if spec.type == "smoothness":
        fields = (key for key, each in model.parameters.quantities.items() if each.may_vary)
        known |= {key: _of_field for key in fields if numbers[key].ndim}
    parts = [make(site, spec, key) for key, make in known.items() if matches(pattern, key)]
    if not parts:
        kinds = "signal or field" if spec.type == "smoothness" else "signal"
        raise site.error(
            "of",
            f"the scene has no {kinds} at '{spec.of}'",
            suggest(spec.of, map(format_key, known)),
        )
    is_steered = any(matches(pattern, key) for key in model.action_space.keys)

    def errors(actions: Any, numbers: Numbers) -> Any:
        if is_steered:
            numbers = model.action_space.replaying(
                numbers, model.schedule.frame_times, actions[..., 0]
            )
        return anp.concatenate([anp.ravel(part(numbers)) for part in parts])[:, None]

    value, last = Squares(errors, 1 / len(parts)), len(model.schedule.frame_times) - 1
    return Term("actions", value, last) if is_steered else Term(None, value)


def _of_signal(site: Site, spec: Regulariser, key: Key) -> Callable[[Numbers], Any]:
    scene = site.model.scene
    start, end = site.span(spec) or (0.0, scene.duration)
    if start == end:
        start = start - site.model.schedule.dt / 2
        end = end + site.model.schedule.dt / 2
    count = max(int(SAMPLES_PER_FRAME * scene.fps * (end - start)), 200)
    edges = np.linspace(start, end, count + 1)

    def errors(numbers: Numbers) -> Any:
        samples = site.model.system.signals.sample(key, numbers, edges)
        if spec.type == "effort":
            return (samples[1:] + samples[:-1]) / 2 / count**0.5
        return (samples[1:] - samples[:-1]) / (edges[1] - edges[0]) / count**0.5

    return errors


def _of_field(site: Site, spec: Regulariser, key: Key) -> Callable[[Numbers], Any]:
    if spec.interval or spec.time is not None:
        raise site.error("of", "is a field, which has no `time` or `interval`")
    body = site.model.probes.bodies[str(key[1])]
    used = np.flatnonzero(body.users(key))
    pairs = used[
        KDTree(body.positions[used]).query_pairs(1.5 * body.spacing, output_type="ndarray")
    ]
    gaps = np.maximum(lengths(body.positions, pairs), body.spacing / 4)

    def errors(numbers: Numbers) -> Any:
        slopes = (numbers[key][pairs[:, 1]] - numbers[key][pairs[:, 0]]) / gaps
        return slopes * (body.intrinsic_dimensions / max(len(pairs), 1)) ** 0.5

    return errors
