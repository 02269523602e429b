"""The confidence interval: the bounds over every table in the samples' likelihood region."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from cfprob.errors import TooLarge
from cfprob.findings import Interval
from cfprob.identifiability.programs.climbing import follow
from cfprob.identifiability.programs.knowledge import GRAPH, possible
from cfprob.identifiability.programs.linear import End, Infeasible
from cfprob.identifiability.programs.objective import Objective
from cfprob.identifiability.programs.polynomials import degree, substitute, unknown, unknowns_in
from cfprob.identifiability.programs.program import Budget, Constraint, Program
from cfprob.identifiability.programs.reconciling import freedom_of
from cfprob.identifiability.programs.region import chi_square_quantile, region_of
from cfprob.identifiability.programs.search import compile_question
from cfprob.identifiability.programs.solving import Solver
from cfprob.inference.options import Options
from cfprob.inference.questions import Question

__all__ = ["confidence_interval"]

# An interval's ends need three digits, and so a small part of the work.
GAP = 5e-4
WORK_SHARE = 0.1


def confidence_interval(
    question: Question, options: Options, bounds: Interval, ends: tuple[End, End], deviance: float, linear: bool
) -> Interval:
    """`deviance` is that of the nearest tables that fit, which the region must hold with room to spare.

    Where the bounds came from a `linear` program, products arise only from the small moves that the region allows.
    The region curves far more than they do, so local search finds the ends, unless a quotient can blow up.
    """
    budget = Budget(options)
    with suppress(TooLarge, Infeasible):
        knowledge, objective = compile_question(question, budget)
        objective = objective.substituted({})
        whole, loose = knowledge.program(objective.polynomials, exact=False)
        main = whole.parts(objective.polynomials)[0]
        tail = 1 - options.level
        radius = max(chi_square_quantile(freedom_of(main), tail), deviance + chi_square_quantile(1, tail))
        region = region_of(main, radius)
        program = region.within(radius)
        if overlapping := [row for row in main.constraints if row.source == GRAPH and _reads(row, loose, main)]:
            program = _enveloped(program, overlapping, main.presolved()[1], budget)
        rows = [*program.constraints, *(possible(term.bottom, "") for term in objective.terms)]
        smooth = all(
            row.scale is None and (row.kind != "never" or degree(row.polynomial) == 1) for row in main.constraints
        )
        bounded = all(map(math.isfinite, question.range))
        followable = smooth and bounded and not program.linear and any(arm.incomplete for arm in knowledge.arms)
        if followable and (margins := _margins(program, objective, ends, budget)):
            return bounds[0] - margins[0], bounds[1] + margins[1]
        solver = Solver(program.with_constraints(rows), objective.polynomials, budget, GAP, WORK_SHARE)
        local = linear and solver.program.linear and solver.linear.feasible and objective.as_ratio(1) is None
        if local and bounded:
            low, high = solver.local_extremes(objective, region.deviance)
        else:
            low, high = (end.bound for end in solver.extremes(objective))
        return min(low, bounds[0]), max(high, bounds[1])
    return question.range


def _reads(row: Constraint, variables: set[str], program: Program) -> bool:
    slots = program.unknowns.slots_of(unknowns_in([row.polynomial]))
    return any(program.unknowns.slots[slot].variable in variables for slot in slots)


def _enveloped(program: Program, rows: Sequence[Constraint], pinned: Collection[int], budget: Budget) -> Program:
    """Put linear rows in place of these independences, which only narrow a relaxation and are slow to branch on.

    A factor that the samples pin moves little within the region, so its two limits hold the product closely.
    """
    dropped = {tuple(row.polynomial) for row in rows}
    kept = [row for row in program.constraints if row.source != GRAPH or tuple(row.polynomial) not in dropped]
    factors = [index for index in unknowns_in(row.polynomial for row in rows) if index in pinned]
    linear = program.with_constraints(row for row in kept if degree(row.polynomial) <= 1)
    solver = Solver(linear, list(map(unknown, factors)), budget)
    limits = cache(lambda index: [end.bound for end in solver.extremes(Objective.of(unknown(index), limits=(0, 1)))])
    for row in rows:
        if known := [index for index in max(row.polynomial, key=len) if index in pinned]:
            least, most = (substitute(row.polynomial, {known[0]: end}) for end in limits(known[0]))
            kept += [Constraint(least, 0, math.inf, GRAPH), Constraint(most, -math.inf, 0, GRAPH)]
    return program.with_constraints(kept)


def _margins(program: Program, objective: Objective, ends: tuple[End, End], budget: Budget) -> list[float] | None:
    """How far the model at each end can push it within the region, for tables with empty cells."""
    margins = []
    for end, sign, goal in zip(ends, (1, -1), (objective, objective.negated()), strict=True):
        if end.point is None or (least := follow(program, goal, end.point.mixtures, budget)) is None:
            return None
        margins.append(max(sign * end.value - least, 0.0))
    return margins
