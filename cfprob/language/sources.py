"""Where a piece of text came from, so that an error can point at it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cfprob.errors import CfprobError

__all__ = ["Fault", "Source", "reporting"]

EXCERPT_RADIUS = 40


class Fault(Exception):
    """A mistake at an offset of some text. `reporting` turns it into an error with a line and a column."""

    def __init__(self, message: str, at: int | None = None) -> None:
        super().__init__(message)
        self.at = at


@dataclass(frozen=True)
class Source:
    """The text of one statement or query, and the line that it starts on."""

    text: str
    line: int = 1

    def locate(self, message: str, at: int | None) -> str:
        offset = min(len(self.text), len(self.text) - len(self.text.lstrip()) if at is None else at)
        start = self.text.rfind("\n", 0, offset) + 1
        row = self.text[start:].partition("\n")[0]
        column = offset - start
        before, after = row[max(0, column - EXCERPT_RADIUS) : column], row[column : column + EXCERPT_RADIUS]
        line = self.line + self.text.count("\n", 0, offset)
        return f"line {line}, column {column + 1}: {message}\n    {before.lstrip()}▶{after.rstrip()}"


@contextmanager
def reporting(source: Source | None, error: type[CfprobError]) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise error(source.locate(str(fault), fault.at) if source else str(fault)) from None
