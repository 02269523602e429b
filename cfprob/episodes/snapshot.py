"""Values frozen as JSON and thawed again, with no pickle: opening a ledger runs none of its contents."""

import base64
import dataclasses
import datetime
import enum
import hashlib
import io
import json
import math
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cfprob.errors import DataError, TooLarge

__all__ = ["TAG", "class_name", "digest", "freeze", "freeze_each", "loaded_class", "thaw", "thaw_each"]

# Well inside Python's recursion limit, though each level takes several frames here and in `json`.
DEEPEST_NESTING = 60
TAG = "$type"

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "Decimal": Decimal,
    "Timestamp": pd.Timestamp,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "bytes": base64.b64decode,
}


def freeze(value: Any, what: str) -> Any:
    """A copy of `value` that holds only JSON's types. `what` names it in an error."""
    try:
        return _freeze(value, 0)
    except RecursionError:
        raise TooLarge(f"{what} is nested more than {DEEPEST_NESTING} deep, or contains itself") from None
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DataError(f"cannot record {what}: {error}") from error


def freeze_each(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: freeze(value, repr(name)) for name, value in values.items()}


def thaw_each(frozen: Mapping[str, Any]) -> dict[str, Any]:
    return {name: thaw(value) for name, value in frozen.items()}


def digest(frozen: Any) -> str:
    return hashlib.sha256(json.dumps(frozen).encode()).hexdigest()


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded_class(name: str) -> Any:
    """The class that `class_name` named, or `None`. Only modules that are already imported are searched."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _tagged(tag: str, value: Any, **more: Any) -> dict[str, Any]:
    return {TAG: tag, "value": value, **more}


def _freeze(value: Any, depth: int) -> Any:
    if depth > DEEPEST_NESTING:
        raise RecursionError
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return _freeze(value.item(), depth)
    if kind is float:
        return value if math.isfinite(value) else _tagged("float", str(value))
    if kind is list:
        return [_freeze(item, depth + 1) for item in value]
    if kind in _COLLECTIONS.values():
        items = _freeze(list(value), depth)
        return _tagged(kind.__name__, items if kind is tuple else sorted(items, key=json.dumps))
    if isinstance(value, Mapping):
        if TAG not in value and all(type(key) is str for key in value):
            return {key: _freeze(item, depth + 1) for key, item in value.items()}
        return _tagged("dict", _freeze([list(pair) for pair in value.items()], depth))
    if kind is range:
        return _tagged("range", [value.start, value.stop, value.step])
    if kind in (Decimal, pd.Timestamp, datetime.datetime, datetime.date):
        return _tagged(kind.__name__, str(value))
    if kind is bytes:
        return _tagged("bytes", base64.b64encode(value).decode())
    if isinstance(value, Path):
        return _tagged("path", str(value.absolute()), contents=_file_digest(value))
    if kind in (np.ndarray, pd.DataFrame, pd.Series):
        return _freeze_array(value, depth)
    return _freeze_instance(value, depth)


def _freeze_array(value: Any, depth: int) -> Any:
    if isinstance(value, pd.Series):
        return _tagged("series", _freeze(value.to_frame("values"), depth), name=_freeze(value.name, depth + 1))
    buffer = io.BytesIO()
    if isinstance(value, pd.DataFrame):
        value.to_parquet(buffer)
        return _tagged("table", _freeze(buffer.getvalue(), depth))
    if value.dtype == object:
        return _tagged("objects", _freeze(list(value.flat), depth), shape=list(value.shape))
    np.save(buffer, value, allow_pickle=False)
    return _tagged("array", _freeze(buffer.getvalue(), depth))


def _freeze_instance(value: Any, depth: int) -> Any:
    kind = type(value)
    if isinstance(value, enum.Enum):
        state = value.value
    elif isinstance(value, BaseModel):
        state = value.model_dump(by_alias=True)
    elif dataclasses.is_dataclass(kind):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    elif isinstance(value, tuple) and hasattr(kind, "_make"):
        state = list(value)
    else:
        raise TypeError(f"a {kind.__name__} is not data; pass a name for it, and look the name up inside the function")
    if loaded_class(class_name(kind)) is not kind:
        raise TypeError(f"the class {kind.__name__} must be defined at the top level of a module")
    return _tagged("instance", _freeze(state, depth + 1), of=class_name(kind))


def _file_digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def thaw(frozen: Any) -> Any:
    """A fresh copy of the value that was frozen."""
    if isinstance(frozen, list):
        return [thaw(item) for item in frozen]
    if not isinstance(frozen, dict):
        return frozen
    if TAG not in frozen:
        return thaw_each(frozen)
    tag, value = frozen[TAG], thaw(frozen["value"])
    if convert := _FROM_TEXT.get(tag) or _COLLECTIONS.get(tag):
        return convert(value)
    match tag:
        case "dict":
            return dict(value)
        case "range":
            return range(*value)
        case "path":
            if frozen["contents"] not in (None, _file_digest(Path(value))):
                raise DataError(f"the file {value} has changed since it was recorded")
            return Path(value)
        case "array":
            return np.load(io.BytesIO(value), allow_pickle=False)
        case "objects":
            return np.fromiter(value, dtype=object).reshape(frozen["shape"])
        case "table":
            return pd.read_parquet(io.BytesIO(value), use_threads=False).copy()
        case "series":
            return value["values"].rename(thaw(frozen["name"]))
        case "instance":
            return _thaw_instance(frozen["of"], value)
    raise DataError(f"the record holds a {tag!r}, which this release cannot read; upgrade cfprob")


def _thaw_instance(name: str, state: Any) -> Any:
    kind = loaded_class(name)
    if kind is not None and issubclass(kind, enum.Enum):
        return kind(state)
    if kind is not None and issubclass(kind, BaseModel):
        return kind.model_validate(state)
    if kind is not None and issubclass(kind, tuple):
        return tuple.__new__(kind, state)
    if not dataclasses.is_dataclass(kind):
        raise DataError(f"the record holds a {name}; import its module before reading it")
    instance: Any = object.__new__(kind)  # type: ignore[arg-type]
    for field, value in state.items():
        object.__setattr__(instance, field, value)
    return instance
