"""The picture of bounds that widen as an assumption is relaxed."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from cfprob.display.palette import ACCENT, MUTED, STATUS_COLOURS, STATUS_TINTS
from cfprob.display.plots import QUERY_WIDTH, new_axes
from cfprob.display.wording import Record, number_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_sensitivity"]


def plot_sensitivity(record: Record, ax: Axes | None = None) -> Axes:
    """`record` holds the fields of a `Sensitivity`."""
    ax = new_axes(7.0, 3.6) if ax is None else ax
    amounts = record["amounts"]
    confidence, threshold = f"{record['level'] * 100:g}% confidence", number_text(record["threshold"])
    tippings = [(record["tipping_point"], "-", "The bounds reach")]
    if record["confidence_lower"]:
        low, high = record["confidence_lower"], record["confidence_upper"]
        ax.fill_between(amounts, low, high, color=MUTED, alpha=0.2, linewidth=0, label=confidence)
        tippings.append((record["confidence_tipping_point"], "--", "The confidence band reaches"))
    ax.fill_between(amounts, record["lower"], record["upper"], color=STATUS_TINTS["bounded"], label="Bounds")
    for side in ("lower", "upper"):
        ax.plot(amounts, record[side], color=STATUS_COLOURS["bounded"], marker=".")
    ax.axhline(record["threshold"], color=MUTED, linewidth=0.8, linestyle=":")
    for amount, style, words in tippings:
        if amount is not None:
            ax.axvline(amount, color=ACCENT, linestyle=style, label=f"{words} {threshold} at {number_text(amount)}")
    ax.spines[["right", "top"]].set_visible(False)
    query, relaxation = (textwrap.fill(record[key], QUERY_WIDTH, max_lines=2) for key in ("query", "relaxation"))
    ax.set_title(query, loc="left", fontsize=10, fontweight="bold", parse_math=False)
    ax.set_xlabel(f"amount, where {relaxation.replace('{amount}', 'amount')}", parse_math=False)
    ax.legend(fontsize=8, edgecolor="none")
    return ax
