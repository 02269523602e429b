"""Bounds on any term of a numeric outcome, by cutting it into bins and rounding the term outwards in each."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np

from cfprob.findings import Deferred, Finding, Interval, Step, resolve
from cfprob.identifiability.numeric.coarsening import StandIn, copies_in, has_no_exclusions, orders
from cfprob.identifiability.numeric.shapes import range_on
from cfprob.identifiability.programs import find_bounds
from cfprob.inference.options import Options
from cfprob.inference.questions import Question, pose
from cfprob.language.trees import COMPARISONS, Constant, Expression, Lookup, Name, Operation, Term, substitute, walk

__all__ = ["bound_by_bins"]

METHOD = "linear program over bins of the outcome"
# Response types grow as a power of the bins, and a sample has to fill them.
MOST_BINS = 12
LEAST_CASES_IN_A_BIN = 50
MOST_COMBINATIONS = 2000


def bound_by_bins(question: Question, outcome: str, options: Options) -> Finding | None:
    """For one term. Its conditions on the outcome must compare it with constants, so that the bins settle them."""
    term, domain = question.sources[0], question.model.variables[outcome].domain
    columns = [(t.columns[outcome], t) for t in question.tables if outcome in t.columns]
    if not columns:
        return None
    starts = _thresholds(term, outcome)
    rounded = _rounded_terms(question, outcome, starts)
    if not starts or rounded is None or rounded[0] != rounded[1]:
        seen = np.concatenate([column[~np.isnan(column)] for column, _ in columns])
        bins = int(min(MOST_BINS, max(2, min(table.size or math.inf for _, table in columns) / LEAST_CASES_IN_A_BIN)))
        starts = sorted(
            {*starts, *(np.quantile(seen, np.arange(1, bins) / bins, method="higher") if len(seen) else ())}
        )
        rounded = _rounded_terms(question, outcome, starts)
    starts = [start for start in starts if domain.low < start <= domain.high]
    if rounded is None or not starts:
        return None
    stand_in, exact = StandIn(question, outcome, len(starts) + 1), rounded[0] == rounded[1]

    def spread(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        levels = np.where(np.isnan(column), np.nan, np.searchsorted(starts, column, side="right"))
        return np.arange(len(column)), levels, np.ones(len(column))

    model, tables = stand_in.model(), stand_in.tables(spread)
    found = {side: find_bounds(pose(model, side, tables), options) for side in dict.fromkeys(rounded) if side}
    below, above = (side and found[side] for side in rounded)
    if not (either := below or above):
        return None
    bounds = below.bounds[0] if below else -math.inf, above.bounds[1] if above else math.inf
    steps = (
        Step("abduce", (f"{outcome} is cut at {', '.join(dict.fromkeys(f'{start:.6g}' for start in starts))}.",)),
        Step("predict", ("Over all models of the bins, the term runs from {:.6g} to {:.6g}.".format(*bounds),)),
        Step("check", ("The bins settle the term." if exact else "Within each bin the term was rounded outwards.",)),
    )
    return Finding(
        bounds,
        identified=exact and either.identified,
        method=METHOD,
        sharp=exact and either.sharp and (either.identified or has_no_exclusions(question, outcome)),
        confidence_interval=Deferred(_confidence, *(side and side.confidence_interval for side in (below, above))),
        steps=steps,
        assumptions=either.assumptions,
        warnings=either.warnings,
    )


def _confidence(
    below: Deferred[Interval | None] | Interval | None, above: Deferred[Interval | None] | Interval | None
) -> Interval | None:
    low, high = resolve(below), resolve(above)
    return (low or high) and (low[0] if low else -math.inf, high[1] if high else math.inf)


def _thresholds(term: Term, outcome: str) -> list[float]:
    """The least value of each bin but the first, such that the bins settle every comparison with a constant."""
    starts = set()
    for node in walk(term):
        if isinstance(node, Operation) and node.operator in COMPARISONS:
            for (name, constant), low_side in ((node.operands, ("<", ">=")), (node.operands[::-1], (">", "<="))):
                if isinstance(name, Name) and name.name == outcome and isinstance(constant, Constant):
                    at, after = float(constant.value), math.nextafter(float(constant.value), math.inf)
                    ordered = node.operator[0] in "<>"
                    starts |= {at if node.operator in low_side else after} if ordered else {at, after}
    return sorted(starts)


def _rounded_terms(question: Question, outcome: str, starts: list[float]) -> tuple[Term | None, Term | None] | None:
    """The term over the bins, rounded down and up. A side is `None` where it is infinite."""
    term, domain = question.sources[0], question.model.variables[outcome].domain
    starts = [start for start in starts if domain.low < start <= domain.high]
    bins = list(zip([domain.low, *starts], [*(math.nextafter(s, -math.inf) for s in starts), domain.high], strict=True))
    given = []
    for event in term.given:
        sides = _rounded(event, question, outcome, bins) if copies_in(event, outcome) else None
        if copies_in(event, outcome) and (sides is None or sides[0] != sides[1] or sides[0] is None):
            return None
        given.append(Operation("=", (sides[0], Constant(1.0))) if sides and sides[0] else event)
    if not copies_in(term.outcome, outcome):
        return (replace(term, given=tuple(given)),) * 2
    if (sides := _rounded(term.outcome, question, outcome, bins)) is None:
        return None
    low, high = (Term("E", side, tuple(given)) if side else None for side in sides)
    return low, high


def _rounded(
    expression: Expression, question: Question, outcome: str, bins: list[Interval]
) -> tuple[Lookup | None, Lookup | None] | None:
    names: dict[Name, str] = {}
    flat = substitute(expression, lambda name: Name(names.setdefault(name, str(len(names)))))
    variables = question.model.variables
    if not all(name.name == outcome or variables[name.name].domain.finite for name in names):
        return None
    levels = [
        dict(enumerate(bins))
        if name.name == outcome
        else {c: (c, c) for c in variables[name.name].domain.codes.tolist()}
        for name in names
    ]
    if math.prod(map(len, levels)) > MOST_COMBINATIONS:
        return None
    flat = _under_orders(
        flat,
        {(names[low], names[high]) for low, high in orders(question.model, outcome) if {low, high} <= names.keys()},
    )
    keys = tuple(product(*levels))
    ranges = [range_on(flat, {str(at): levels[at][level] for at, level in enumerate(key)}) for key in keys]
    stand_in = StandIn(question, outcome, len(bins))
    indices = tuple(stand_in.copy_of(name) if name.name == outcome else name for name in names)
    low, high = (
        Lookup(indices, keys, tuple(map(Constant, side))) if np.isfinite(side).all() else None
        for side in zip(*ranges, strict=True)
    )
    return low, high


def _under_orders(event: Expression, known: set[tuple[str, str]]) -> Expression:
    """A comparison that an assumed order settles. Bins alone would leave it open where two values share one."""
    match event:
        case Operation("<=" | ">" as sign, (Name(low), Name(high))) | Operation(
            ">=" | "<" as sign, (Name(high), Name(low))
        ):
            if (low, high) in known:
                return Constant(float("=" in sign))
    return event
