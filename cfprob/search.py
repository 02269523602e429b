"""The ordered list of methods. Each returns a finding, or `None` where it does not apply."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cfprob.findings import CaseFindings, Deferred, Finding, Interval, resolve
from cfprob.identifiability.networks import bound_couplings, bound_each
from cfprob.inference.engines import find_by_engines, find_each_by_engines
from cfprob.inference.knowledge import missing_knowledge
from cfprob.inference.linearity import split_terms
from cfprob.inference.options import Options
from cfprob.inference.questions import Question
from cfprob.model.scm import SCM

if TYPE_CHECKING:
    from cfprob.fitting.fitted import FittedSCM

__all__ = ["check_knowledge", "find", "find_each"]

# Ends that differ by less than this are the same end, found by two solvers.
SHARPNESS_TOLERANCE = 1e-7


def check_knowledge(question: Question, options: Options) -> tuple[str, ...]:
    """Test the tables and `assume` lines against the model, whichever method goes on to answer."""
    model = question.model
    if not question.tables and not model.assumptions:
        return ()
    from cfprob.identifiability import programs

    # Fitted laws are estimates, so a table cannot refute them as it can stated ones.
    stated = fitted.unfitted() if (fitted := _as_fitted(model)) else model
    warnings = programs.check_knowledge(stated if question.tables else model, question.tables, options)
    if stated.assumptions and not all(variable.domain.finite for variable in stated.variables.values()):
        from cfprob.identifiability.numeric.claims import check_claims

        warnings += tuple(check_claims(stated, question.tables, options))
    return warnings


def _as_fitted(model: SCM) -> FittedSCM | None:
    if type(model) is SCM:
        return None
    from cfprob.fitting.fitted import FittedSCM

    return model if isinstance(model, FittedSCM) else None


def find(question: Question, options: Options) -> Finding:
    if not _as_fitted(question.model):
        return _find_as_stated(question, options)
    from cfprob.fitting.answers import find_fitted

    return find_fitted(question, options, _find_as_stated)


def find_each(question: Question, options: Options) -> CaseFindings | None:
    """All cases at once; `None` where they must be asked one by one."""
    if not _as_fitted(question.model):
        return _find_each_as_stated(question, options)
    from cfprob.fitting.answers import find_each_fitted

    return find_each_fitted(question, options, _find_each_as_stated)


def _find_each_as_stated(question: Question, options: Options) -> CaseFindings | None:
    return find_each_by_engines(question, options) or bound_each(question, options)


def _find_as_stated(question: Question, options: Options) -> Finding:
    best: Finding | None = None
    for finding in _findings(question, options):
        if finding is not None:
            best = _tighter(best, finding) if best else finding
            if best.sharp or best.identified:
                return best
    return best or _abstention(question)


def _findings(question: Question, options: Options) -> Iterator[Finding | None]:
    """Each method is imported only if those before it did not settle the question."""
    yield find_by_engines(question, options)
    from cfprob.identifiability.estimation import evaluate_formula

    yield evaluate_formula(question, options)
    from cfprob.identifiability.numeric import bound_many_levels, bound_numeric

    yield bound_many_levels(question, options)
    yield bound_couplings(question, options)
    from cfprob.identifiability.programs import find_bounds

    yield find_bounds(question, options)
    from cfprob.fitting.regression import estimate_by_regression

    yield estimate_by_regression(question, options)
    yield bound_numeric(question, options)
    if split := split_terms(question):
        yield _find_as_stated(split, options)


def _tighter(old: Finding, new: Finding) -> Finding:
    """Both are valid outer bounds, so their intersection is."""
    warnings = tuple(dict.fromkeys(old.warnings + new.warnings))
    if new.sharp or new.identified:
        same = all(
            math.isclose(*ends, abs_tol=SHARPNESS_TOLERANCE) for ends in zip(old.bounds, new.bounds, strict=True)
        )
        # An earlier method is the more specialised, so its interval for the same bounds is the narrower.
        interval = old.confidence_interval if same and old.confidence_interval else new.confidence_interval
        return replace(new, warnings=warnings, confidence_interval=interval)
    bounds = max(old.bounds[0], new.bounds[0]), min(old.bounds[1], new.bounds[1])
    narrower, other = sorted((new, old), key=lambda finding: finding.bounds[1] - finding.bounds[0])
    if bounds[0] > bounds[1]:
        # Sampling error has parted them, so the one that claims less stands.
        return replace(other, warnings=warnings)
    # A model that lies outside the other's bounds does not fit all that the other used.
    real = [found for found in (old, new) if found.attained and _holds(bounds, found.attained)]
    wider = max(real, key=lambda found: found.attained[1] - found.attained[0] if found.attained else 0, default=None)
    attained = wider.attained if wider else None
    sharp = attained is not None and _holds(attained, bounds)
    return replace(
        narrower,
        bounds=bounds,
        sharp=sharp,
        attained=bounds if sharp else attained,
        witnesses=wider and wider.witnesses,
        confidence_interval=Deferred(_joint_interval, narrower, other),
        values=Deferred(_common_values, old.values, new.values),
        interval80=Deferred(_common_range, old.interval80, new.interval80),
        assumptions=tuple(dict.fromkeys(old.assumptions + new.assumptions)),
        warnings=warnings,
    )


def _holds(outer: Interval, inner: Interval) -> bool:
    return outer[0] - SHARPNESS_TOLERANCE <= inner[0] and inner[1] <= outer[1] + SHARPNESS_TOLERANCE


def _joint_interval(narrower: Finding, other: Finding) -> Interval | None:
    """Two intervals cannot be intersected at their own level, but bounds with no sampling error can cut one."""
    if interval := resolve(narrower.confidence_interval):
        return interval
    if _holds(other.bounds, narrower.bounds):
        return None
    return (interval := resolve(other.confidence_interval)) and _common_range(interval, narrower.bounds)


def _common_values(*findings: Any) -> frozenset[Any] | None:
    known = [values for values in map(resolve, findings) if values is not None]
    return frozenset.intersection(*known) or frozenset.union(*known) if known else None


def _common_range(*findings: Any) -> Interval | None:
    if not (known := [ends for ends in map(resolve, findings) if ends]):
        return None
    lows, highs = zip(*known, strict=True)
    return (max(lows), min(highs)) if max(lows) <= min(highs) else (min(lows), max(highs))


def _abstention(question: Question) -> Finding:
    missing = {name: what for term in question.terms for name, what in missing_knowledge(term).items()}
    gaps = ", ".join(f"the {what} of {name}" for name, what in list(missing.items())[:6])
    warning = f"no method here can narrow this query without {gaps}"
    return Finding(question.range, identified=False, method="range of the domains", sharp=False, warnings=(warning,))
