"""CSV and TSV files, whichever separator they were saved with."""

import csv
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from cfprob.errors import DataError
from cfprob.files.layout import HEADER_ROWS, Cells, Row, cells_under_header, find_header

__all__ = ["read_delimited"]

SEPARATORS = ",;\t|"


def read_delimited(path: Path, expected: Collection[str]) -> tuple[Cells, str]:
    """The file's cells, and the separator that stood between them."""
    with path.open(encoding="utf-8-sig", newline="") as lines:
        top = list(islice(lines, 2 * HEADER_ROWS))  # Twice, to allow for blank lines.
        separator = max(SEPARATORS, key=lambda candidate: _fit(top, candidate, expected))
        return cells_under_header(_rows(chain(top, lines), separator, strict=True), expected), separator


def _fit(lines: list[str], separator: str, expected: Collection[str]) -> tuple[int, bool, float, int]:
    """How well a separator explains the lines: by the names it finds, then by how evenly it cuts the rows."""
    rows = list(_rows(lines, separator, strict=False))
    if not rows:
        return 0, False, 0.0, 0
    position, matches = find_header(rows, expected)
    width = len(rows[position][1])
    even = sum(len(cells) == width for _, cells in rows) / len(rows)
    return matches, width > 1, even, width


def _rows(lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (start == 1 and cells[0].startswith("sep=")):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise DataError(f"row {start} cannot be read ({error}); check that its quotes are closed") from None
