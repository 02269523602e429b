"""Files with one JSON object on each line, as suites and answers are."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from cfprob.errors import DataError
from cfprob.files.reading import FilePath, check_size, naming_file, read_text

# About fifty times the largest suite that anyone has reason to run, and still safe to hold in memory.
MOST_BYTES = 500_000_000

Record = Mapping[str, Any]


def json_line(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


def read_json_lines(path: FilePath) -> Iterator[tuple[int, Record | None]]:
    """Each line's number and object, or `None` if it holds none. A file may also be one JSON list."""
    with naming_file(path):
        check_size(path, MOST_BYTES)
    text = read_text(path)
    whole = _decoded(text) if text.lstrip().startswith("[") else None
    if isinstance(whole, list):
        entries = list(enumerate(whole, start=1))
    else:
        entries = [(number, _decoded(line)) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    for number, entry in entries:
        yield number, entry if isinstance(entry, dict) else None


def check_format(header: Record, newest: int) -> None:
    if header.get("format") not in range(1, newest + 1):
        raise DataError(f"its format is {header.get('format')!r}, and this cfprob reads up to {newest}; upgrade cfprob")


def _decoded(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
