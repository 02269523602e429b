"""The values that a hidden input can take, and the boxes that cover all their combinations."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfprob.errors import ModelError, TooLarge

__all__ = ["Box", "Hidden", "boxes", "literal", "plain", "read_hidden", "size_of"]

# At about a microsecond a call, this many take minutes.
MOST_COMBINATIONS = 10**8
# Listed values are held in memory, unlike a range.
MOST_LISTED = 10**6
LONGEST_LITERAL = 10_000
# As for a law in a model: a sum that misses 1 by no more than this was rounded.
ROUNDING = 0.01

Box = tuple[Sequence[Any], ...]
"""Some values of each hidden input, standing for all their combinations."""


@dataclass(frozen=True)
class Hidden:
    """`values`, with a law if `uniform` is set or `weights` are given."""

    values: Sequence[Any]
    weights: Mapping[Any, float] | None = None
    uniform: bool = False

    @property
    def has_law(self) -> bool:
        return self.uniform or self.weights is not None or len(self.values) == 1

    def __str__(self) -> str:
        values = self.values
        if isinstance(values, range) and values.step == 1:
            listed = f"{values[0]}..{values[-1]}"
        else:
            listed = "{" + ", ".join(map(repr, values[:8])) + ", ..." * (len(values) > 8) + "}"
        return listed + (", all equally likely" if self.uniform else ", with the given law" if self.weights else "")


def literal(text: str) -> Any:
    """The value that a Python literal spells. Raises `ValueError` for any other text."""
    try:
        if len(text) <= LONGEST_LITERAL:
            return ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(text) from error
    raise ValueError(text)


def plain(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def read_hidden(name: str, given: Any) -> Hidden:
    """From a range, a collection, a mapping of values to probabilities, text such as `1..1000`, or one value."""
    given = _from_text(name, given) if isinstance(given, str) else plain(given)
    try:
        if isinstance(given, Mapping):
            return _law(name, given)
        if isinstance(given, range):
            hidden = Hidden(given)
        elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
            listed = [plain(value) for value, _ in zip(given, range(MOST_LISTED + 1), strict=False)]
            if len(listed) > MOST_LISTED:
                raise TooLarge(f"more than {MOST_LISTED:,} values are listed for {name!r}; give a range")
            distinct = dict.fromkeys(sorted(listed, key=repr) if isinstance(given, set | frozenset) else listed)
            hidden = Hidden(tuple(distinct))
        else:
            hidden = Hidden((given,))
    except TypeError:
        raise ModelError(f"the values of {name!r} must be numbers, text or tuples, and probabilities numbers") from None
    if not hidden.values:
        raise ModelError(f"the range of {name!r} is empty")
    return hidden


def _from_text(name: str, text: str) -> Any:
    if ends := re.fullmatch(r"\s*([-+]?\d{1,30})\s*\.\.\.?\s*([-+]?\d{1,30})\s*", text):
        return range(int(ends[1]), int(ends[2]) + 1)
    if not re.fullmatch(r"[\d\s]+-[\d\s]+|\s*[\[(][^,]*,[^,]*[\])]\s*", text):  # '[1, 9]' is an interval to some.
        try:
            return literal(text)
        except ValueError:
            pass
    raise ModelError(f"cannot read the values {text[:80]!r} of {name!r}; write 1..1000, 1,2,5 or {{0: 0.7, 1: 0.3}}")


def _law(name: str, given: Mapping[Any, Any]) -> Hidden:
    total = math.fsum(given.values())
    if not all(weight >= 0 for weight in given.values()) or not abs(total - 1) <= ROUNDING + 1e-12:
        raise ModelError(f"the probabilities of {name!r} must be at least 0 and sum to 1, and they sum to {total:g}")
    weights = {plain(value): weight / total for value, weight in given.items() if weight > 0}
    return Hidden(tuple(weights), weights)


def size_of(box: Box) -> int:
    """The number of combinations. `len` overflows on a vast range."""
    return math.prod((v[-1] - v[0]) // v.step + 1 if isinstance(v, range) else len(v) for v in box)


def boxes(box: Box, most: int) -> Iterator[Box]:
    """Cut a box, in order, into boxes of at most `most` combinations."""
    if size_of(box) <= most:
        yield box
        return
    axis = next(index for index, values in enumerate(box) if len(values) > 1)
    step = max(1, most // size_of(box[axis + 1 :]))
    for start in range(0, len(box[axis]), step):
        yield from boxes((*box[:axis], box[axis][start : start + step], *box[axis + 1 :]), most)
