"""Writing files, so that a failure loses nothing and text stays text."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfprob.errors import DataError
from cfprob.files.reading import FilePath

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["csv_text", "json_text", "replacing", "write_atomically"]

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|\t)")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A scratch path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise DataError(f"cannot write {path}: it is not a plain file")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cfprob-") as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from None


def write_atomically(path: FilePath, content: str | bytes) -> None:
    """Write the whole of `content`, text as UTF-8, or leave the old file as it was."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode("utf-8") if isinstance(content, str) else content)


def csv_text(table: pd.DataFrame, index: bool = False) -> str:
    """The table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    guarded = (table.reset_index(allow_duplicates=True) if index else table).rename(columns=_as_text)
    for position, dtype in enumerate(guarded.dtypes):
        if dtype.kind not in "biufmM":
            guarded.isetitem(position, guarded.iloc[:, position].astype(object).map(_as_text))
    return guarded.to_csv(index=False, lineterminator="\n")


def json_text(table: pd.DataFrame) -> str:
    """The table as a list of records. An empty cell is `null`, and infinity is `"inf"`, as in an answer's record."""
    records = table.astype(object).where(table.notna(), None).to_dict("records")
    spelt = [
        {key: str(cell) if cell in (math.inf, -math.inf) else cell for key, cell in row.items()} for row in records
    ]
    return json.dumps(spelt, ensure_ascii=False, default=str) + "\n"


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # The csv module may leave a bare carriage return unquoted, which would start a new row.
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{cell}" if _FORMULA.match(cell) else cell
