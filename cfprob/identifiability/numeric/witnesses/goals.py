"""The query and the `assume` lines, as functions of the values in a scaffold's slots."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cfprob.identifiability.formulas.plug_in import group_numbers
from cfprob.identifiability.numeric.witnesses.scaffolds import Scaffold
from cfprob.language.evaluation import evaluate
from cfprob.language.trees import Constant, Expression, Name, Term, all_of, rebuild, substitute

__all__ = ["Goal", "Reading", "goal_of"]

DERIVATIVE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Reading:
    """A term for the units that agree on all else. Its names are settings, by number; `masses` are by state or kind."""

    term: int
    outcome: Expression
    condition: Expression
    masses: np.ndarray

    def sums(self, values: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """What a case adds above and below the term's bar."""
        met = np.asarray(evaluate(self.condition, values) == 1)
        return np.where(met, evaluate(self.outcome, values), 0.0), met


@dataclass(frozen=True, eq=False)
class Goal:
    """A formula in terms, whose names are their numbers. Totals have a row for each: its sums above and below."""

    formula: Expression
    readings: Sequence[Reading]
    count: int

    def by_kind(self, kinds: np.ndarray) -> Goal:
        return replace(self, readings=[replace(r, masses=np.bincount(kinds, r.masses)) for r in self.readings])

    def _of_terms(self, terms: np.ndarray) -> float:
        return float(evaluate(self.formula, {str(number): term for number, term in enumerate(terms)}))

    def value(self, totals: np.ndarray) -> float:
        return self._of_terms(totals[:, 0] / totals[:, 1]) if totals[:, 1].all() else np.nan

    def slopes(self, totals: np.ndarray) -> np.ndarray | None:
        """The value's slope in each total; `None` where it has no value."""
        if not np.isfinite(self.value(totals)):
            return None
        terms = totals[:, 0] / totals[:, 1]
        steps = np.diag(DERIVATIVE_STEP * np.where(terms == 0, 1.0, np.abs(terms)))
        slopes = [(self._of_terms(terms + step) - self._of_terms(terms - step)) / (2 * step.sum()) for step in steps]
        return np.nan_to_num(slopes / totals[:, 1])[:, None] * np.column_stack([np.ones(self.count), -terms])

    def sums(self, kinds: np.ndarray, values: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """By term and side of the bar, what each case would add if its whole kind had these values."""
        sums = np.zeros((self.count, 2, *shape))
        for reading in self.readings:
            if (masses := reading.masses[kinds]).any():
                for side, amounts in enumerate(reading.sums(values)):
                    sums[reading.term, side] += np.where(masses > 0, amounts, 0.0) * masses
        return sums


def goal_of(scaffold: Scaffold, query: Expression) -> Goal:
    terms: dict[Term, int] = {}

    def numbered(node: Expression) -> Expression:
        return Name(str(terms.setdefault(node, len(terms)))) if isinstance(node, Term) else rebuild(node, numbered)

    formula = numbered(query)
    readings = [reading for term, number in terms.items() for reading in _readings(scaffold, term, number)]
    return Goal(formula, readings, len(terms))


def _readings(scaffold: Scaffold, term: Term, number: int) -> Iterator[Reading]:
    outcome, names = scaffold.stand_in.outcome, dict[Name, None]()
    substitute(term, lambda name: names.setdefault(name))
    units = scaffold.units([Name(outcome), *names])
    columns = [scaffold.slot(units, n.settings)[1] if n.name == outcome else units.codes[n] for n in names]
    patterns, states = group_numbers(columns, len(units.masses)), scaffold.slot(units, ())[0]
    count = len(scaffold.grid(scaffold.noises + scaffold.strata))
    for pattern, first in zip(*np.unique(patterns, return_index=True), strict=True):
        filled: dict[Name, Expression] = {
            name: Name(str(column[first])) if name.name == outcome else Constant(float(column[first]))
            for name, column in zip(names, columns, strict=True)
        }
        masses = np.bincount(states, units.masses * (patterns == pattern), count)
        yield Reading(number, substitute(term.outcome, filled.get), substitute(all_of(term.given), filled.get), masses)
