"""A formula's value with each probability and mean replaced by the table's own, and how it depends on each row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from cfprob.identifiability.formulas.regimes import Regime
from cfprob.identifiability.formulas.tensors import Tensor, backward, check_cells, combine, contract, quotient
from cfprob.identifiability.formulas.trees import (
    Assignment,
    Draw,
    Formula,
    Function,
    Index,
    Leaf,
    Linear,
    Mean,
    Probability,
    Product,
    Ratio,
    Sum,
    assigned,
    factors_of,
    leaves,
)
from cfprob.language.evaluation import evaluate, same
from cfprob.language.trees import Expression, all_of
from cfprob.model.distributions import Discrete
from cfprob.model.mechanisms import Equation, Law
from cfprob.model.observations import Observations

__all__ = ["MOST_LEVELS_LISTED", "NoValue", "PlugIn", "Reading", "group_numbers"]

# Sums of gradients that cancel leave this much behind.
NEGLIGIBLE_GRADIENT = 1e-14
# A domain up to this size is listed whole, so that a value with no row still counts in the confidence interval.
MOST_LEVELS_LISTED = 64

Scope = Mapping[Index, tuple[int, np.ndarray]]
"""Each bound index's axis, and its value at each place along it. Several indices may share one axis."""


class NoValue(Exception):
    """A formula cannot be evaluated on these tables. If an empty stratum is why, the arguments say where it is."""

    def __init__(
        self, stratum: Mapping[str, float] | None = None, formula: Formula | None = None, leaf: Leaf | None = None
    ) -> None:
        self.stratum, self.formula, self.leaf = stratum, formula, leaf


@dataclass(frozen=True, eq=False)
class Reading:
    """One leaf, read from a table.

    Attributes:
        rows: The positions of the rows that meet the leaf's conditions. The next three have an entry for each.
        strata: The row's stratum, as a position in the flattened `sizes`.
        cells: The row's place in the flattened tensor.
        amounts: What the row adds there: its outcome for a mean, and 1 or 0 for a probability.
        sizes: The cases in each stratum, shaped to broadcast against the tensor.
    """

    leaf: Probability | Mean
    table: Observations
    tensor: Tensor
    rows: np.ndarray
    strata: np.ndarray
    cells: np.ndarray
    amounts: np.ndarray
    sizes: np.ndarray
    scope: Scope

    def stratum(self, position: int) -> dict[str, float]:
        place = dict(zip(self.tensor.axes, np.unravel_index(position, self.sizes.shape), strict=True))
        return {
            name: float(self.scope[value][1][place[self.scope[value][0]]]) if isinstance(value, Index) else value
            for name, value in self.leaf.given
        }

    def needed(self) -> np.ndarray:
        """For each stratum, whether the formula's value depends on it."""
        spread = tuple(axis for axis, size in enumerate(self.sizes.shape) if size == 1)
        return np.abs(self.tensor.gradient).max(axis=spread).ravel() > NEGLIGIBLE_GRADIENT


def group_numbers(columns: Sequence[np.ndarray], length: int) -> np.ndarray:
    """A number for each row, the same for equal rows, counted from 0 in order of first appearance."""
    numbers = np.zeros(length, dtype=np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


class PlugIn:
    """Evaluates one term's formula. Raises `NoValue` or `TooManyCells` where it cannot.

    With `filling`, one leaf may have empty strata, which take that value.
    """

    def __init__(self, formula: Formula, regimes: Sequence[Regime], filling: tuple[Leaf, float] | None = None) -> None:
        self.formula, self.regimes, self._filling = formula, regimes, filling
        self.readings: list[Reading] = []
        self._outcomes: list[Tensor] = []
        self._gaps: list[tuple[Tensor, np.ndarray]] = []
        self._axes = count()
        root = self._tensor(formula, {})
        backward(root)
        del self._axes
        self.value = float(root.values)
        for reading in (reading for reading in self.readings if not filling or reading.leaf != filling[0]):
            for position in np.flatnonzero(reading.needed() & (reading.sizes.ravel() == 0))[:1]:
                raise NoValue(reading.stratum(position), formula, reading.leaf)
        if any((np.abs(tensor.gradient) > NEGLIGIBLE_GRADIENT)[gaps].any() for tensor, gaps in self._gaps):
            raise NoValue

    def row_masses(self, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """For a mean of the outcome, each row's outcome and the probability that it stands for."""
        leaf, rows = reading.leaf, reading.rows
        assert isinstance(leaf, Mean) and leaf.outcome is not None
        outcome, met = (_on_rows(part, reading.table)[rows] for part in (leaf.outcome, all_of(leaf.events)))
        share = reading.table.weights[rows] / reading.sizes.ravel()[reading.strata]
        return outcome, reading.tensor.gradient.ravel()[reading.cells] * share * (met != 0)

    def law(self) -> tuple[np.ndarray, np.ndarray]:
        """The outcome's values in increasing order, and their probabilities: the value's gradient at each."""
        means = [r for r in self.readings if isinstance(r.leaf, Mean) and r.leaf.outcome is not None]
        parts = [*map(self.row_masses, means), *((t.values.ravel(), t.gradient.ravel()) for t in self._outcomes)]
        values, positions = np.unique(np.concatenate([values for values, _ in parts]), return_inverse=True)
        masses = np.bincount(positions, np.concatenate([masses for _, masses in parts]))
        # An empty stratum is let pass only where the outcome is 0 throughout, and its filling counts each value whole.
        masses[values == 0] -= max(masses.sum() - 1, 0.0)
        return values[masses > NEGLIGIBLE_GRADIENT], masses[masses > NEGLIGIBLE_GRADIENT]

    def _tensor(self, formula: Formula, scope: Scope) -> Tensor:
        match formula:
            case Probability() | Mean():
                return self._read(formula, scope)
            case Function() | Draw():
                return self._known(formula, scope)
            case Product(factors):
                return contract([self._tensor(factor, scope) for factor in factors])
            case Sum(indices, body):
                inner = self._bind(formula, scope)
                return contract([self._tensor(f, inner) for f in factors_of(body)], {inner[i][0] for i in indices})
            case Ratio(numerator, denominator):
                self._gaps.append(quotient(self._tensor(numerator, scope), self._tensor(denominator, scope)))
                return self._gaps[-1][0]
        assert isinstance(formula, Linear)
        return combine(formula.weights, [self._tensor(part, scope) for part in formula.parts])

    def _bind(self, total: Sum, scope: Scope) -> Scope:
        """Indices that always occur together share one axis over the combinations seen, which the rows limit."""
        places: dict[Index, list[tuple[int, object]]] = {index: [] for index in total.indices}
        for position, leaf in enumerate(leaves(total.body)):
            for entry in assigned(leaf):
                if entry[1] in places:
                    places[entry[1]].append((position, isinstance(leaf, Probability) and entry in leaf.outcomes))
        inner = {index: bound for index, bound in scope.items() if index not in places}
        for factor in (factor for factor in factors_of(total.body) if isinstance(factor, Probability)):
            groups: dict[object, dict[Index, str]] = {}
            for name, value in factor.outcomes:
                if isinstance(value, Index) and value in places and value not in inner:
                    groups.setdefault(tuple(places[value]), {})[value] = name
            table = self._table(factor.regime)
            for group in groups.values():
                if len(group) > 1 or not _few(next(iter(group))):
                    numbers = group_numbers([table.columns[name] for name in group.values()], len(table.weights))
                    first, axis = np.unique(numbers, return_index=True)[1], next(self._axes)
                    inner.update({index: (axis, table.columns[name][first]) for index, name in group.items()})
        for index in (index for index in total.indices if index not in inner):
            levels = self._levels(index, total, inner)
            inner[index] = (next(self._axes), levels)
        return inner

    def _levels(self, index: Index, total: Sum, scope: Scope) -> np.ndarray:
        if _few(index):
            return index.domain.codes
        for leaf in leaves(total.body):
            if isinstance(leaf, Draw) and leaf.value == index:
                if isinstance(leaf.mechanism, Equation) and all(
                    v in scope for _, v in leaf.inputs if isinstance(v, Index)
                ):
                    return np.unique(leaf.mechanism.evaluate(_spread(leaf.inputs, scope)[2]))
                if index.domain.finite:
                    return index.domain.codes
            for name, value in leaf.outcomes if isinstance(leaf, Probability) else ():
                if value == index:
                    return np.unique(self._table(leaf.regime).columns[name])  # type: ignore[union-attr]
        raise NoValue

    def _table(self, regime: int) -> Observations:
        table = self.regimes[regime].table
        assert table is not None
        return table

    def _known(self, leaf: Function | Draw, scope: Scope) -> Tensor:
        axes, shape, inputs = _spread(
            assigned(leaf) if isinstance(leaf, Function) else (("", leaf.value), *leaf.inputs), scope
        )
        if isinstance(leaf, Function):
            values = evaluate(leaf.expression, inputs)
        elif isinstance(leaf.mechanism, Equation):
            found = leaf.mechanism.evaluate(inputs)
            values = np.where(np.isnan(found), np.nan, same(inputs[""], found))
        elif isinstance(leaf.mechanism, Law) and isinstance(law := leaf.mechanism.given(inputs), Discrete):
            values = law.prob(inputs[""])
        else:
            raise NoValue
        gaps = ~np.isfinite(np.broadcast_to(values, shape))
        tensor = Tensor(axes, np.where(gaps, 1.0, values))
        self._gaps.append((tensor, gaps))
        if isinstance(leaf, Function) and leaf.is_outcome:
            self._outcomes.append(tensor)
        return tensor

    def _read(self, leaf: Probability | Mean, scope: Scope) -> Tensor:
        table = self._table(leaf.regime)
        axes, shape, _ = _spread(assigned(leaf), scope)
        in_stratum, given_places = _locate(leaf.given, table, scope)
        in_cell, outcome_places = _locate(leaf.outcomes if isinstance(leaf, Probability) else (), table, scope)
        for axis in given_places.keys() & outcome_places.keys():
            in_cell &= given_places[axis] == outcome_places[axis]
        rows = np.flatnonzero(in_stratum)
        strata, cells = np.zeros((2, len(rows)), dtype=np.int64)
        for axis, size in zip(axes, shape, strict=True):
            cells = cells * size + np.maximum((outcome_places | given_places)[axis][rows], 0)
            strata = strata * size + given_places[axis][rows] if axis in given_places else strata
        amounts = in_cell[rows].astype(float)
        if isinstance(leaf, Mean):
            amounts = _on_rows(all_of(leaf.events), table)[rows]
            if leaf.outcome is not None:
                amounts = np.where(amounts == 0, 0.0, amounts * _on_rows(leaf.outcome, table)[rows])
        stratum_shape = [size if axis in given_places else 1 for axis, size in zip(axes, shape, strict=True)]
        weights = table.weights[rows]
        sizes = np.bincount(strata, weights, int(np.prod(stratum_shape))).reshape(stratum_shape)
        totals = np.bincount(cells, weights * amounts, int(np.prod(shape))).reshape(shape)
        gaps = ~np.isfinite(totals)
        filler = self._filling[1] if self._filling and leaf == self._filling[0] else 1.0
        tensor = Tensor(axes, np.divide(totals, sizes, out=np.full(shape, float(filler)), where=(sizes > 0) & ~gaps))
        self._gaps.append((tensor, gaps))
        amounts = np.where(np.isfinite(amounts), amounts, 0.0)
        self.readings.append(Reading(leaf, table, tensor, rows, strata, cells, amounts, sizes, scope))
        return tensor


def _few(index: Index) -> bool:
    return index.domain.finite and index.domain.size <= MOST_LEVELS_LISTED


def _on_rows(expression: Expression, table: Observations) -> np.ndarray:
    return np.broadcast_to(np.asarray(evaluate(expression, table.columns), dtype=float), table.weights.shape)


def _spread(assignment: Assignment, scope: Scope) -> tuple[tuple[int, ...], tuple[int, ...], dict[str, np.ndarray]]:
    """The axes of an assignment, their sizes, and each name's values laid along them."""
    sizes = dict(sorted((scope[v][0], len(scope[v][1])) for _, v in assignment if isinstance(v, Index)))
    check_cells(sizes.values())
    values = {
        name: scope[value][1].reshape([-1 if axis == scope[value][0] else 1 for axis in sizes])
        if isinstance(value, Index)
        else np.asarray(value)
        for name, value in assignment
    }
    return tuple(sizes), tuple(sizes.values()), values


def _locate(assignment: Assignment, table: Observations, scope: Scope) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Which rows fit the assignment, and each row's place along each of its axes."""
    fits = np.ones(len(table.weights), dtype=bool)
    by_axis: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for name, value in assignment:
        if isinstance(value, Index):
            by_axis.setdefault(scope[value][0], []).append((scope[value][1], table.columns[name]))
        else:
            fits &= same(table.columns[name], value)
    places = {}
    for axis, pairs in by_axis.items():
        size = len(pairs[0][0])
        # The levels are all different and come first, so they take the numbers below `size`.
        numbers = group_numbers([np.concatenate(pair) for pair in pairs], size + len(fits))[size:]
        places[axis] = np.where(numbers < size, numbers, -1)
        fits &= numbers < size
    return fits, places
