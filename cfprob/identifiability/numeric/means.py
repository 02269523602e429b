"""Bounds on means of one function of a numeric outcome, in the manner of Manski.

With `f(y)` in `[low, high]`, a coin that lands 1 with chance `(f(y) - low) / (high - low)` has the same mean, up to
that scale, in every world. The programs for finite models then bound the coin, with the graph's covariates,
instruments and monotone assumptions.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from cfprob.findings import Deferred, Finding, Interval, Step, resolve
from cfprob.identifiability.formulas.outcomes import is_event
from cfprob.identifiability.formulas.plug_in import group_numbers
from cfprob.identifiability.numeric.coarsening import StandIn, copies_in, has_no_exclusions, numeric_variables
from cfprob.identifiability.numeric.shapes import direction, range_on
from cfprob.identifiability.programs import find_bounds
from cfprob.inference.options import Options
from cfprob.inference.questions import Question, pose
from cfprob.language.evaluation import evaluate
from cfprob.language.trees import Constant, Expression, Name, Operation, Term, names_in, rebuild, substitute, walk
from cfprob.model.graphs import reachable
from cfprob.model.observations import Observations
from cfprob.model.scm import SCM, Assumption

__all__ = ["bound_means"]

METHOD = "Manski bounds by linear program"
# An end that moves by more than this share of the range, when the range is widened, depends on that range.
MOVED = 1e-6
# The normal approximation needs this many cases in each combination of the finite columns, and a solve for each cell.
LEAST_CASES_FOR_NORMAL = 30
MOST_CELLS_FOR_NORMAL = 32
WEIGHT_STEP = 1e-3


def bound_means(question: Question, outcome: str, options: Options) -> Finding | None:
    """`None` unless all the terms read the outcome through one function."""
    if (common := _common_function(question.sources, outcome)) is None:
        return None
    domain = question.model.variables[outcome].domain
    limits = range_on(common, {outcome: (domain.low, domain.high)})
    columns = [table.columns[outcome] for table in question.tables if outcome in table.columns]
    seen = evaluate(common, {outcome: np.concatenate([[], *(column[~np.isnan(column)] for column in columns)])})
    limited = all(map(math.isfinite, limits))
    if not (limited or len(seen)) or not np.isfinite(seen).all() or limits[0] == limits[1]:
        return None
    stand_in = StandIn(question, outcome, 2, direction(common, outcome))

    def coin(widening: float) -> _Coin:
        if limited:
            return _Coin(stand_in, common, *limits, options, takes_means=True)
        reach = widening * (float(np.ptp(seen)) or 1.0)
        low = limits[0] if math.isfinite(limits[0]) else float(seen.min()) - reach
        high = limits[1] if math.isfinite(limits[1]) else float(seen.max()) + reach
        return _Coin(stand_in, common, low, high, options)

    near = coin(1.0)
    if (found := near.bounds(near.tables)) is None:
        return None
    open_ends = (False, False)
    if not limited:
        # An end is concave or convex in the range, so if widening the range does not move it, nothing will.
        far = coin(2.0)
        moved = (far.bounds(far.tables) or found).bounds
        low, high = (not abs(a - b) <= MOVED * (far.high - far.low) for a, b in zip(found.bounds, moved, strict=True))
        open_ends = low, high
    bounds, plain = _opened(found.bounds, open_ends), has_no_exclusions(question, outcome)
    tight = plain and (common == Name(outcome) or is_event(common))
    identified = found.identified and not any(open_ends)
    missing = (
        f"{outcome} has no declared range, and that is what is missing for finite bounds: "
        f"add a line such as '{outcome} in [0, 100]'"
    )
    return Finding(
        bounds,
        identified,
        METHOD,
        sharp=identified or (found.sharp and tight),
        confidence_interval=Deferred(
            _confidence, near, found, plain or identified or not _has_kinks(question, outcome), open_ends
        ),
        steps=_steps(outcome, limits, bounds, found),
        assumptions=found.assumptions,
        warnings=(*found.warnings, *([missing] if any(open_ends) else [])),
    )


def _common_function(terms: Iterable[Term], outcome: str) -> Expression | None:
    """The one function through which the terms read the outcome, each in one world and never behind the bar."""
    functions = set()
    for term in terms:
        copies = copies_in(term.outcome, outcome)
        if outcome in names_in(*term.given) or len(copies) > 1:
            return None
        if copies:
            functions.add(substitute(term.outcome, {copies[0]: Name(outcome)}.get))
    return functions.pop() if len(functions) == 1 and names_in(*functions) == (outcome,) else None


@dataclass(frozen=True)
class _Coin:
    """`takes_means` says that `low` and `high` are the true range, so that assumptions on means carry over."""

    stand_in: StandIn
    function: Expression
    low: float
    high: float
    options: Options
    takes_means: bool = False

    @cached_property
    def model(self) -> SCM:
        lines = []
        for claim in (found.claim for found in self.stand_in.question.model.assumptions if self.takes_means):
            terms = [node for node in walk(claim) if isinstance(node, Term)]
            if _common_function(terms, self.stand_in.outcome) == self.function:
                lines.append(self._rescaled(claim))
        model = self.stand_in.model()
        if numeric_variables(model).isdisjoint(names_in(*lines)):
            # The claims are bound already, so they skip the binder, which would read a label's code as a label.
            model.assumptions += tuple(Assumption(line, True, "an assumption on a mean") for line in lines)
        return model

    @cached_property
    def tables(self) -> list[Observations]:
        return self.stand_in.tables(self.spread)

    def chances(self, column: np.ndarray) -> np.ndarray:
        values = evaluate(self.function, {self.stand_in.outcome: column})
        return np.clip((values - self.low) / (self.high - self.low), 0, 1)

    def spread(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chances, empty = self.chances(column), np.isnan(column)
        levels = np.concatenate([np.where(empty, np.nan, 1.0), np.zeros(len(column))])
        shares = np.concatenate([np.where(empty, 1.0, chances), np.where(empty, 0.0, 1 - chances)])
        return np.tile(np.arange(len(column)), 2)[shares > 0], levels[shares > 0], shares[shares > 0]

    def bounds(self, tables: list[Observations]) -> Finding | None:
        return find_bounds(pose(self.model, self._rescaled(self.stand_in.question.query), tables), self.options)

    def _rescaled(self, query: Expression) -> Expression:
        if not isinstance(query, Term):
            return rebuild(query, self._rescaled)
        if not (copies := copies_in(query.outcome, self.stand_in.outcome)):
            return query
        chance = Term("E", self.stand_in.copy_of(copies[0]), query.given)
        return Operation("+", (Constant(self.low), Operation("*", (Constant(self.high - self.low), chance))))


def _has_kinks(question: Question, outcome: str) -> bool:
    """An instrument, a second table or an assumed mean makes each bound the best of several, which is not smooth."""
    indirect = reachable([outcome], question.model.parents) - {outcome, *question.model.parents[outcome]}
    assumed = any(assumption.population for assumption in question.model.assumptions)
    return assumed or len(question.tables) > 1 or any(indirect & table.columns.keys() for table in question.tables)


def _opened(ends: Interval, open_ends: tuple[bool, bool]) -> Interval:
    return -math.inf if open_ends[0] else ends[0], math.inf if open_ends[1] else ends[1]


def _confidence(coin: _Coin, found: Finding, smooth: bool, open_ends: tuple[bool, bool]) -> Interval | None:
    """A coin varies more than the outcome that it stands for, so the programs' own interval holds, but is wide."""
    if all(table.size is None for table in coin.tables):
        return None
    interval = (_by_delta_method(coin, found) if smooth and not all(open_ends) else None) or resolve(
        found.confidence_interval
    )
    return interval and _opened(interval, open_ends)


def _by_delta_method(coin: _Coin, found: Finding) -> Interval | None:
    """Where the ends are smooth in the cells' weights: their slope in each weight, and the real rows' variance."""
    variance, name = np.zeros(2), coin.stand_in.name
    if len(coin.tables) != len(coin.stand_in.question.tables):
        return None
    for position, (table, real) in enumerate(zip(coin.tables, coin.stand_in.question.tables, strict=True)):
        if table.size is None:
            continue
        columns = [np.nan_to_num(codes, nan=np.inf) for codes in table.columns.values()]
        cells = group_numbers(columns, len(table.weights))
        strata = group_numbers(
            [codes for key, codes in zip(table.columns, columns, strict=True) if key != name], len(cells)
        )
        if cells.max() >= MOST_CELLS_FOR_NORMAL or np.bincount(strata, table.weights).min() < LEAST_CASES_FOR_NORMAL:
            return None
        slopes = []
        for cell, weight in enumerate(np.bincount(cells, table.weights)):
            weights = table.weights * (1 + WEIGHT_STEP * (cells == cell))
            nudged = replace(table, weights=weights * table.size / weights.sum())
            if (moved := coin.bounds([*coin.tables[:position], nudged, *coin.tables[position + 1 :]])) is None:
                return None
            slopes.append((np.array(moved.bounds) - found.bounds) / (WEIGHT_STEP * weight))
        rows = coin.spread(real.columns[coin.stand_in.outcome])[0] if name in table.columns else np.arange(len(cells))
        for end, slope in enumerate(np.transpose(slopes)):
            influence = np.bincount(rows, table.weights * slope[cells], len(real.weights)) / real.weights
            variance[end] += real.weights @ influence**2
    low, high = NormalDist().inv_cdf((1 + coin.options.level) / 2) * np.sqrt(variance)
    return (found.bounds[0] - low, found.bounds[1] + high) if np.isfinite(variance).all() else None


def _steps(outcome: str, limits: Interval, bounds: Interval, found: Finding) -> tuple[Step, ...]:
    span = "[{:g}, {:g}]".format(*limits)
    abduce = (f"The tables fix {outcome} only in the world that each case was seen in; elsewhere it lies in {span}.",)
    predict = ("Sending every unseen value as low as it can go gives {:.6g}, and as high, {:.6g}.".format(*bounds),)
    proof = "proved its optimum" if found.sharp else "gave outer bounds"
    check = (f"The program over {outcome} as a share of its range {proof} ({found.method}).",)
    return Step("abduce", abduce), Step("predict", predict), Step("check", check)
