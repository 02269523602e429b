"""The confidence interval: the bounds over every table in the samples' likelihood region."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from cfprob.errors import TooLarge
from cfprob.findings import Interval
from cfprob.identifiability.programs.causes import GRAPH
from cfprob.identifiability.programs.climbing import follow
from cfprob.identifiability.programs.knowledge import possible
from cfprob.identifiability.programs.linear import End, Infeasible
from cfprob.identifiability.programs.objective import Objective
from cfprob.identifiability.programs.polynomials import Polynomial, combine, degree, unknown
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
# Past this many, independences get linear envelopes. The ranges of the most used factors, found twice over, make those.
MAX_BRANCHED_INDEPENDENCES, RANGED_FACTORS, ENVELOPE_ROUNDS = 32, 24, 2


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
        main = knowledge.program(objective.polynomials, exact=False)[0].parts(objective.polynomials)[0]
        tail = 1 - options.level
        radius = max(chi_square_quantile(freedom_of(main), tail), deviance + chi_square_quantile(1, tail))
        region = region_of(main, radius)
        program = region.within(radius)
        independences = [row for row in program.constraints if row.source == GRAPH]
        if len(independences) > MAX_BRANCHED_INDEPENDENCES:
            objective = objective.rewritten(program.without_products)
            program = _enveloped(program, independences, budget)
        rows = [*program.constraints, *(possible(term.bottom, "") for term in objective.terms)]
        smooth = all(
            row.scale is None and (row.kind != "never" or degree(row.polynomial) == 1) for row in main.constraints
        )
        bounded = all(map(math.isfinite, question.range))
        incomplete = any(arm.incomplete for arm in knowledge.arms)
        followable = smooth and bounded and incomplete and not program.linear and not independences
        if followable and (margins := _margins(program, objective, ends, budget)):
            return bounds[0] - margins[0], bounds[1] + margins[1]
        solver = Solver(program.with_constraints(rows), objective.polynomials, budget, GAP, WORK_SHARE)
        local = linear and solver.program.linear and solver.linear.feasible and objective.as_ratio(1) is None
        if local and bounded and not independences:
            low, high = solver.local_extremes(objective, region.deviance)
        else:
            low, high = (end.bound for end in solver.extremes(objective))
        return min(low, bounds[0]), max(high, bounds[1])
    return question.range


def _enveloped(program: Program, rows: Sequence[Constraint], budget: Budget) -> Program:
    """Put linear rows in place of these, which each equate an atom with a sum of products and are slow to branch on.

    A factor that the samples nearly fix moves little within the region, so its two limits hold a product closely.
    """
    kept = [row for row in program.constraints if row.source != GRAPH or degree(row.polynomial) <= 1]
    rows = [row for row in rows if degree(row.polynomial) > 1]
    uses = Counter(index for row in rows for monomial in row.polynomial if monomial[1:] for index in monomial)
    limits, envelopes = dict[int, Interval](), list[Constraint]()
    for _ in range(ENVELOPE_ROUNDS):
        linear = program.with_constraints(row for row in (*kept, *envelopes) if degree(row.polynomial) <= 1)
        solver = Solver(linear, list(map(unknown, uses)), budget)
        for index, _ in uses.most_common(RANGED_FACTORS):
            lower, upper = solver.extremes(Objective.of(unknown(index), limits=(0, 1)))
            limits[index] = lower.bound, upper.bound
        envelopes = [side for row in rows for side in _envelope(row.polynomial, limits)]
    return program.with_constraints([*kept, *envelopes])


def _envelope(polynomial: Polynomial, limits: Mapping[int, Interval]) -> list[Constraint]:
    """In each product, the factor with the widest range stays, and the others go to their limits."""
    least, most = [], []
    for monomial, value in polynomial.items():
        *others, widest = sorted(monomial, key=lambda index: np.ptp(limits.get(index, (0, 1))))
        if not limits.keys() >= set(others):
            return []
        ends = sorted(value * math.prod(limits[index][end] for index in others) for end in (0, 1))
        least.append((ends[0], unknown(widest)))
        most.append((ends[1], unknown(widest)))
    return [Constraint(combine(least), -math.inf, 0, GRAPH), Constraint(combine(most), 0, math.inf, GRAPH)]


def _margins(program: Program, objective: Objective, ends: tuple[End, End], budget: Budget) -> list[float] | None:
    """How far the model at each end can push it within the region, for tables with empty cells."""
    margins = []
    for end, sign, goal in zip(ends, (1, -1), (objective, objective.negated()), strict=True):
        if end.point is None or (least := follow(program, goal, end.point.mixtures, budget)) is None:
            return None
        margins.append(max(sign * end.value - least, 0.0))
    return margins
