"""Expressions for torch's element-wise operations. A part that the model language cannot say is `UNKNOWN`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cfprob.language.trees import Constant, Expression, Name, Operation

__all__ = ["ELEMENTWISE", "REDUCTIONS", "UNKNOWN", "Symbol", "constant", "operate", "unknown"]

# No variable's name holds a line break.
UNKNOWN = Name("\n")
# Past this size a formula, such as a neural network's, is slower than the function that it copies.
MAX_SIZE, MAX_DEPTH = 600, 40


@dataclass(frozen=True)
class Symbol:
    """An expression, and all the variables that flow into it, through its unknown parts too."""

    expression: Expression
    names: frozenset[str] = frozenset()
    known: bool = True
    size: int = 1
    depth: int = 1


def constant(value: float) -> Symbol:
    return Symbol(Constant(float(value) + 0.0)) if math.isfinite(value) else unknown([])


def unknown(sources: Iterable[Symbol]) -> Symbol:
    return Symbol(UNKNOWN, frozenset().union(*(source.names for source in sources)), known=False)


def operate(operator: str, *operands: Symbol) -> Symbol:
    if operator in ("+", "*"):
        neutral = Constant(float(operator == "*"))
        operands = tuple(operand for operand in operands if operand.expression != neutral) or operands[:1]
    if operator in ("+", "*", "min", "max", "and", "or") and len(operands) == 1:
        return operands[0] if operator not in ("and", "or") else operate("!=", operands[0], constant(0))
    if operator == "/" and operands[1].expression == Constant(1.0):
        return operands[0]
    size, depth = 1 + sum(operand.size for operand in operands), 1 + max(operand.depth for operand in operands)
    if size > MAX_SIZE or depth > MAX_DEPTH:
        return unknown(operands)
    parts = [operand.expression for operand in operands]
    if operator in ("+", "*") and isinstance(first := parts[0], Operation) and first.operator == operator:
        parts, depth = [*first.operands, *parts[1:]], max(operands[0].depth, 1 + max(o.depth for o in operands[1:]))
    names = frozenset().union(*(operand.names for operand in operands))
    return Symbol(Operation(operator, tuple(parts)), names, all(operand.known for operand in operands), size, depth)


def _calling(operator: str) -> Callable[..., Symbol]:
    return lambda *operands: operate(operator, *operands)


def _minus(left: Symbol, right: Symbol) -> Symbol:
    return operate("+", left, operate("neg", right))


def _truth(value: Symbol) -> Symbol:
    return operate("!=", value, constant(0))


_SAME_NAME = ("exp", "log", "sqrt", "abs", "tanh", "sin", "cos", "sigmoid", "softplus", "neg")
_BINARY = {
    "+": "add radd",
    "*": "mul rmul multiply",
    "/": "div truediv true_divide divide",
    "//": "floordiv floor_divide",
    "%": "mod remainder",
    "**": "pow",
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "min": "minimum",
    "max": "maximum",
    "and": "logical_and",
    "or": "logical_or",
}
ELEMENTWISE: dict[tuple[str, int], Callable[..., Symbol]] = {
    **{(name, 1): _calling(name) for name in _SAME_NAME},
    **{(name, 2): _calling(operator) for operator, names in _BINARY.items() for name in names.split()},
    ("sub", 2): _minus,
    ("rsub", 2): lambda left, right: _minus(right, left),
    ("rdiv", 2): lambda left, right: operate("/", right, left),
    ("rtruediv", 2): lambda left, right: operate("/", right, left),
    ("rpow", 2): lambda left, right: operate("**", right, left),
    ("logical_xor", 2): lambda left, right: operate("!=", _truth(left), _truth(right)),
    ("logical_not", 1): _calling("not"),
    ("bool", 1): _truth,
    ("square", 1): lambda value: operate("**", value, constant(2)),
    ("reciprocal", 1): lambda value: operate("/", constant(1), value),
    ("relu", 1): lambda value: operate("max", value, constant(0)),
    ("floor", 1): lambda value: operate("//", value, constant(1)),
    ("log1p", 1): lambda value: operate("log", operate("+", constant(1), value)),
    ("expm1", 1): lambda value: _minus(operate("exp", value), constant(1)),
    ("sign", 1): lambda value: _minus(operate(">", value, constant(0)), operate("<", value, constant(0))),
    ("where", 3): lambda test, chosen, otherwise: operate("if", chosen, test, otherwise),
    ("clamp", 3): lambda value, low, high: operate("min", operate("max", value, low), high),
}
"""By the operation's name, without underscores at its ends, and the number of its operands."""

REDUCTIONS: dict[str, Callable[..., Symbol]] = {
    "sum": _calling("+"),
    "prod": _calling("*"),
    "amax": _calling("max"),
    "amin": _calling("min"),
    "any": _calling("or"),
    "all": _calling("and"),
    "mean": lambda *values: operate("/", operate("+", *values), constant(len(values))),
}
