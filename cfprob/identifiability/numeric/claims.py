"""Tests of `assume` lines about a numeric column, which the programs for finite models cannot read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from cfprob.errors import ImpossibleEvidence, ModelError, ModelRefuted, QueryError
from cfprob.findings import Interval, resolve
from cfprob.identifiability.estimation import evaluate_formula
from cfprob.identifiability.programs.reconciling import FALSE_ALARMS
from cfprob.inference.options import Options
from cfprob.inference.questions import pose
from cfprob.language.trees import AssumeLine, Expression, Operation, Term, conjuncts, names_in
from cfprob.model.observations import Observations
from cfprob.model.scm import SCM, Assumption

__all__ = ["check_claims"]

# What each comparison allows its left side less its right side to be.
ALLOWED = {
    **dict.fromkeys(("=", "=="), (0.0, 0.0)),
    **dict.fromkeys(("<", "<="), (-math.inf, 0.0)),
    **dict.fromkeys((">", ">="), (0.0, math.inf)),
}
# A mean is typed to about this share of its column's largest value.
ROUNDING = 1e-4


def check_claims(model: SCM, tables: Sequence[Observations], options: Options) -> Iterator[str]:
    """Compare the means of a line's two sides, where a formula gives them. Yields a warning for a chance misfit.

    Raises:
        ModelRefuted: The means break the line by more than sampling error.
    """
    for assumption in model.assumptions:
        numbers = [name for name in names_in(assumption.claim) if not model.variables[name].domain.finite]
        columns = [table.columns[name] for table in tables for name in numbers if name in table.columns]
        if not columns:
            continue
        bare = model.changed(statements=tuple(line for line in model.statements if not isinstance(line, AssumeLine)))
        room = ROUNDING * max(abs(column[column == column]).max(initial=0.0) for column in columns)
        for gap, allowed in _gaps(assumption):
            with suppress(QueryError, ModelError, ImpossibleEvidence):
                found = evaluate_formula(pose(bare, gap, tables), replace(options, level=1 - FALSE_ALARMS))
                if found is None or not found.identified or _meets(found.bounds, allowed, room):
                    continue
                misfit = f"in the tables, the sides of '{assumption.text}' differ by {found.bounds[0]:.4g} on average"
                if not _meets(resolve(found.confidence_interval) or found.bounds, allowed, room):
                    raise ModelRefuted(f"{misfit}, which sampling error cannot explain")
                yield f"{misfit}; that breaks the line, but is within sampling error"


def _gaps(assumption: Assumption) -> Iterator[tuple[Expression, Interval]]:
    for part in conjuncts(assumption.claim):
        if isinstance(part, Operation) and part.operator in ALLOWED:
            left, right = (
                Term("E", side) if names_in(side) and not assumption.population else side for side in part.operands
            )
            yield Operation("+", (left, Operation("neg", (right,)))), ALLOWED[part.operator]


def _meets(ends: Interval, allowed: Interval, room: float) -> bool:
    return ends[0] <= allowed[1] + room and ends[1] >= allowed[0] - room
