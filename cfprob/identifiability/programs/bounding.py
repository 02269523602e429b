"""Bounds on a query over every finite model that fits the knowledge."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cfprob.errors import TooLarge
from cfprob.findings import Deferred, Finding, Interval, Step
from cfprob.identifiability.programs.confidence import confidence_interval
from cfprob.identifiability.programs.expansion import NotFinite
from cfprob.identifiability.programs.knowledge import GRAPH
from cfprob.identifiability.programs.linear import End, Infeasible
from cfprob.identifiability.programs.objective import Objective
from cfprob.identifiability.programs.outcomes import possible_values, widest_interval80
from cfprob.identifiability.programs.overlaps import RealModel, real_models
from cfprob.identifiability.programs.polynomials import combine
from cfprob.identifiability.programs.program import Budget
from cfprob.identifiability.programs.search import Search, compile_question, open_search
from cfprob.identifiability.programs.solving import NEGLIGIBLE
from cfprob.identifiability.programs.supports import MAY_BE_ZERO, bound_by_support, support_of
from cfprob.identifiability.programs.twins import determined_for_any_table
from cfprob.identifiability.programs.witnesses import witnesses_of
from cfprob.inference.options import Options
from cfprob.inference.questions import Question

__all__ = ["find_bounds"]

# As shares of the query's range: a bound this near a real model's value is sharp; the solvers' own error, by whether
# the program is linear; and the error of plain arithmetic.
SHARP_GAP = 5e-5
ROUNDING = {True: 1e-10, False: 3e-6}
ARITHMETIC = 1e-13
SAME_DIGITS = 1e-4
LUCKY = "the bounds meet only because of the counts in this sample; other counts would leave a gap"
CONDITION_WORK_SHARE = 0.02
# Branch and bound seldom closes a relaxation of overlapping hidden causes, and its first nodes gain the most.
RELAXATION_WORK_SHARE = 0.1


def find_bounds(question: Question, options: Options) -> Finding | None:
    """Valid outer bounds within the budget, or `None` when a variable that matters is not finite.

    Raises:
        ImpossibleEvidence: The condition has probability zero in every model that fits the knowledge.
        ModelRefuted: No model fits the knowledge, even allowing for sampling error.
    """
    if _reads_a_number(question):
        return None
    if found := bound_by_support(question, options):
        return found
    budget = Budget(options)
    try:
        search = open_search(question, *compile_question(question, budget), budget)
        if search.touches(search.loose) and any(row.source == GRAPH for row in search.main.constraints):
            search.solver.node_share = RELAXATION_WORK_SHARE
        return _finding(question, options, search, search.solver.extremes(search.objective))
    except NotFinite:
        return None
    except (TooLarge, Infeasible):
        warning = "the program for the bounds is past the budget; raise budget= to search further"
        values = Deferred(support_of, question, options) if question.one_outcome else None
        return Finding(question.range, False, "range of the domains", sharp=False, values=values, warnings=(warning,))


def _reads_a_number(question: Question) -> bool:
    """Whether the query depends on a variable that is not finite and of which something is known."""
    recorded = {name for table in question.tables for name in (*table.columns, *table.do)}
    nodes = (node for term in question.terms for node in term.nodes.values() if not node.domain.finite)
    return any(node.variable.mechanism is not None or node.variable.name in recorded for node in nodes)


def _finding(question: Question, options: Options, search: Search, ends: tuple[End, End]) -> Finding:
    (lower, upper), solver = ends, search.solver
    linear = not any("SCIP" in name for name in solver.methods)
    method, width = " and ".join(solver.methods) or "linear program in HiGHS", question.range[1] - question.range[0]
    unit = width if math.isfinite(width) else max([1.0, *(abs(e.bound) for e in ends if math.isfinite(e.bound))])
    bounds, rounding = (min(lower.bound, upper.bound), max(lower.bound, upper.bound)), unit * ROUNDING[linear]
    # A rare event's bounds are close in absolute terms, and may still differ by a factor of two.
    meet = bounds[1] - bounds[0] <= min(rounding, unit * ARITHMETIC + SAME_DIGITS * max(map(abs, bounds)))
    if meet:
        point = _snapped(sum(bounds) / 2, question.range, unit * ARITHMETIC)
        bounds = point, point
    else:
        bounds = _snapped(bounds[0], question.range[:1], rounding), _snapped(bounds[1], question.range[1:], rounding)
    sampled = any(row.sampled for row in search.main.constraints)
    identified = meet and (not sampled or determined_for_any_table(search.knowledge, search.objective, solver.budget))
    reached = [end.bound == end.value or abs(end.bound - end.value) <= SHARP_GAP * unit for end in ends]
    sharp = identified or search.tight and all(reached)
    values = sorted(end.value for end in ends if end.point) if search.tight else []
    attained = bounds if sharp else (max(values[0], bounds[0]), min(values[-1], bounds[1])) if values else None
    warnings = [*search.warnings, *[LUCKY] * (meet and not identified), *[MAY_BE_ZERO] * _may_be_zero(search)]
    structure, slots, witnesses = search.knowledge.structure, search.main.unknowns.slots, None
    if search.tight and not search.loose and search.rest and lower.point and upper.point:
        points = [point.beside(search.rest) for point in (lower.point, upper.point)]
        witnesses = Deferred(witnesses_of, structure, list(slots), points)
    elif not identified and (real := _real_models(search, bounds, SHARP_GAP * unit, sharp)):
        models, complete = real
        low, high = (min(max(model.value, bounds[0]), bounds[1]) for model in models)
        if max(low - bounds[0], bounds[1] - high) <= SHARP_GAP * unit:
            sharp, (low, high) = True, bounds
        if attained is None or low <= attained[0] and attained[1] <= high:
            attained, points, draws = (low, high), [m.point for m in models], [m.draws for m in models]
            witnesses = Deferred(witnesses_of, structure, list(slots), points, draws) if complete else None
    if not sharp and search.whole and not search.tight and search.loose:
        warnings.append(f"the bounds do not use all that is known about {', '.join(sorted(search.loose)[:6])}")
    interval = (
        Deferred(confidence_interval, question, options, bounds, ends, search.deviance, linear) if sampled else None
    )
    return Finding(
        bounds,
        identified,
        method,
        sharp,
        attained,
        witnesses,
        confidence_interval=interval,
        values=Deferred(possible_values, question, options) if question.one_outcome else None,
        interval80=Deferred(widest_interval80, question, options) if question.one_outcome else None,
        steps=_steps(search, ends, bounds, method),
        warnings=tuple(warnings),
        diagnostics={"constraints": len(search.main.constraints), "response_types": _type_count(search)},
    )


def _real_models(
    search: Search, bounds: Interval, near: float, sharp: bool
) -> tuple[tuple[RealModel, RealModel], bool] | None:
    """Two models from local search, where the program gave none, and whether they hold all that is known."""
    program, loose = search.knowledge.program(search.objective.polynomials, graph=False)
    if not search.whole or search.touches(loose) or sharp and (loose or not search.loose):
        return None
    models = real_models(search.knowledge.structure, program, search.objective, bounds, near, search.solver.budget)
    return models and (models, not loose)


def _snapped(end: float, limits: Sequence[float], tolerance: float) -> float:
    """An end that only rounding keeps off a limit of the range is that limit."""
    return next((limit for limit in limits if abs(limit - end) <= tolerance), end)


def _may_be_zero(search: Search) -> bool:
    solver = search.solver
    solver.node_share = CONDITION_WORK_SHARE
    for chance in (solver.chance(term.bottom) for term in search.objective.terms):
        if chance.get((), 0) <= 0:
            scaled = Objective.of(combine([(1 / max(chance.values(), default=1), chance)]), limits=(0.0, math.inf))
            if solver.minimise(scaled).bound <= (NEGLIGIBLE if solver.program.linear else SHARP_GAP):
                return True
    return False


def _type_count(search: Search) -> int:
    return sum(block.count for block in search.solver.linear.blocks)


def _steps(search: Search, ends: Sequence[End], bounds: Interval, method: str) -> tuple[Step, ...]:
    slots, rows = search.main.unknowns.slots, [row for row in search.main.constraints if row.kind != "positive"]
    names = dict.fromkeys(slots[slot].variable for slot in search.main.unknowns.slots_of(search.solver.indices))
    sources = ", ".join(dict.fromkeys(row.source for row in rows)) or "nothing"
    abduce = (
        f"A response type says what a case would do at each setting of the parents of {', '.join(names) or 'nothing'}.",
        f"The shares of {_type_count(search):,} types are unknown. They meet {len(rows):,} constraints from {sources}.",
    )
    predict = (f"Over all such shares the query lies in [{bounds[0]:.6g}, {bounds[1]:.6g}] ({method}).",)
    check = []
    for side, end in zip(("lower", "upper"), ends, strict=True):
        if end.point is None:
            check.append(f"No model is known to reach the {side} end.")
            continue
        miss = max((row.miss(end.point.values) for row in rows), default=0.0)
        check.append(
            f"Substituting the {side} solution back gives {search.objective.at(end.point.values) + 0.0:.6g}, "
            f"and misses no constraint by more than {miss:.1g}."
        )
    return Step("abduce", abduce), Step("predict", predict), Step("check", tuple(check))
