"""Sums of decimals as they were typed: 0.1 and 0.2 make 0.3, which a recorded 0.3 has to tie with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cfprob.language.evaluation import evaluate
from cfprob.language.trees import Expression, Name, Operation

__all__ = ["decimal_sum", "decimal_value"]

# A float holds 15 digits, which are shared out on the two sides of the point.
DECIMALS, LARGEST = 9, 1e6


def decimal_sum(*parts: Any) -> np.ndarray:
    """Where a part has more digits than anyone records, it is the plain sum."""
    total, typed = np.zeros(()), np.True_
    with np.errstate(invalid="ignore", over="ignore"):
        for part in parts:
            total, typed = total + part, typed & (np.abs(part) < LARGEST) & (np.round(part, DECIMALS) == part)
        return np.where(typed, np.round(total, DECIMALS), total)


def decimal_value(expression: Expression, values: Mapping[str, Any]) -> Any:
    """`evaluate`, with every sum taken by `decimal_sum`."""
    if not isinstance(expression, Operation) or expression.operator == "list":
        return evaluate(expression, values)
    operands = {str(position): decimal_value(operand, values) for position, operand in enumerate(expression.operands)}
    if expression.operator == "+":
        return decimal_sum(*operands.values())
    return evaluate(Operation(expression.operator, tuple(map(Name, operands))), operands)
