"""Sharp bounds from a linear program with one column for every response type (Balke and Pearl, 1994)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Literal

from cfprob.evaluation.oracle.binary_models import Chance, Model, Query, ResponseType, Tendency, masses, tendency_of

# Limits are products of two percentages, and a vertex divides them by a small determinant at most.
VERTEX_DENOMINATOR = 120_000

Shares = Mapping[ResponseType, Fraction]
Constraint = tuple[list[int], Fraction]


@dataclass(frozen=True)
class Truth:
    """The exact range of a query and, if a rule is unknown, the shares of response types that reach each end."""

    lower: Fraction
    upper: Fraction
    witnesses: tuple[Shares, ...] = ()

    @property
    def width(self) -> Fraction:
        return self.upper - self.lower

    @property
    def status(self) -> Literal["identified", "bounded", "not_identified"]:
        if self.width == 0:
            return "identified"
        return "bounded" if self.width < 1 else "not_identified"


def truth_of(model: Model, query: Query) -> Truth | None:
    """The values that the query takes over all models that fit, or `None` if the evidence is impossible."""
    tendency = tendency_of(model)
    if tendency is None:
        favourable, evidence = masses(model, query, ResponseType())
        return Truth(favourable / evidence, favourable / evidence) if evidence else None

    columns, constraints = _program(model, tendency)
    joint, seen = zip(*(masses(model, query, column) for column in columns), strict=True)
    if not any(seen):
        return None
    # The evidence is factual, so its probability is the same at every feasible point and the ratio is linear.
    vertices = _extreme_vertices(joint, constraints)
    lower, upper = (_dot(joint, vertex) / _dot(seen, vertex) for vertex in vertices)
    shares = ({column: share for column, share in zip(columns, vertex, strict=True) if share} for vertex in vertices)
    return Truth(lower, upper, tuple(shares))


def _program(model: Model, tendency: Tendency) -> tuple[list[ResponseType], list[Constraint]]:
    responses = list(product((0, 1), repeat=len(tendency.percents)))
    rates = [Fraction(percent, 100) for percent in tendency.percents]
    if not tendency.confounded:
        columns = [ResponseType(response) for response in responses]
        constraints = [([column.responses[at] for column in columns], rate) for at, rate in enumerate(rates)]
        return columns, [*constraints, ([1] * len(columns), Fraction(1))]

    (parent,) = (variable for variable in model if isinstance(variable, Chance) and variable.name in tendency.parents)
    columns = [ResponseType(response, ((parent.name, value),)) for value in (0, 1) for response in responses]
    constraints = []
    for value, percent in enumerate((100 - parent.percent, parent.percent)):
        inside = [int(column.parent == ((parent.name, value),)) for column in columns]
        responding = [flag * column.responses[value] for flag, column in zip(inside, columns, strict=True)]
        constraints += [(inside, Fraction(percent, 100)), (responding, Fraction(percent, 100) * rates[value])]
    return columns, constraints


def _extreme_vertices(objective: Sequence[Fraction], constraints: list[Constraint]) -> list[list[Fraction]]:
    """A lowest and a highest vertex, as exact fractions, so that no rounding of the solver's reaches an answer."""
    import numpy as np
    from scipy.optimize import LinearConstraint, milp

    # The two directions are solved as blocks of one program, since the solver's overhead is most of the cost.
    costs = np.array(objective, dtype=float) / float(max(objective) or 1)
    rows = np.kron(np.eye(2), [row for row, _ in constraints])
    limits = [float(limit) for _, limit in constraints] * 2
    solution = milp(np.concatenate([costs, -costs]), constraints=LinearConstraint(rows, limits, limits)).x
    vertices = [
        [Fraction(share).limit_denominator(VERTEX_DENOMINATOR) for share in half] for half in np.split(solution, 2)
    ]
    for vertex in vertices:
        if min(vertex) < 0 or any(_dot(row, vertex) != limit for row, limit in constraints):
            raise ArithmeticError("the solver's vertex does not meet the constraints exactly")
    return vertices


def _dot(left: Sequence[Fraction | int], right: Sequence[Fraction]) -> Fraction:
    return sum((a * b for a, b in zip(left, right, strict=True) if a and b), Fraction(0))
