"""The error hierarchy, and the wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = [
    "NAMES_LISTED",
    "CfprobError",
    "DataError",
    "ImpossibleEvidence",
    "MissingExtra",
    "ModelError",
    "ModelRefuted",
    "QueryError",
    "TooLarge",
    "did_you_mean",
    "listed",
    "near_name",
]

NAMES_LISTED = 8


class CfprobError(Exception):
    """The base of every error that cfprob raises on purpose."""


class ModelError(CfprobError):
    """The model cannot be read, contradicts itself, or lacks what the operation needs."""


class QueryError(CfprobError):
    """The question cannot be read, or does not fit the model."""


class DataError(CfprobError):
    """A table or file cannot be read, or does not fit the model."""


class ImpossibleEvidence(CfprobError):
    """The evidence has probability zero in every model that fits the knowledge."""


class ModelRefuted(CfprobError):
    """No model of this shape can produce the data or meet the assumptions."""


class TooLarge(CfprobError):
    """The input or the computation is past a stated limit."""


class MissingExtra(CfprobError):
    """An optional dependency is not installed."""


def near_name(name: object, known: Iterable[object], cutoff: float = 0.6) -> str | None:
    """The known name that `name` most likely misspells, ignoring letter case."""
    by_folded = {str(candidate).casefold(): str(candidate) for candidate in known}
    matches = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """The tail of an error message: a suggestion, or nothing.

    >>> "no variable 'Treatmnt'" + did_you_mean("Treatmnt", ["Treatment", "Age"])
    "no variable 'Treatmnt'; did you mean 'Treatment'?"
    """
    match = near_name(name, known)
    return f"; did you mean {match!r}?" if match is not None else ""


def listed(names: Iterable[str], at_most: int = NAMES_LISTED) -> str:
    """Names for a message, cut short where they are many.

    >>> listed("a"), listed("abc"), listed("abcde", at_most=3)
    ('a', 'a, b and c', 'a, b and 3 more')
    """
    *most, last = list(names) or [""]
    if len(most) >= at_most:
        most, last = most[: at_most - 1], f"{len(most) + 2 - at_most} more"
    return f"{', '.join(most)} and {last}" if most else last
