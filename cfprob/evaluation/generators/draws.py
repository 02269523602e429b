"""Random choices that are the same on every machine and every version of Python."""

import random
import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

Option = TypeVar("Option")

# Five letters each, so that names never change a text's length. English words do not end in q or v.
TOKEN_LETTERS = ("jkvz", "aeiou", "bdfgmpt", "aeiou", "qv")
TOKEN = re.compile("".join(f"[{letters}]" for letters in TOKEN_LETTERS))


class Draws:
    """Built on `random()` alone: Python promises to keep its sequence, and not that of `choice` or `shuffle`."""

    def __init__(self, *seed: object) -> None:
        self._uniform = random.Random("/".join(map(str, seed))).random

    def integer(self, lowest: int, highest: int) -> int:
        return lowest + int(self._uniform() * (highest - lowest + 1))

    def bit(self) -> int:
        return self.integer(0, 1)

    def percent(self) -> int:
        return 5 * self.integer(2, 18)

    def choice(self, options: Sequence[Option]) -> Option:
        return options[self.integer(0, len(options) - 1)]

    def shuffled(self, options: Iterable[Option]) -> list[Option]:
        return sorted(options, key=lambda _: self._uniform())

    def tokens(self, count: int) -> list[str]:
        """Meaningless names, no two of which start with the same two letters."""
        names: dict[str, str] = {}
        while len(names) < count:
            name = "".join(self.choice(letters) for letters in TOKEN_LETTERS)
            names[name[:2]] = name
        return list(names.values())
