"""The ordered list of methods. Each returns a finding, or `None` where it does not apply."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

from cfprob.findings import CaseFindings, Finding
from cfprob.inference.engines import find_by_engines, find_each_by_engines
from cfprob.inference.knowledge import missing_knowledge
from cfprob.inference.linearity import split_terms
from cfprob.inference.options import Options
from cfprob.inference.questions import Question
from cfprob.model.scm import SCM

__all__ = ["check_knowledge", "find", "find_each"]

# Tried in turn when the engines lack a mechanism or a coupling, until one proves its bounds sharp.
PARTIAL_METHODS = (
    ("identifiability.estimation", "evaluate_formula"),
    ("identifiability.networks", "bound_couplings"),
    ("identifiability.programs", "find_bounds"),
    ("fitting.regression", "estimate_by_regression"),
    ("identifiability.numeric", "bound_numeric"),
)
# Ends that differ by less than this are the same end, found by two solvers.
SHARPNESS_TOLERANCE = 1e-7


def _method(module: str, function: str) -> Callable:
    if find_spec(f"cfprob.{module}") is None:
        return lambda *_: None
    return getattr(import_module(f"cfprob.{module}"), function, lambda *_: None)


def check_knowledge(question: Question, options: Options) -> tuple[str, ...]:
    """Test the tables and `assume` lines against the model, whichever method goes on to answer."""
    if not question.tables and not question.model.assumptions:
        return ()
    # Fitted laws are estimates, so a table cannot refute them as it can stated ones.
    model = question.model.unfitted() if question.tables and _is_fitted(question.model) else question.model  # type: ignore[attr-defined]
    return _method("identifiability.programs", "check_knowledge")(model, question.tables, options)


def _is_fitted(model: SCM) -> bool:
    return type(model) is not SCM and isinstance(model, import_module("cfprob.fitting.fitted").FittedSCM)


def find(question: Question, options: Options) -> Finding:
    if _is_fitted(question.model):
        return _method("fitting.answers", "find_fitted")(question, options, _find_as_stated)
    return _find_as_stated(question, options)


def find_each(question: Question, options: Options) -> CaseFindings | None:
    """All cases at once; `None` where they must be asked one by one."""
    if _is_fitted(question.model):
        return _method("fitting.answers", "find_each_fitted")(question, options, _find_each_as_stated)
    return _find_each_as_stated(question, options)


def _find_each_as_stated(question: Question, options: Options) -> CaseFindings | None:
    found = find_each_by_engines(question, options)
    return found or _method("identifiability.networks", "bound_each")(question, options)


def _find_as_stated(question: Question, options: Options) -> Finding:
    best: Finding | None = None
    for finding in _findings(question, options):
        if finding is not None:
            best = _tighter(best, finding) if best else finding
            if best.sharp or best.identified:
                return best
    return best or _abstention(question)


def _findings(question: Question, options: Options) -> Iterator[Finding | None]:
    yield find_by_engines(question, options)
    for module, function in PARTIAL_METHODS:
        yield _method(module, function)(question, options)
    if split := split_terms(question):
        yield _find_as_stated(split, options)


def _tighter(old: Finding, new: Finding) -> Finding:
    """Both are valid outer bounds, so their intersection is."""
    warnings = tuple(dict.fromkeys(old.warnings + new.warnings))
    if new.sharp or new.identified:
        return replace(new, warnings=warnings)
    bounds = max(old.bounds[0], new.bounds[0]), min(old.bounds[1], new.bounds[1])
    narrower = min(new, old, key=lambda finding: finding.bounds[1] - finding.bounds[0])
    wider = max(old, new, key=lambda finding: finding.attained[1] - finding.attained[0] if finding.attained else -1)
    ends = zip(wider.attained or (), bounds, strict=False)
    sharp = wider.attained is not None and all(abs(inner - outer) <= SHARPNESS_TOLERANCE for inner, outer in ends)
    attained = bounds if sharp else wider.attained
    return replace(
        narrower, bounds=bounds, sharp=sharp, attained=attained, witnesses=wider.witnesses, warnings=warnings
    )


def _abstention(question: Question) -> Finding:
    missing = {name: what for term in question.terms for name, what in missing_knowledge(term).items()}
    gaps = ", ".join(f"the {what} of {name}" for name, what in list(missing.items())[:6])
    warning = f"no method here can narrow this query without {gaps}"
    return Finding(question.range, identified=False, method="range of the domains", sharp=False, warnings=(warning,))
