"""Calls of a function, and what came of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

__all__ = ["Batch", "Call", "Raised", "call_text", "evidence_text", "frozen", "margin", "observation_text"]

# A float that a person copied, or that was printed to fifteen figures, should still match.
FLOAT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Raised:
    """A call that ended in the exception of this name."""

    exception: str

    def __repr__(self) -> str:
        return f"raises {self.exception}"


@dataclass(frozen=True)
class Call:
    """An observed call: the inputs that are not hidden, and its output or `Raised`."""

    inputs: Mapping[str, Any]
    output: Any


@dataclass
class Batch:
    """What one box of hidden values gave. A position counts the box's combinations in order.

    Attributes:
        outputs: For the combinations that fit, the positions behind each output or `Raised`.
        unfinished: The positions at which a call hit a limit, by the limit.
        errors: How often each exception ruled a combination out.
    """

    outputs: dict[Any, list[int]] = field(default_factory=dict)
    unfinished: dict[str, list[int]] = field(default_factory=dict)
    errors: dict[str, int] = field(default_factory=dict)


def call_text(function: str, inputs: Mapping[str, Any]) -> str:
    return f"{function}({', '.join(f'{name}={value!r}' for name, value in inputs.items())})"


def observation_text(function: str, call: Call) -> str:
    return f"{call_text(function, call.inputs)} {'' if isinstance(call.output, Raised) else '= '}{call.output!r}"


def evidence_text(function: str, observed: Sequence[Call]) -> str:
    """The end of a query, from its bar on."""
    return f" | {', '.join(observation_text(function, call) for call in observed)}" if observed else ""


def margin(output: Any) -> float | None:
    """How far a number may be from an observed output, or `None` if it must be equal."""
    if not isinstance(output, float) or not math.isfinite(output):
        return None
    return FLOAT_TOLERANCE * abs(output) if output else FLOAT_TOLERANCE


def frozen(value: Any) -> Any:
    """A value that can be in a set: lists become tuples, and a dictionary the tuple of its items."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, dict):
        return tuple(sorted(((key, frozen(item)) for key, item in value.items()), key=repr))
    if isinstance(value, set):
        return frozenset(value)
    return math.nan if value != value else value
