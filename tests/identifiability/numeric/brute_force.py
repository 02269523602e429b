"""Sharp bounds for `z -> x -> y` with `x <-> y`, by one linear program over every response type on a list of values."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import linprog

from cfprob import Dataset

CASE_COLUMNS = ["x0", "x1", "y0", "y1"]


def all_cases(values, rule):
    cases = pd.DataFrame(product((0, 1), (0, 1), values, values), columns=CASE_COLUMNS)
    return cases[rule(cases)].reset_index(drop=True)


def arms_of(cases, design):
    """For each arm: its table's number, what it adds to a row, and each case's `x` and `y` there."""
    seen = {"instrument": [(0, {"z": 0}, cases.x0), (0, {"z": 1}, cases.x1)]}.get(design, [(0, {}, cases.x0)])
    trial = [(1, {}, 0 * cases.x0 + value) for value in (0, 1)]
    for table, fixed, x in {"trial": trial, "both": seen + trial}.get(design, seen):
        yield table, pd.DataFrame({**fixed, "x": x, "y": np.where(x, cases.y1, cases.y0)})


def tables_of(cases, shares, design):
    rows = {}
    for table, arm in arms_of(cases, design):
        rows.setdefault(table, []).append(arm.assign(share=shares))
    return [
        Dataset(pd.concat(arms), weight="share", population=True, randomized=["x"] * table)
        for table, arms in rows.items()
    ]


def sharp_bounds(types, cases, shares, design, outcome):
    rows, totals = [], []
    for (_, possible), (_, real) in zip(arms_of(types, design), arms_of(cases, design), strict=True):
        for x, y in possible[["x", "y"]].drop_duplicates().to_numpy():
            rows.append((possible.x == x) & (possible.y == y))
            totals.append(shares @ ((real.x == x) & (real.y == y)))
    gains = np.asarray(outcome(types), dtype=float)
    return tuple(sign * linprog(sign * gains, A_eq=np.array(rows), b_eq=totals).fun for sign in (1, -1))
