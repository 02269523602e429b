"""Finding a smallest part of some evidence that is impossible on its own."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TypeVar

__all__ = ["smallest_conflict"]

Fact = TypeVar("Fact")

# Past this many subsets, a conflict with no spare fact is returned without proof that none is shorter.
MAX_SUBSETS_TRIED = 300


def smallest_conflict(facts: Sequence[Fact], impossible: Callable[[Sequence[Fact]], bool]) -> list[Fact]:
    """Junker's QuickXplain, followed by a search of all shorter subsets while they are few.

    >>> smallest_conflict("abcdef", lambda part: "b" in part and "e" in part)
    ['b', 'e']
    """

    def needed(kept: list[Fact], grew: bool, candidates: list[Fact]) -> list[Fact]:
        if grew and impossible(kept):
            return []
        if len(candidates) <= 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        from_second = needed(kept + first, True, second)
        return needed(kept + from_second, bool(from_second), first) + from_second

    conflict = needed([], False, list(facts))
    for size in range(1, len(conflict)):
        if math.comb(len(facts), size) > MAX_SUBSETS_TRIED:
            break
        for subset in combinations(facts, size):
            if impossible(subset):
                return list(subset)
    return conflict
