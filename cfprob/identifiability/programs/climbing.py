"""Local search for a polynomial objective under linear constraints. It finds real models, and proves nothing."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from cfprob.identifiability.programs.linear import End, LinearProgram
from cfprob.identifiability.programs.objective import Objective
from cfprob.identifiability.programs.polynomials import Polynomial, combine, unknowns_in, value_at
from cfprob.identifiability.programs.program import Point
from cfprob.language.evaluation import evaluate

__all__ = ["descend"]

MAX_STEPS = 12
STEP_SHARES = (0.5, 0.1)
# The starts allowed, times the monomials in the objective.
RESTART_WORK = 20_000
DIFFERENCE_STEP = 1e-6


def descend(
    program: LinearProgram, objective: Objective, start: Point, bound: float, precision: float, restarts: int = 8
) -> End:
    """Frank and Wolfe's method from `start` and from random corners, until one reaches `bound`."""
    best, indices = End(bound), unknowns_in(objective.polynomials)
    size = sum(map(len, objective.polynomials))
    for attempt in range(1 + min(int(RESTART_WORK * program.budget.scale / size), restarts)):
        point = start
        if attempt:
            corner = program.minimise({(index,): program.rng.normal() for index in indices}).point or start
            point = Point.blend([corner, start], [0.9, 0.1])
        value = objective.at(point.values)
        for _ in range(MAX_STEPS if math.isfinite(value) else 0):
            target = program.minimise(_slope(objective, point.values)).point or point
            step = next(
                (s for s in _steps_towards(target, point) if objective.at(s.values) < value - precision / 10), None
            )
            if step is None:
                break
            point, value = step, objective.at(step.values)
        if value < best.value:
            best = End(min(bound, value), value, point)
        if best.value <= bound + precision or not program.budget.seconds_left:
            break
    return best


def _steps_towards(target: Point, point: Point) -> Iterator[Point]:
    yield target
    yield from (Point.blend([target, point], [share, 1 - share]) for share in STEP_SHARES)


def _slope(objective: Objective, values: Mapping[int, float]) -> Polynomial:
    levels = np.array([term.at(values) for term in objective.terms])
    nudged = levels[:, None] + DIFFERENCE_STEP * np.c_[np.zeros(len(levels)), np.eye(len(levels))]
    results = evaluate(objective.formula, {str(position): row for position, row in enumerate(nudged)})
    parts = []
    for term, level, change in zip(objective.terms, levels, np.nan_to_num(results[1:] - results[0]), strict=True):
        rate = change / DIFFERENCE_STEP / value_at(term.bottom, values)
        parts += [(rate, _gradient(term.top, values)), (-rate * level, _gradient(term.bottom, values))]
    return combine(parts)


def _gradient(polynomial: Polynomial, values: Mapping[int, float]) -> Polynomial:
    gradient: Polynomial = {}
    for monomial, coefficient in polynomial.items():
        factors = [values[index] for index in monomial]
        for place, index in enumerate(monomial):
            others = math.prod(factors[:place]) * math.prod(factors[place + 1 :])
            gradient[(index,)] = gradient.get((index,), 0.0) + coefficient * others
    return gradient
