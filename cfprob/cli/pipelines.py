"""Finding the pipeline that a command line names."""

import sys
from importlib import import_module
from pathlib import Path

from cfprob.episodes.recording import Pipeline, error_text
from cfprob.errors import QueryError, did_you_mean

__all__ = ["load_pipeline"]


def load_pipeline(address: str) -> Pipeline:
    """Import `file.py:name` or `package.module:name`. The name can be left out where there is only one pipeline."""
    place, colon, name = address.rpartition(":")
    if not colon or not name.isidentifier():
        place, name = address, ""
    file = Path(place).resolve() if place.endswith(".py") else None
    if file is not None and not file.is_file():
        raise QueryError(f"{place}: no such file")
    # As `python file.py` and `python -m` do, so that the module finds its neighbours, and workers find the module.
    folder = str(file.parent if file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = import_module(file.stem if file else place)
    except Exception as error:
        raise QueryError(f"cannot import {place}: {error_text(error)}") from error
    if file is not None and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise QueryError(f"cannot import {place}: another module is named {file.stem!r}; rename the file")
    found = {key: value for key, value in vars(module).items() if isinstance(value, Pipeline)}
    if name in found or (not name and len(found) == 1):
        return found[name or next(iter(found))]
    if not name and found:
        raise QueryError(f"{place} has several pipelines; name one, as in {place}:{next(iter(found))}")
    raise QueryError(f"{place} has no function {name + ' ' if name else ''}with @pipeline{did_you_mean(name, found)}")
