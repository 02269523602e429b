"""Numbers that were stored as text, with either decimal mark."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

__all__ = ["Readings", "is_number", "readings_of"]

LARGEST_EXACT_FLOAT = 2**53
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u2009\u202f"


def _pattern(mark: str) -> str:
    group, point = f"[{_OTHER_MARK[mark]}{_SPACERS}]", re.escape(mark)
    whole = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|\d+"
    return rf"(?i)^[+\-−]?((({whole})({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)$"


@dataclass(frozen=True)
class Readings:
    """A column of text as numbers, under each decimal mark that can read all of it."""

    by_mark: dict[str, pa.Array]

    @property
    def ambiguous(self) -> bool:
        """Whether both marks read it and disagree, as on `1,234`."""
        return len(self.by_mark) == 2 and not self.by_mark["."].equals(self.by_mark[","])


def is_number(cells: pa.Array, marks: str = ".,") -> pa.Array:
    return pc.match_substring_regex(cells, "|".join(f"({_pattern(mark)})" for mark in marks))


def readings_of(cells: pa.Array) -> Readings:
    if pc.all(pc.ascii_is_decimal(cells)).as_py():
        whole = _as_integers(pc.cast(cells, pa.float64()))
        return Readings({} if whole is None else dict.fromkeys(".,", whole))
    by_mark = {}
    for mark in ".,":
        if _all_match(cells, _pattern(mark)):
            numbers = _converted(cells, mark)
            if numbers is not None:
                by_mark[mark] = numbers
    return Readings(by_mark)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    # Most columns fail on their first cells, which spares a pass over the rest.
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (cells[:64], cells))


def _converted(cells: pa.Array, mark: str) -> pa.Array | None:
    """Integers where all are, and otherwise floats. `None` for long identifiers, which floats would merge."""
    plain = cells
    if pc.any(pc.match_substring_regex(cells, f"[,+−{_SPACERS}]" if mark == "." else r"[^\d-]")).as_py():
        plain = pc.replace_substring_regex(cells, rf"^\+|[{_OTHER_MARK[mark]}{_SPACERS}]", "")
        plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), "−", "-")
    floats = pc.cast(plain, pa.float64())
    return _as_integers(floats) if _all_match(plain, r"^-?\d+$") and cells.null_count < len(cells) else floats


def _as_integers(floats: pa.Array) -> pa.Array | None:
    return pc.cast(floats, pa.int64()) if pc.max(pc.abs(floats)).as_py() < LARGEST_EXACT_FLOAT else None
