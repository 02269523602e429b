"""Every root of a black-box function of one standard normal noise term, for many particles at once."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root

__all__ = ["find_roots"]

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the particles' rows and the noise to try, which broadcast together."""

# Dense where the noise has its mass. The offset keeps round numbers, where kinks and poles sit, off the grid.
_TAIL = np.array([5.5, 6, 7, 8, 10, 14, 20, 37, 1e3, 1e6])
GRID = np.concatenate([-_TAIL[::-1], np.linspace(-5, 5, 41), _TAIL]) + 0.0123
# Each look at a dip narrows it fourfold, so roots about 1e-7 apart are still told apart.
ZOOM, ZOOMS = np.linspace(0, 1, 9), 11
# The first step is wide enough for a float32 function. The second serves roots close to a kink or to each other.
SLOPE_STEPS = (1e-3, 1e-6, 1e-9)
ROWS_AT_ONCE = 2048


def find_roots(function: Function, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each root found, the particle's row, the noise, and the slope there. A jump across zero is not a root."""
    blocks = np.array_split(np.arange(count), -(-count // ROWS_AT_ONCE))
    with np.errstate(all="ignore"):
        brackets = [bracket for rows in blocks for bracket in _brackets(function, rows)]
        rows, low, high = (np.concatenate(parts) for parts in zip(*brackets, strict=True))
        if not len(rows):
            return rows, low, high
        roots = find_root(
            lambda noise, row: function(row.astype(np.intp), noise),
            (low, high),
            args=(rows,),
            tolerances={"xatol": 1e-13, "xrtol": 1e-13},
            maxiter=80,
        ).x
        slopes = _slopes(function, rows, roots)
    found = np.isfinite(slopes)
    return rows[found], roots[found], slopes[found]


def _brackets(function: Function, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Intervals over which the sign changes. A dip towards zero, or an edge of definition, may hide some."""
    points, found = GRID[None, :], []
    for _ in range(ZOOMS + 1):
        gaps = function(rows[:, None], points)
        points, gaps, _ = np.broadcast_arrays(points, gaps, rows[:, None])
        defined, above = ~np.isnan(gaps), gaps > 0
        crosses = defined[:, 1:] & defined[:, :-1] & (above[:, 1:] != above[:, :-1])
        row, cell = np.nonzero(crosses)
        found.append((rows[row], points[row, cell], points[row, cell + 1]))
        size = np.where(defined, np.abs(gaps), np.inf)
        left, middle, right = size[:, :-2], size[:, 1:-1], size[:, 2:]
        dips = (middle < left) & (middle <= right) & (2 * middle < np.maximum(left, right))
        row, cell = np.nonzero(dips & ~crosses[:, 1:] & ~crosses[:, :-1])
        if not len(row):
            break
        low, high = points[row, cell, None], points[row, cell + 2, None]
        rows, points = rows[row], low + (high - low) * ZOOM
    return found


def _slopes(function: Function, rows: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """NaN unless the function passes through zero with about the same slope on both sides."""
    slopes, open_ = np.full(len(rows), np.nan), np.flatnonzero(np.isfinite(roots))
    for step in SLOPE_STEPS:
        if not len(open_):
            break
        around = roots[open_, None] + np.array([-step, 0, step])
        before, at, after = np.broadcast_to(function(rows[open_, None], around), around.shape).T
        rise, balance = after - before, (after - at) / (at - before)
        smooth = (balance > 0.8) & (balance < 1.25) & (np.abs(at) < 0.05 * np.abs(rise))
        slopes[open_[smooth]] = rise[smooth] / (2 * step)
        open_ = open_[~smooth]
    return slopes
