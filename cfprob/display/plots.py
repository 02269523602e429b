"""The picture of one answer."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfprob.display.palette import FAINT, INK, MUTED, PAPER, STATUS_COLOURS, STATUS_TINTS
from cfprob.display.wording import STATUS_NAMES, Record, headline, interval_text, scale_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["new_axes", "plot_answer"]

BAR_HEIGHT = 0.44
EDGE_MARGIN = 0.03  # The share of the scale left free at each side, so that marks on its ends are whole.
QUERY_WIDTH = 80


def new_axes(width: float, height: float) -> Axes:
    """Axes on a new pyplot figure of this size in inches, which a notebook then shows."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def plot_answer(record: Record, ax: Axes | None = None) -> Axes:
    """The point or the bounds on the logical range, with the confidence interval around them."""
    ax = new_axes(7.0, 2.1) if ax is None else ax
    scale = scale_of(record)
    _draw_bar(ax, record["range"], scale, "Logical range", FAINT)
    _draw_finding(ax, record, scale)
    if confidence := record["confidence_interval"]:
        label = f"{record['level'] * 100:g}% confidence {interval_text(confidence)}"
        caps = [position for position, end in enumerate(confidence) if math.isfinite(end)]
        ends = _clipped(confidence, scale)
        ax.plot(ends, [0.42, 0.42], color=INK, linewidth=1.3, marker="|", markersize=8, markevery=caps, label=label)
    if scale[0] < 0 < scale[1]:
        ax.axvline(0, ymax=0.65, color=MUTED, linewidth=0.8, linestyle=":")
    _draw_frame(ax, record, scale)
    return ax


def _draw_finding(ax: Axes, record: Record, scale: Sequence[float]) -> None:
    colour, tint = STATUS_COLOURS[record["status"]], STATUS_TINTS[record["status"]]
    if record["status"] == "identified":
        ax.plot(record["point"], 0, "o", color=colour, markersize=12, markeredgecolor=PAPER, label="Value", zorder=3)
    elif record["sharp"]:
        _draw_bar(ax, record["bounds"], scale, "Sharp bounds", colour)
    else:
        _draw_bar(ax, record["bounds"], scale, "Bounds, not proven tightest", tint, hatch="////", edge=colour)
        if record["attained"]:
            _draw_bar(ax, record["attained"], scale, "Attained", colour)


def _draw_bar(
    ax: Axes,
    ends: Sequence[float],
    scale: Sequence[float],
    label: str,
    colour: str,
    hatch: str | None = None,
    edge: str | None = None,
) -> None:
    """A bar between two ends. An infinite end becomes an arrow."""
    left, right = _clipped(ends, scale)
    edge = edge or colour
    ax.barh(0, right - left, BAR_HEIGHT, left, color=colour, edgecolor=edge, linewidth=1, hatch=hatch, label=label)
    for end, place, arrow in zip(ends, (left, right), (8, 9), strict=True):  # Carets that point left and right.
        if math.isinf(end):
            ax.plot(place, 0, marker=arrow, color=edge, markersize=20, clip_on=False)


def _clipped(ends: Sequence[float], scale: Sequence[float]) -> list[float]:
    return [min(max(end, scale[0]), scale[1]) for end in ends]


def _draw_frame(ax: Axes, record: Record, scale: Sequence[float]) -> None:
    margin = EDGE_MARGIN * (scale[1] - scale[0])
    ax.set(xlim=(scale[0] - margin, scale[1] + margin), ylim=(-0.4, 1.15), yticks=[])
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.set_title(f"{STATUS_NAMES[record['status']]}: {headline(record)}", loc="left", fontweight="bold")
    ax.set_xlabel(textwrap.fill(record["query"], QUERY_WIDTH, max_lines=3, placeholder=" ..."), parse_math=False)
    ax.legend(loc="upper left", ncols=4, frameon=False, fontsize=8, borderaxespad=0, columnspacing=1, handlelength=1.4)
