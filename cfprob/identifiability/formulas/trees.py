"""Typed trees for identification formulas. Values are codes, and `regime` is a position in a list of regimes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from cfprob.language.trees import Expression
from cfprob.model.domains import REALS, Domain
from cfprob.model.mechanisms import Mechanism

__all__ = [
    "ONE",
    "ZERO",
    "Arithmetic",
    "Assignment",
    "Draw",
    "Formula",
    "Function",
    "Index",
    "Leaf",
    "Linear",
    "Mean",
    "Probability",
    "Product",
    "Ratio",
    "Sum",
    "Value",
    "assigned",
    "factors_of",
    "free_indices",
    "leaves",
    "parts_of",
    "product",
    "renamed",
    "with_parts",
]


@dataclass(frozen=True)
class Index:
    """A value of `variable` that a `Sum` ranges over. `tag` tells apart two values of one variable."""

    variable: str
    tag: str = ""
    domain: Domain = field(default=REALS, compare=False, repr=False)


Value = Index | float
Assignment = tuple[tuple[str, Value], ...]


@dataclass(frozen=True)
class Probability:
    """`P(outcomes | given)` in one regime's table. The variables that the regime sets count as its columns."""

    outcomes: Assignment
    given: Assignment
    regime: int


@dataclass(frozen=True)
class Mean:
    """`E(outcome * events | given)` in one regime's table, over its columns. With no outcome, `P(events | given)`."""

    outcome: Expression | None
    events: tuple[Expression, ...]
    given: Assignment
    regime: int


@dataclass(frozen=True)
class Function:
    """A known function of `inputs`: the query's outcome, or else a 0/1 event."""

    expression: Expression
    inputs: Assignment
    is_outcome: bool = False


@dataclass(frozen=True)
class Draw:
    """The probability that a known equation or law gives `value` at `inputs`: a policy, or a stated mechanism."""

    variable: str
    value: Value
    mechanism: Mechanism
    inputs: Assignment


@dataclass(frozen=True)
class Sum:
    """A sum over finite indices, and an integral over the others."""

    indices: tuple[Index, ...]
    body: Formula


@dataclass(frozen=True)
class Product:
    factors: tuple[Formula, ...]


@dataclass(frozen=True)
class Ratio:
    numerator: Formula
    denominator: Formula


@dataclass(frozen=True)
class Linear:
    """A weighted sum of parts that have no free index. `splits_outcome` means that each has an outcome of its own."""

    weights: tuple[float, ...]
    parts: tuple[Formula, ...]
    splits_outcome: bool = False


@dataclass(frozen=True)
class Arithmetic:
    """The whole query: an expression whose names `"0"`, `"1"`, ... stand for `parts`."""

    expression: Expression
    parts: tuple[Formula, ...]


Leaf = Probability | Mean | Function | Draw
Formula = Leaf | Sum | Product | Ratio | Linear | Arithmetic
ONE = Product(())
ZERO = Linear((), ())


def factors_of(formula: Formula) -> tuple[Formula, ...]:
    return formula.factors if isinstance(formula, Product) else (formula,)


def product(factors: Iterable[Formula]) -> Formula:
    flat = tuple(inner for factor in factors for inner in factors_of(factor))
    return flat[0] if len(flat) == 1 else Product(flat)


def parts_of(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Sum():
            return (formula.body,)
        case Product():
            return formula.factors
        case Ratio():
            return formula.numerator, formula.denominator
        case Linear() | Arithmetic():
            return formula.parts
    return ()


def with_parts(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """The same node, with `change` applied to each part."""
    match formula:
        case Sum(indices, body):
            return Sum(indices, change(body))
        case Product(factors):
            return product(map(change, factors))
        case Ratio(numerator, denominator):
            return Ratio(change(numerator), change(denominator))
        case Linear() | Arithmetic():
            return replace(formula, parts=tuple(map(change, formula.parts)))
    return formula


def leaves(formula: Formula) -> Iterator[Leaf]:
    if isinstance(formula, Leaf):
        yield formula
    for part in parts_of(formula):
        yield from leaves(part)


def assigned(leaf: Leaf) -> Assignment:
    """Every name that a leaf gives a value to."""
    match leaf:
        case Probability():
            return leaf.outcomes + leaf.given
        case Mean():
            return leaf.given
        case Draw():
            return ((leaf.variable, leaf.value), *leaf.inputs)
    return leaf.inputs


def free_indices(formula: Formula) -> frozenset[Index]:
    if isinstance(formula, Leaf):
        return frozenset(value for _, value in assigned(formula) if isinstance(value, Index))
    inner = frozenset[Index]().union(*map(free_indices, parts_of(formula)))
    return inner.difference(formula.indices) if isinstance(formula, Sum) else inner


def renamed(formula: Formula, values: Mapping[Value, Value]) -> Formula:
    """The formula with free indices replaced."""

    def swap(assignment: Assignment) -> Assignment:
        return tuple((name, values.get(value, value)) for name, value in assignment)

    match formula:
        case Probability():
            return replace(formula, outcomes=swap(formula.outcomes), given=swap(formula.given))
        case Mean():
            return replace(formula, given=swap(formula.given))
        case Function():
            return replace(formula, inputs=swap(formula.inputs))
        case Draw():
            return replace(formula, value=values.get(formula.value, formula.value), inputs=swap(formula.inputs))
        case Sum(indices):
            values = {old: new for old, new in values.items() if old not in indices}
    return with_parts(formula, lambda part: renamed(part, values))
