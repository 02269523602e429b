"""Scores for an answer that is a set."""

from collections.abc import Hashable, Iterable

__all__ = ["exact_match", "set_f1"]


def exact_match(given: Iterable[Hashable], expected: Iterable[Hashable]) -> bool:
    """Whether the two hold the same values, in any order."""
    return set(given) == set(expected)


def set_f1(given: Iterable[Hashable], expected: Iterable[Hashable]) -> float:
    """The harmonic mean of precision and recall, 2|G ∩ E| / (|G| + |E|). Two empty sets score 1.

    >>> set_f1([1, 2, 3], [3])
    0.5
    """
    given_set, expected_set = set(given), set(expected)
    size = len(given_set) + len(expected_set)
    return 2 * len(given_set & expected_set) / size if size else 1.0
