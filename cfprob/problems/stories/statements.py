"""What a sentence can say. The events in these records are still phrases."""

from dataclasses import dataclass
from typing import Literal

from cfprob.problems.stories.logic import Formula
from cfprob.problems.stories.phrases import Phrase

__all__ = [
    "Arrow",
    "Observation",
    "Outcome",
    "Prior",
    "Role",
    "Rule",
    "RuleOrFact",
    "Setting",
    "Statement",
    "Unobserved",
]

Role = Literal["causes", "prevents", "is needed for"]


@dataclass(frozen=True)
class Rule:
    cause: Formula
    role: Role
    effect: Phrase


@dataclass(frozen=True)
class Arrow:
    """'A has a direct effect on B': an edge, with no word on how."""

    cause: Phrase
    effect: Phrase


@dataclass(frozen=True)
class Unobserved:
    event: Phrase


@dataclass(frozen=True)
class Prior:
    event: Phrase
    probability: float


@dataclass(frozen=True)
class Observation:
    """`bare` marks a sentence that was taken for a fact only because it is nothing else."""

    fact: Formula
    bare: bool = False


@dataclass(frozen=True)
class RuleOrFact:
    """'The bus stops early' reports an event if other rules name it, and else says what the bus prevents."""

    rules: tuple[Rule | Arrow, ...]
    fact: Formula


@dataclass(frozen=True)
class Setting:
    """An intervention: `event` is made to hold, in place of `instead_of` or as it would under `as_under`."""

    event: Phrase
    instead_of: Phrase | None = None
    as_under: "tuple[Setting, ...] | None" = None


@dataclass(frozen=True)
class Outcome:
    event: Formula


Statement = Rule | Arrow | RuleOrFact | Unobserved | Prior | Observation | Setting | Outcome
