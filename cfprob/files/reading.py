"""Opening a user's file, with errors that name it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cfprob.errors import CfprobError, DataError, TooLarge, did_you_mean

__all__ = ["FilePath", "check_size", "naming_file", "read_text"]

FilePath = str | os.PathLike[str]


@contextmanager
def naming_file(path: FilePath, kind: type[CfprobError] = DataError) -> Iterator[None]:
    """Put the file's name before any error from reading it. Failures to open or decode it become `kind`."""
    path = Path(path)
    try:
        yield
    except CfprobError as error:
        error.args = (f"{path}: {error}",)
        raise
    except FileNotFoundError:
        neighbours = [entry.name for entry in path.parent.glob(f"*{path.suffix}")]
        raise kind(f"{path}: no such file{did_you_mean(path.name, neighbours)}") from None
    except OSError as error:
        raise kind(f"{path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise kind(f"{path}: this is not UTF-8 text; save it with the UTF-8 encoding") from None


def check_size(path: FilePath, most_bytes: int) -> None:
    if (size := os.path.getsize(path)) > most_bytes:
        raise TooLarge(f"the file has {size:,} bytes, and the limit is {most_bytes:,}")


def read_text(path: FilePath, kind: type[CfprobError] = DataError) -> str:
    """A UTF-8 file's text, without any byte-order mark."""
    with naming_file(path, kind):
        return Path(path).read_text(encoding="utf-8-sig")
