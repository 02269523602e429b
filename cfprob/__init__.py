"""Counterfactual questions, answered with a point, bounds, or the experiment that would help."""

from importlib import import_module
from typing import Any

from cfprob.errors import (
    CfprobError,
    DataError,
    ImpossibleEvidence,
    MissingExtra,
    ModelError,
    ModelRefuted,
    QueryError,
    TooLarge,
)

# Each name is imported on first use, so that a question pays only for the libraries that it needs.
_HOMES = {
    "Answer": "answer",
    "Dataset": "model.dataset",
    "FitReport": "fitting.reports",
    "FittedSCM": "fitting.fitted",
    "Ledger": "episodes.ledger",
    "SCM": "model.scm",
    "Sensitivity": "sensitivity_analysis",
    "Verdict": "identifiability.verdict",
    "abduce": "inference.abduction",
    "ask": "gate",
    "ask_each": "gate",
    "do": "model.surgery",
    "fit": "fitting.learn",
    "identify": "identifiability.verdict",
    "knockout": "model.surgery",
    "load": "storage",
    "read_program": "problems.programs",
    "read_story": "problems.stories",
    "read_table": "files.tables",
    "save": "storage",
    "sensitivity": "sensitivity_analysis",
    "twin_world": "inference.twin",
}

__all__ = [
    "CfprobError",
    "DataError",
    "ImpossibleEvidence",
    "MissingExtra",
    "ModelError",
    "ModelRefuted",
    "QueryError",
    "TooLarge",
    *_HOMES,
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cfprob' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"cfprob.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
