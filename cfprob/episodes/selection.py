"""Finding feedback in a run's inputs: labels that exist only for the cases that the old setting picked."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cfprob.episodes.tape import Unknown

__all__ = ["Gap", "cut_off_warnings", "fill", "find_gaps", "newly_read"]

# A column ends this many of its mean spacings from the setting, or fewer, when the setting is what cut it off.
NEAR_SPACINGS = 5
# With fewer rows than this, a column often ends near a setting by chance.
FEWEST_ROWS = 20
# A natural tail thins out, and a cut does not: its last rows lie at most this many mean spacings apart.
EDGE_ROWS, SPARSEST_EDGE = 10, 2
# Testing one column for use takes up to six runs, so a wide table with many gaps has only its likeliest labels tested.
MOST_COLUMNS_TESTED = 3

ColumnKey = tuple[str, Any]
"""An argument's name, and a column of it, or `None` where the argument is itself a column."""
Cells = dict[ColumnKey, dict[int, Any]]
"""Values to put in columns, by row."""

_NUMERIC_COLUMNS = ("integer", "floating", "mixed-integer-float")
_PLAIN_COLUMNS = (*_NUMERIC_COLUMNS, "boolean", "string")


@dataclass(frozen=True)
class Gap:
    """An empty cell that the new setting would have filled."""

    place: ColumnKey
    row: int
    unknown: Unknown


def find_gaps(inputs: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Gap]:
    """The cells that a changed threshold or top-k would have had observed.

    A column counts as picked by a setting when its filled rows are exactly those that the old value selects by
    some numeric column.
    """
    moves = _moves(old, new)
    columns = dict(_columns(inputs)) if moves else {}
    scores = {place: values for place, column in columns.items() if (values := _numbers(column)) is not None}
    gaps: dict[tuple[ColumnKey, int], Gap] = {}
    for place, column in columns.items():
        filled = column.notna().to_numpy()
        if filled.all():
            continue
        labels = _labels(column[filled])
        for _, before, after in moves:
            for score in (score for score in scores.values() if len(score) == len(filled)):
                for row in _newly_picked(score, filled, before, after):
                    gaps[place, row] = Gap(place, row, Unknown(_name(place), str(row), labels))
    return list(gaps.values())


def newly_read(
    inputs: Mapping[str, Any], unchanged: Callable[[Cells], bool], changed: Callable[[Cells], bool]
) -> tuple[list[Gap], list[str]]:
    """The empty cells of each column whose gaps did not matter to the real run, and do matter to the changed one.

    This finds feedback however the cases were picked. The two functions say whether a run keeps its outcome when
    cells are filled. A column that is not yes-or-no may be an ordinary feature with gaps, so it gets only a warning.
    """
    partial = [
        (place, _labels(column.dropna()), column.dropna(), np.flatnonzero(column.isna()).tolist())
        for place, column in _columns(inputs)
        if column.isna().any() and pd.api.types.infer_dtype(column.dropna()) in _PLAIN_COLUMNS
    ]
    gaps, warnings = [], []
    for place, labels, seen, rows in sorted(partial, key=lambda one: (not one[1], -len(one[3])))[:MOST_COLUMNS_TESTED]:
        if seen.empty:
            continue
        ends = labels or (min(seen), max(seen))
        # The two uniform fillings can cancel out, as they do in an accuracy, so a mixed one is tried too.
        mixed = [ends[side] for side in np.random.default_rng(0).integers(2, size=len(rows))]
        fillings = [[ends[0]] * len(rows), [ends[1]] * len(rows), mixed]
        probes = [{place: dict(zip(rows, values, strict=True))} for values in fillings]
        if not all(map(unchanged, probes)) or all(map(changed, probes)):
            continue
        if labels:
            gaps += [Gap(place, row, Unknown(_name(place), str(row), labels)) for row in rows]
        else:
            warnings.append(
                f"The changed run depends on empty cells of {_name(place)}, and the real run did not. If they are "
                "empty because those cases were never observed, this replay is not exact."
            )
    return gaps, warnings


def fill(inputs: dict[str, Any], cells: Cells) -> None:
    for (name, column), values in cells.items():
        holder = inputs[name]
        if isinstance(holder, pd.DataFrame):
            holder.iloc[list(values), holder.columns.get_loc(column)] = list(values.values())
        elif isinstance(holder, Mapping):
            _set(holder, column, values)
        elif column is None:
            _set(inputs, name, values)
        else:
            for row, value in values.items():
                holder[row][column] = value


def cut_off_warnings(inputs: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Where a column stops right at the old setting, the cases beyond it may have been left out altogether."""
    warnings, moves = [], _moves(old, new)
    for place, column in _columns(inputs) if moves else ():
        values = _numbers(column)
        if values is None or len(np.unique(values)) < FEWEST_ROWS:
            continue
        spacing, ordered = np.ptp(values) / len(values), np.sort(values)
        for setting, before, after in moves:
            inside = ordered - before if after < before else before - ordered[::-1]
            abrupt = inside[EDGE_ROWS] - inside[0] <= SPARSEST_EDGE * EDGE_ROWS * spacing
            if abrupt and 0 <= inside[0] <= NEAR_SPACINGS * spacing:
                warnings.append(
                    f"{_name(place)} stops at the old {setting}, {before:g}. If that setting chose which cases were "
                    "kept, the cases that the new one adds are missing, and this replay is not exact."
                )
    return warnings


def _moves(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, float, float]]:
    return [
        (name, old[name], value)
        for name, value in new.items()
        if type(value) in (int, float) and type(old.get(name)) in (int, float) and value != old[name]
    ]


def _newly_picked(score: np.ndarray, filled: np.ndarray, before: float, after: float) -> Iterator[int]:
    rules = [np.greater_equal, np.greater, np.less_equal, np.less]
    picked = [rule(score, after) for rule in rules if (rule(score, before) == filled).all()]
    if before == filled.sum() > 0 and after > before:
        for rank in (score, -score):
            if rank[filled].min() >= rank[~filled].max():
                picked.append(rank >= np.sort(rank)[-min(int(after), len(rank))])
    for rows in picked:
        yield from np.flatnonzero(rows & ~filled).tolist()


def _columns(inputs: Mapping[str, Any]) -> Iterator[tuple[ColumnKey, pd.Series]]:
    """Each column of a DataFrame, a list of records or a mapping of lists, and each list or array by itself."""
    for name, value in inputs.items():
        if isinstance(value, list | tuple) and value and all(isinstance(row, dict) for row in value):
            value = pd.DataFrame(list(value), dtype=object)
        parts = value.items() if isinstance(value, pd.DataFrame | Mapping) else [(None, value)]
        for column, cells in parts:
            if isinstance(cells, list | tuple | pd.Series) or (isinstance(cells, np.ndarray) and cells.ndim == 1):
                yield (name, column), pd.Series(cells, dtype=getattr(cells, "dtype", object))


def _numbers(column: pd.Series) -> np.ndarray | None:
    numeric = pd.api.types.infer_dtype(column) in _NUMERIC_COLUMNS
    return column.to_numpy(dtype=float) if numeric and column.notna().all() else None


def _labels(seen: pd.Series) -> tuple[Any, ...]:
    """The values of a yes-or-no column. Those of any other are not known, since only picked cases show them."""
    if pd.api.types.infer_dtype(seen) == "boolean":
        return (False, True)
    values = _numbers(seen)
    return (0, 1) if values is not None and len(values) and np.isin(values, (0, 1)).all() else ()


def _set(holder: Any, key: Any, values: Mapping[int, Any]) -> None:
    if isinstance(holder[key], tuple):
        holder[key] = tuple(values.get(row, old) for row, old in enumerate(holder[key]))
        return
    for row, value in values.items():
        getattr(holder[key], "iloc", holder[key])[row] = value


def _name(place: ColumnKey) -> str:
    return place[0] if place[1] is None else f"{place[0]}.{place[1]}"
