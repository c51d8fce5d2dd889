"""A job made ready to solve."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np

from taichi_sim.model.influence import influential
from taichi_sim.model.model import Model
from taichi_sim.model.objectives import deformation, joints, motion, poses
from taichi_sim.model.objectives.measurements import is_of_joints, naming_markers, read_measurements
from taichi_sim.model.objectives.regularisers import regulariser
from taichi_sim.model.objectives.shape import shape
from taichi_sim.model.objectives.shots import offset_ranges
from taichi_sim.model.objectives.terms import Site, Term
from taichi_sim.model.objectives.track import track
from taichi_sim.model.objectives.windows import Windows
from taichi_sim.model.parameters import Values
from taichi_sim.scene.job import Job, Optimizer
from taichi_sim.scene.keys import Key
from taichi_sim.scene.loading import read_case
from taichi_sim.scene.objectives import Track
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.tables.poses import has_orientations
from taichi_sim.scene.tables.table import DataTable

BASE = "base"
"""The name of the case that is the job as written, without changes."""
WORLDS = 8
FEW_NUMBERS = 24
"""Up to this many, a Jacobian takes less time than the iterations that it saves."""

_TERMS: dict = {
    "position": motion.position_or_velocity,
    "velocity": motion.position_or_velocity,
    "pose": motion.position_or_velocity,
    "inverse_dynamics": joints.inverse_dynamics,
    "travel": motion.travel,
    "distance": motion.distance,
    "force": motion.load,
    "torque": motion.load,
    "shape": shape,
    "strain": deformation.peak,
    "stress": deformation.peak,
    "bend": deformation.bend,
    "effort": regulariser,
    "smoothness": regulariser,
}
_RECORDED = {"video": "video:video", "depth": "depth:depth", "sensor": "readings:sensor"}
"""These go by name, since the libraries for pictures are slow to import."""


class CaseModel:
    """One case of a job: a scene's model with the terms of its objective."""

    def __init__(
        self,
        job: Job,
        name: str = BASE,
        held_out: bool = False,
        controlled: Sequence[Key] = (),
        offsets: Any = None,
    ) -> None:
        """Another case's `offsets` make it compare the same frames of a recording as that does."""
        self.job, self.name, self.held_out = job, name, held_out
        uncertain = {name: each.as_parameter for name, each in job.randomize.items()}
        self.model = Model(
            job.scene, job.parameters, job.source, True, uncertain=uncertain, controlled=controlled
        )
        random = np.random.default_rng([job.scene.seed, zlib.crc32(name.encode())])
        self.draws = self.draw(random, job.worlds or WORLDS) if uncertain else [{}]
        """The uncertain values of each world."""
        self.offsets = offsets or offset_ranges(self.model, job.source)
        self.sites = sites = [
            (Site(self.model, job.source, ("objective", i), self.offsets), spec)
            for i, spec in enumerate(job.objective)
        ]
        """Each entry of the objective, after its context."""
        self.windows: Windows | None = None
        self.terms: dict[str, Term] = {}
        self.weights: dict[str, float] = {}
        # A window resets the run, which the other tables' terms must know.
        ordered = sorted(sites, key=lambda each: not getattr(each[1], "window", None))
        built = {site.key: self._terms_of(site, spec) for site, spec in ordered}
        for site, spec in sites:
            for suffix, term in built[site.key].items():
                name = f"{spec.type}_{site.key[1]}{suffix}"
                self.terms[name], self.weights[name] = term, spec.weight * term.weight

    def _terms_of(self, site: Site, spec: Any) -> dict[str, Term]:
        """Returns the terms of one entry of the objective, by the ends of their names."""
        if spec.type in _RECORDED:
            return resolve_name(f"taichi_sim.model.objectives.{_RECORDED[spec.type]}")(site, spec)
        if not isinstance(spec, Track):
            angle = {"_angle": poses.orientation(site, spec)} if spec.type == "pose" else {}
            return {"": _TERMS[spec.type](site, spec)} | angle
        table = DataTable(spec.data)
        if is_of_joints(site, spec, table):
            return {"": joints.track_joints(site, spec, table)}
        spec, parts = naming_markers(site, spec, table), self.model.system.obstacle_bodies
        measured = read_measurements(site, spec, table)
        if spec.window and self.windows:
            raise site.error("window", "only one term can reset the run")
        if spec.window:
            self.windows = Windows(site, spec.window, measured.rows)
        turned = [
            each
            for each in spec.markers or ()
            if each in (part.name for part in parts) and has_orientations(table) and not spec.axes
        ]
        return {"": track(site, spec, measured, self.windows)} | {
            f"_{name}_angle": poses.track_orientation(site, spec, table, name) for name in turned
        }

    def draw(self, random: np.random.Generator, count: int) -> list[Values]:
        """Returns `count` draws of the uncertain parameters, by Latin hypercube sampling."""
        drawn = {}
        for name, binding in self.model.parameters.uncertain.items():
            low = binding.low
            high = binding.high
            shape = (count, *binding.low.shape)
            ranks = random.random(shape).argsort(axis=0)
            parts = (ranks + random.random(shape)) / count
            is_log = binding.spec.scale == "log"
            drawn[name] = low * (high / low) ** parts if is_log else low + parts * (high - low)
        return [{name: each[world] for name, each in drawn.items()} for world in range(count)]

    def of_scene(self, scene: Scene) -> "CaseModel":
        """Returns the same objective on another scene, without parameters or random draws."""
        return CaseModel(
            self.job.model_copy(update={"scene": scene, "parameters": {}, "randomize": {}}),
            self.name,
            offsets=self.offsets,
        )


@dataclass(frozen=True)
class JobModel:
    job: Job
    cases: list[CaseModel]
    """The cases, of which the first is the job as written."""

    @property
    def model(self) -> Model:
        return self.cases[0].model

    @property
    def warnings(self) -> list[str]:
        others = (each for case in self.cases[1:] for each in case.model.warnings)
        own = self.model.warnings
        return own + [
            each
            for each in others
            if not any(each.endswith(text.rpartition(": ")[2]) for text in own)
        ]

    @property
    def counted_terms(self) -> list[tuple[CaseModel, str, Term]]:
        """The terms that the loss adds up, with their cases and names."""
        return [
            (case, name, term)
            for case in self.cases
            for name, term in case.terms.items()
            if case.weights[name] and not case.held_out
        ]

    @property
    def has_few_numbers(self) -> bool:
        return sum(each.size for each in self.model.parameters.initial.values()) <= FEW_NUMBERS

    def why_not_squares(self, own_objective: bool) -> str | None:
        """Returns why the loss is not a sum of squares, or None if it is one."""
        for case, name, term in self.counted_terms:
            if not term.squares:
                return f"the term '{name}' is not a sum of squares"
            if case.weights[name] < 0:
                return f"the term '{name}' has a negative weight"
        return "an objective of your own is not a sum of squares" if own_objective else None

    def prepare_for_jacobians(self) -> None:
        for case in self.cases:
            case.model.is_differenced = True

    def prepare_for_search(self) -> None:
        if any(stage.method == "gauss_newton" for stage in self.job.stages):
            self.prepare_for_jacobians()

    def require_influence(self, own_objective: bool = False) -> None:
        """Raises if the objective cannot depend on some parameter.

        With `own_objective`, a kernel of the user's may read any frame.
        """
        if not (self.job.objective or own_objective):
            raise self.job.source.error(("objective",), "needs at least one term")
        found: set[str] = set()
        for case in (case for case in self.cases if not case.held_out):
            terms = [term for name, term in case.terms.items() if case.weights[name]]
            last = max((term.last_frame for term in terms if term.series), default=-1)
            found |= influential(
                case.model,
                terms,
                len(case.model.schedule.frame_times) - 1 if own_objective else last,
            )
        for name in (name for name in self.job.parameters if name not in found):
            cause = f"the objective cannot depend on '{self.job.parameters[name].path}'"
            fix = "It acts on nothing, is multiplied by zero, or acts after the objective's time."
            raise self.job.source.error(("parameters", name), cause, fix)


def build_job(job: Job, own_objective: bool = False) -> JobModel:
    """Builds all cases, and raises for any fault but those that `require_influence` finds."""
    named = [name for name, case in job.cases.items() if not case.set]
    for name in job.cases:
        if name in named and (name != named[0] or job.cases[name].held_out):
            raise job.source.error(("cases", name), "sets nothing, and so is the job as written")
        if name == BASE and not named:
            raise job.source.error(
                ("cases", name), "is the name of the job as written", "Rename it."
            )
    cases = [CaseModel(job, named[0] if named else BASE)]
    for name, case in job.cases.items():
        if case.set:
            cases.append(CaseModel(read_case(job, name), name, case.held_out))
            for parameter, start in cases[0].model.parameters.initial.items():
                if not np.array_equal(own := cases[-1].model.parameters.initial[parameter], start):
                    what = (
                        "the parameter" if own.shape == start.shape else "the number of values in"
                    )
                    cause = f"changes {what} '{parameter}', which all cases share"
                    raise job.source.error(("cases", name, "set"), cause)
    stated, is_listed = JobModel(job, cases), isinstance(job.optimizer, tuple)
    stages = tuple(
        _chosen(stated, stage, ("optimizer", *[index] * is_listed), own_objective)
        for index, stage in enumerate(job.stages)
    )
    return JobModel(job.model_copy(update={"optimizer": stages if is_listed else stages[0]}), cases)


def _chosen(stated: JobModel, stage: Optimizer, key: Key, own_objective: bool) -> Optimizer:
    """Returns a stage with its method chosen, or raises if its keys do not suit the job."""
    source, flaw = stated.job.source, stated.why_not_squares(own_objective)
    if stage.anneal_smoothing > 1 and not any(c.model.system.has_contact for c in stated.cases):
        cause = "has no effect, since the scene has no contact"
        raise source.error((*key, "anneal_smoothing"), cause)
    if stage.method == "gauss_newton" and flaw:
        raise source.error(
            (*key, "method"), f"cannot be gauss_newton: {flaw}", "Use lbfgs or adam."
        )
    if stage.method != "auto":
        return stage
    is_fit = not flaw and any(term.is_fit for _, _, term in stated.counted_terms)
    is_for_adam = stage.keys_for_adam or stage.learning_rate
    suits = is_fit and stated.has_few_numbers and not is_for_adam
    return stage.model_copy(update={"method": "gauss_newton" if suits else "adam"})
