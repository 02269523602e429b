"""What the form of an expression proves about it: where it rises, how two names interact, and its range on a box."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from cfprob.findings import Interval
from cfprob.identifiability.formulas.outcomes import addends, is_event
from cfprob.identifiability.numeric.decimals import decimal_sum, decimal_value
from cfprob.language.evaluation import evaluate
from cfprob.language.intervals import interval_of
from cfprob.language.trees import COMPARISONS, TRUE, Constant, Expression, Name, Operation, names_in

__all__ = ["direction", "interaction", "range_on"]

_RISING = frozenset({"exp", "log", "sqrt", "tanh", "sigmoid", "softplus", "min", "max"})


def _agreed(signs: Iterable[int | None]) -> int | None:
    found = set(signs) - {0}
    return None if len(found) > 1 else found.pop() if found else 0


def _signed(sign: int | None, weight: float) -> int | None:
    return sign and int(sign * np.sign(weight))


def _gap(left: Expression, right: Expression) -> Expression:
    return Operation("+", (left, Operation("neg", (right,))))


def direction(expression: Expression, name: str) -> int | None:
    """1 if the expression never falls as `name` rises, -1 if it never rises, 0 if it ignores it, else `None`."""
    if name not in names_in(expression):
        return 0
    if list(parts := addends(expression)) != [expression] or parts[expression] != 1:
        return _agreed(_signed(direction(part, name), weight) for part, weight in parts.items())
    match expression:
        case Name():
            return 1
        case Operation("<" | "<=" | ">" | ">=" as operator, (left, right)):
            return _signed(direction(_gap(left, right), name), 1 if ">" in operator else -1)
        case Operation("and" | "or" | "not" as operator, operands) if all(map(is_event, operands)):
            return _signed(_agreed(direction(operand, name) for operand in operands), -1 if operator == "not" else 1)
        case Operation(operator, operands) if operator in _RISING:
            return _agreed(direction(operand, name) for operand in operands)
    return None


def interaction(expression: Expression, first: str, second: str) -> int | None:
    """1 if supermodular in the two names, so that its mean is greatest when they rise together; -1 if submodular."""

    def convex_in(inner: Expression) -> int | None:
        weights = addends(inner)
        if not set(weights) <= {TRUE, Name(first), Name(second)}:
            return None
        return int(np.sign(weights.get(Name(first), 0) * weights.get(Name(second), 0)))

    def of_part(part: Expression) -> int | None:
        match part:
            case _ if len(names_in(part)) < 2:
                return 0
            case Operation("abs" | "softplus" | "exp", (inner,)):
                return convex_in(inner)
            case Operation("**", (inner, Constant(power))) if float(power) > 0 and float(power) % 2 == 0:
                return convex_in(inner)
            case Operation("max" | "min" as operator, (left, right)):
                affine = convex_in(left) is not None and convex_in(right) is not None
                return _signed(convex_in(_gap(left, right)), 1 if operator == "max" else -1) if affine else None
            case Operation("*", (left, right)) if len(names_in(left)) == len(names_in(right)) == 1:
                one, other = (direction(side, names_in(side)[0]) for side in (left, right))
                return one and other and one * other
        return None

    return _agreed(_signed(of_part(part), weight) for part, weight in addends(expression).items())


def range_on(expression: Expression, box: Mapping[str, Interval]) -> Interval:
    """An interval that holds the expression's values on the box. An event that is settled there gives one value."""
    if all(box[name][0] == box[name][1] for name in names_in(expression)):
        value = float(decimal_value(expression, {name: ends[0] for name, ends in box.items()}))
        return value, value
    match expression:
        case Operation(operator, (left, right)) if operator in COMPARISONS:
            low, high = range_on(_gap(left, right), box)
            gaps = np.array([low, high, min(max(0.0, low), high)])
            test = Operation("==" if operator == "=" else operator, (Name("gap"), Constant(0)))
            truths = evaluate(test, {"gap": gaps})
            return float(truths.min()), float(truths.max())
        case Operation("and" | "or" | "not" as operator, operands) if all(map(is_event, operands)):
            lows, highs = zip(*(range_on(operand, box) for operand in operands), strict=True)
            pick = min if operator == "and" else max
            return (1 - highs[0], 1 - lows[0]) if operator == "not" else (pick(lows), pick(highs))
        case Operation("+", operands):
            lows, highs = zip(*(range_on(operand, box) for operand in operands), strict=True)
            low, high = float(decimal_sum(*lows)), float(decimal_sum(*highs))
            return -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high
        case Operation(operator, operands) if operator != "list":
            ranges = {str(position): range_on(operand, box) for position, operand in enumerate(operands)}
            return interval_of(Operation(operator, tuple(map(Name, ranges))), lambda name: ranges[name.name])
    return interval_of(expression, lambda name: box[name.name])
