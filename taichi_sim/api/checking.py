"""Checks and facts about a scene or a job that need no Taichi."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taichi_sim.model.jobs import build_job
from taichi_sim.model.memory import estimate_memory
from taichi_sim.model.model import Model
from taichi_sim.runs.recording import describe
from taichi_sim.scene.document import open_document
from taichi_sim.scene.loading import is_job, read_job, read_scene


def model_in(file: Path, overrides: Mapping[str, Any] | None) -> Model:
    """Builds the model of a scene or job file, with the warnings and errors a run would give."""
    if is_job(open_document(file)):
        prepared = build_job(read_job(file, overrides))
        prepared.require_influence()
        prepared.prepare_for_search()
        model = prepared.model
        model.warnings = prepared.warnings
    else:
        model = Model(read_scene(file, overrides))
    model.require_valid()
    return model


def facts_about(model: Model) -> dict[str, Any]:
    numbers = model.parameters.numbers
    return {
        **describe(model, numbers),
        "stable_dt": None if model.scene.is_implicit else model.timing.stable_step(numbers),
        "integrator_because": model.integrator_because,
        "precision": "f64" if model.why_not_f32 else "f32",
        "precision_because": model.why_not_f32,
        "advice": model.timing.advice(),
        "contact": {"smoothing": model.contact.smoothing, "stiffness": model.contact.stiffness},
        "memory": estimate_memory(model),
        "parameters": {name: value.tolist() for name, value in model.parameters.initial.items()},
    }
