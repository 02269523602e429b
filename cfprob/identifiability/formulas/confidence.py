"""A confidence interval for a plug-in estimate that keeps its level when cells are small.

The estimate is linearised in the rows. Each end then allows for one more case in the worst place, for each of the two
most sensitive factors, and is corrected for skewness by the Cornish-Fisher expansion. For a single proportion that
comes close to the Clopper-Pearson interval. A continuous outcome gets Student's t with Satterthwaite's degrees of
freedom in place of the extra cases.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from cfprob.findings import Interval
from cfprob.identifiability.formulas.outcomes import addends, is_linear
from cfprob.identifiability.formulas.plug_in import MOST_LEVELS_LISTED, PlugIn, Reading
from cfprob.identifiability.formulas.trees import Index, Mean
from cfprob.language.evaluation import evaluate
from cfprob.language.intervals import interval_of
from cfprob.language.trees import Expression, Name
from cfprob.model.domains import BINARY, Domain
from cfprob.model.images import image

__all__ = ["confidence_interval"]

# One for each arm of a comparison. More would only widen the interval of a long formula.
EXTRA_CASES = 2
# A ratio or a logarithm is as good as linear while its terms are known to this relative error.
LINEAR_ENOUGH = 0.15
DERIVATIVE_STEP = 1e-6
# A standard error below this share of its mean is rounding.
NO_SPREAD = 1e-12


def confidence_interval(
    formula: Expression,
    terms: Sequence[PlugIn],
    ranges: Sequence[Interval],
    domains: Mapping[str, Domain],
    level: float,
) -> Interval | None:
    """For a formula whose names `"0"`, `"1"`, ... are the terms. `None` when every table that is read is exact."""
    if all(reading.table.size is None for term in terms for reading in term.readings):
        return None
    values = {str(position): term.value for position, term in enumerate(terms)}
    centre, parts = float(evaluate(formula, values)), addends(formula)
    if is_linear(parts):
        return _linearised(centre, terms, [parts.get(Name(name), 0.0) for name in values], domains, level)
    shared_level = 1 - (1 - level) / len(terms)
    each = [_linearised(term.value, [term], [1.0], domains, shared_level) for term in terms]
    if all(high - low < 2 * LINEAR_ENOUGH * abs(term.value) for term, (low, high) in zip(terms, each, strict=True)):
        slopes = []
        for name, value in values.items():
            above, below = (evaluate(formula, values | {name: value * (1 + s * DERIVATIVE_STEP)}) for s in (1, -1))
            slopes.append(float(above - below) / (2 * DERIVATIVE_STEP * value))
        if np.isfinite(slopes).all():
            return _linearised(centre, terms, slopes, domains, level)
    limits = [(max(low, ends[0]), min(high, ends[1])) for (low, high), ends in zip(each, ranges, strict=True)]
    return interval_of(formula, lambda name: limits[int(name.name)])


def _linearised(
    centre: float, terms: Sequence[PlugIn], slopes: Sequence[float], domains: Mapping[str, Domain], level: float
) -> Interval:
    readings = [(r, slope) for term, slope in zip(terms, slopes, strict=True) for r in term.readings if r.table.size]
    influence = {reading.table: np.zeros(len(reading.table.weights)) for reading, _ in readings}
    variance = squared_parts = 0.0
    falls, rises, unseen = [], [], np.zeros(2)
    for reading, slope in readings:
        sizes, weights = reading.sizes.ravel(), reading.table.weights[reading.rows]
        gradient = slope * reading.tensor.gradient
        adds = gradient.ravel()[reading.cells] * reading.amounts
        filled = np.where(sizes > 0, sizes, 1.0)
        typical = np.bincount(reading.strata, weights * adds, len(sizes)) / filled
        # Residuals about a stratum's own mean are too small by (n - 1) / n.
        scale = np.where(sizes > 1, 1 / np.sqrt(filled * np.maximum(sizes - 1, 1)), 0.0)
        own = (adds - typical[reading.strata]) * scale[reading.strata]
        influence[reading.table][reading.rows] += own
        lone = (sizes > 0) & (sizes <= 1)
        if (reach := _reach(reading, gradient, domains)) is not None:
            variance += float((((reach[1] - reach[0]) / 2) ** 2 / filled)[lone].sum())
            falls.append(float(((typical - reach[0]) / (sizes + 1))[sizes > 0].max(initial=0.0)))
            rises.append(float(((reach[1] - typical) / (sizes + 1))[sizes > 0].max(initial=0.0)))
            continue
        # A stratum of one case shows no spread, so it borrows that of all the strata together.
        parts = np.bincount(reading.strata, weights * own**2, len(sizes))
        flat = (sizes > 1) & (parts <= (NO_SPREAD * typical) ** 2)
        unseen = np.maximum(unseen, _unseen(reading, gradient.ravel(), typical, flat, domains, level))
        if (lone & reading.needed()).any():
            if weights.sum() <= 1:
                return -math.inf, math.inf
            spread = np.cov(reading.amounts, aweights=weights, ddof=0) * weights.sum() / (weights.sum() - 1)
            variance += float((gradient.ravel() ** 2 * spread / filled)[lone].sum())
        squared_parts += float((parts**2 / np.maximum(sizes - 1, 1)).sum())
    variance += sum(float(table.weights @ rows**2) for table, rows in influence.items())
    third = sum(float(table.weights @ rows**3) for table, rows in influence.items())
    quantile = NormalDist().inv_cdf((1 + level) / 2)
    if squared_parts:
        from scipy.special import stdtrit

        skewed = (2 * quantile**2 + 1) / 6 * third / variance
        margin = float(stdtrit(variance**2 / squared_parts, (1 + level) / 2)) * math.sqrt(variance)
        below, above = np.hypot([margin - min(skewed, 0.0), margin + max(skewed, 0.0)], unseen).tolist()
        return centre - below, centre + above
    ends = []
    for sign, steps in ((-1, falls), (1, rises)):
        extra = sign * np.sort(steps)[-EXTRA_CASES:]
        second = variance + float((extra**2).sum())
        skewed = (quantile**2 - 1) / 3 * (third + float((extra**3).sum())) / second if second else 0.0
        ends.append(centre + float(extra.sum()) + sign * quantile * math.sqrt(second) + skewed)
    return min(ends[0], centre) - float(unseen[0]), max(ends[1], centre) + float(unseen[1])


def _unseen(
    reading: Reading,
    gradient: np.ndarray,
    typical: np.ndarray,
    flat: np.ndarray,
    domains: Mapping[str, Domain],
    level: float,
) -> np.ndarray:
    """How far down and up the estimate could lie, where all of a stratum's cases have one value of a limited outcome.

    Such a stratum shows no spread, yet a share of its population can lie anywhere in the range and go unseen.
    """
    assert isinstance(reading.leaf, Mean) and reading.leaf.outcome is not None
    outcome = image(reading.leaf.outcome, domains)
    if not math.isfinite(outcome.high - outcome.low):
        return np.zeros(2)
    share = 1 - ((1 - level) / 2) ** (1 / reading.sizes.ravel()[flat])
    moves = share * (np.multiply.outer([outcome.low, outcome.high], gradient[flat]) - typical[flat])
    return np.array([-moves.min(initial=0.0), moves.max(initial=0.0)])


def _reach(
    reading: Reading, gradient: np.ndarray, domains: Mapping[str, Domain]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the most that one more case could add in each stratum; `None` for a continuous outcome."""
    leaf = reading.leaf
    if isinstance(leaf, Mean):
        outcome = BINARY if leaf.outcome is None else image(leaf.outcome, domains)
        if not outcome.finite or outcome.size > MOST_LEVELS_LISTED:
            return None
        options = np.multiply.outer([outcome.low, outcome.high, *([0.0] if leaf.events else [])], gradient.ravel())
        return options.min(axis=0), options.max(axis=0)
    within = tuple(axis for axis, size in enumerate(reading.sizes.shape) if size == 1)
    low, high = np.ravel(gradient.min(axis=within)), np.ravel(gradient.max(axis=within))
    can_miss = not all(isinstance(value, Index) for _, value in leaf.outcomes)
    return (np.minimum(low, 0), np.maximum(high, 0)) if can_miss else (low, high)
