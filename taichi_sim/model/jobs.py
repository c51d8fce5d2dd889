"""A job made ready to solve."""

from dataclasses import dataclass

from taichi_sim.model.model import Model
from taichi_sim.model.objective import Residuals, build_objective
from taichi_sim.scene.job import Job


@dataclass(frozen=True)
class JobModel:
    job: Job
    model: Model
    terms: list[Residuals]


def build_job(job: Job) -> JobModel:
    """Finds every fault of the job and of its scene."""
    model = Model(job.scene, job.parameters, job.source, cover_ranges=True)
    return JobModel(job, model, build_objective(job, model))
