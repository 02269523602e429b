"""Parts of a whole, such as the contributions to an outcome or the paths of an effect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfprob.display.palette import INK, MUTED, STATUS_COLOURS, STATUS_TINTS
from cfprob.display.plots import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_shares"]

ROWS_SHOWN = 20

Share = tuple[str, float, float, Sequence[float] | None]
"""A name, a lower and an upper bound, and an interval for sampling error."""


def plot_shares(shares: Sequence[Share], title: str, measure: str, ax: Axes | None = None) -> Axes:
    """A solid bar from zero for a share that is one value, and a hatched span for one that has only bounds."""
    shown = shares[:ROWS_SHOWN]
    ax = new_axes(7.0, 1.3 + 0.34 * len(shown)) if ax is None else ax
    ends = [0, *(end for _, *bounds, around in shown for end in (*bounds, *(around or ())) if math.isfinite(end))]
    margin = 0.06 * (max(ends) - min(ends)) or 1.0
    left, right = min(ends) - margin, max(ends) + margin
    for row, (_, lower, upper, around) in enumerate(shown):
        if lower == upper:
            ax.barh(row, lower, 0.6, color=STATUS_COLOURS["identified"])
        else:
            start, width = max(lower, left), min(upper, right) - max(lower, left)
            colours = {"color": STATUS_TINTS["bounded"], "edgecolor": STATUS_COLOURS["bounded"]}
            ax.barh(row, width, 0.6, start, hatch="////", label="Bounds", **colours)  # type: ignore[arg-type]
        if around:
            ax.plot(around, [row, row], color=INK, linewidth=1.2, marker="|")
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.set(xlim=(left, right), ylim=(len(shown) - 0.4, -0.6))
    ax.set_yticks(range(len(shown)), [name for name, *_ in shown], parse_math=False)
    ax.set_title(title, loc="left", fontweight="bold", parse_math=False)
    ax.set_xlabel(measure + (f" (the largest {ROWS_SHOWN})" if len(shares) > ROWS_SHOWN else ""), parse_math=False)
    ax.spines[["right", "top"]].set_visible(False)
    if handles := ax.get_legend_handles_labels()[0]:
        ax.legend(handles=handles[:1], frameon=False)
    return ax
