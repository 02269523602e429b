"""The values that an expression can take, given the domains of the names in it."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from cfprob.language.evaluation import apply, evaluate
from cfprob.language.intervals import interval_of
from cfprob.language.trees import EVENT_OPERATORS, Constant, Expression, Lookup, Name, Operation, names_in
from cfprob.model.domains import BINARY, Domain

__all__ = ["MAX_GRID", "domain_of_values", "grid", "grid_size", "image", "listable"]

# Listing this many combinations takes about a millisecond.
MAX_GRID = 2**16


def grid_size(domains: Sequence[Domain]) -> float:
    return math.prod(float(domain.size) if domain.finite else math.inf for domain in domains)


def listable(names: Sequence[str], domains: Mapping[str, Domain]) -> bool:
    """Whether a `grid` over these names is small enough to compute on."""
    return len(names) <= math.log2(MAX_GRID) and grid_size([domains[name] for name in names]) <= MAX_GRID


def grid(names: Sequence[str], domains: Mapping[str, Domain]) -> dict[str, NDArray[np.float64]]:
    """Each name's codes along an axis of its own, so that together they broadcast to every combination."""
    return {
        name: domains[name].codes.reshape([-1 if other == axis else 1 for other in range(len(names))])
        for axis, name in enumerate(names)
    }


def domain_of_values(values: NDArray[np.float64]) -> Domain:
    distinct = np.unique(values)
    return Domain.of(distinct[np.isfinite(distinct)].tolist() or [0])


def image(expression: Expression, domains: Mapping[str, Domain]) -> Domain:
    """A domain that holds every value of a numeric expression. It is exact where the inputs can be listed."""
    match expression:
        case Name(name):
            known = domains[name]
            return Domain(known.low, known.high, known.integer, known.points)
        case Constant(value):
            return Domain.of([value])
        case Operation(operator) if operator in EVENT_OPERATORS:
            if not any(domains[name].low == domains[name].high for name in names_in(expression)):
                return BINARY
            # A constant can settle an event, as 0 does in `a and b`.
            truths = [image(operand, domains) for operand in expression.operands]
            reached = _apply(operator, *truths) if len(truths) == 1 else reduce(partial(_apply, operator), truths)
            return reached if reached.finite else BINARY
    names = names_in(expression)
    if listable(names, domains):
        return domain_of_values(evaluate(expression, grid(names, domains)))
    if isinstance(expression, Lookup):
        return _union([image(option, domains) for option in expression.values])
    assert isinstance(expression, Operation)
    operator = expression.operator
    if operator == "if":
        return _union([image(option, domains) for option in expression.operands[::2]])
    operands = [image(operand, domains) for operand in expression.operands]
    if len(operands) == 1:
        return _apply(operator, *operands)
    return reduce(lambda left, right: _apply(operator, left, right), operands)


def _union(domains: list[Domain]) -> Domain:
    if all(domain.finite for domain in domains):
        return domain_of_values(np.concatenate([domain.codes for domain in domains]))
    return Domain(min(d.low for d in domains), max(d.high for d in domains), all(d.integer for d in domains))


def _apply(operator: str, *operands: Domain) -> Domain:
    named = {str(position): operand for position, operand in enumerate(operands)}
    if grid_size(operands) <= MAX_GRID:
        with np.errstate(all="ignore"):
            return domain_of_values(apply(operator, list(grid(list(named), named).values())))
    operation = Operation(operator, tuple(map(Name, named)))
    low, high = interval_of(operation, lambda name: (named[name.name].low, named[name.name].high))
    keeps_integers = operator in ("+", "*", "neg", "abs", "min", "max", "%") and all(d.integer for d in operands)
    return Domain(low, high, keeps_integers or operator == "//")
