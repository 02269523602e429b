"""Pictures that set one thing beside another: bounds, outcomes, noise and forecasts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cfprob.display.palette import ACCENT, FAINT, INK, MUTED, PAPER, STATUS_COLOURS, STATUS_TINTS
from cfprob.display.plots import new_axes
from cfprob.display.wording import Record, interval_text, number_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["draw_calibration", "draw_narrowing", "draw_noise", "draw_outcomes"]

# More marks than this only darken the picture.
CASES_SHOWN = 2000
SITES_SHOWN = 12
MARKERS = "osD^vP"


def _finish(ax: Axes, title: str, across: str, up: str = "") -> Axes:
    ax.set_title(title, loc="left", fontweight="bold", parse_math=False)
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    ax.spines[["right", "top"]].set_visible(False)
    return ax


def _name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.75)


def draw_narrowing(records: Mapping[str, Record], ax: Axes | None) -> Axes:
    """Each record needs `query`, `status`, `bounds`, `range` and `sharp`."""
    ax = new_axes(7.5, 1.2 + 0.55 * len(records)) if ax is None else ax
    ends = [end for record in records.values() for end in (*record["range"], *record["bounds"])]
    finite = [end for end in ends if math.isfinite(end)] or [0]
    margin = 0.15 * (max(finite) - min(finite)) or 1.0
    left, right = min(finite) - margin * (-math.inf in ends), max(finite) + margin * (math.inf in ends)
    for row, record in enumerate(records.values()):
        colour, (lower, upper) = STATUS_COLOURS[record["status"]], np.clip(record["bounds"], left, right)
        low, high = np.clip(record["range"], left, right)
        ax.barh(row, high - low, 0.36, low, color=FAINT)
        if record["status"] == "identified":
            ax.plot(lower, row, "o", color=colour, markersize=10, markeredgecolor=PAPER)
        else:
            fill, hatch = (colour, None) if record["sharp"] else (STATUS_TINTS[record["status"]], "////")
            ax.barh(row, upper - lower, 0.36, lower, color=fill, edgecolor=colour, hatch=hatch)
        label = number_text(lower) if record["status"] == "identified" else interval_text(record["bounds"])
        ax.text((lower + upper) / 2, row - 0.24, label, ha="center", va="bottom", fontsize=9, color=INK)
    if left < 0 < right:
        ax.axvline(0, color=MUTED, linewidth=0.8, linestyle=":", zorder=0)
    _name_rows(ax, list(records))
    ax.use_sticky_edges = False
    return _finish(ax, "What each piece of knowledge adds", next(iter(records.values()))["query"])


def draw_outcomes(factual: np.ndarray, table: Mapping[str, np.ndarray], name: str, ax: Axes | None) -> Axes:
    """`table` has the columns of `ask_each`."""
    ax = new_axes(5.2, 4.8) if ax is None else ax
    answered = np.flatnonzero(np.isfinite(factual) & ~np.isnan(table["lower"]))
    rows = answered[np.linspace(0, len(answered) - 1, min(len(answered), CASES_SHOWN)).astype(int)]
    points, spans = rows[table["status"][rows] == "identified"], rows[table["status"][rows] != "identified"]
    if len(points) and (table["high80"][points] > table["low80"][points]).any():
        ends = table["low80"][points], table["high80"][points]
        ax.vlines(factual[points], *ends, color=STATUS_TINTS["identified"], linewidth=0.8, label="80% range")
    if len(spans):
        ends = table["lower"][spans], table["upper"][spans]
        ax.vlines(factual[spans], *ends, color=STATUS_COLOURS["bounded"], linewidth=1.6, alpha=0.6, label="Bounds")
    if len(points):
        ax.plot(factual[points], table["point"][points], ".", color=STATUS_COLOURS["identified"], label="Identified")
    middle = float(np.mean(factual[rows])) if len(rows) else 0.0
    ax.axline((middle, middle), slope=1, color=INK, linewidth=0.9, linestyle="--", label="No change")
    ax.legend(frameon=False, fontsize=9)
    return _finish(ax, "What happened, and what would have", f"Factual {name}", f"Counterfactual {name}")


def draw_noise(before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray], ax: Axes | None) -> Axes:
    """Sites share one axis, in their own standard deviations before the evidence. Those that moved most come first."""

    def scaled(draws: np.ndarray, site: str) -> np.ndarray:
        return (draws - before[site].mean()) / (before[site].std() or 1)

    def movement(site: str) -> float:
        moved = scaled(after[site], site)
        return abs(moved.mean()) + abs(1 - moved.std())

    sites = sorted(before, key=movement, reverse=True)[:SITES_SHOWN]
    ax = new_axes(7.0, 1.5 + 0.6 * len(sites)) if ax is None else ax
    styles = (("Before the evidence", before, FAINT, MUTED, -1), ("After", after, STATUS_COLOURS["identified"], INK, 1))
    limits = np.array([np.quantile(scaled(d[site], site), [0.002, 0.998]) for site in sites for d in (before, after)])
    edges = np.linspace(limits.min(initial=-1) - 0.2, limits.max(initial=1) + 0.2, 61)
    for row, site in enumerate(sites):
        counts = [np.histogram(scaled(draws[site], site), edges)[0] / len(draws[site]) for _, draws, *_ in styles]
        discrete = np.count_nonzero(counts[0]) < 10
        for shares, (label, _, colour, edge, side) in zip(counts, styles, strict=True):
            # Chances of the same few values are compared on one scale. A density is only a shape.
            heights, seen = 0.44 * shares / (np.max(counts) if discrete else shares.max() or 1), shares > 0
            options: dict[str, Any] = {"color": colour, "edgecolor": edge, "linewidth": 0.3, "align": "edge"}
            ax.bar(
                edges[:-1][seen], side * heights[seen], edges[1] - edges[0], row, label=label * (row == 0), **options
            )
        ax.axhline(row, color=MUTED, linewidth=0.5)
    _name_rows(ax, sites)
    ax.set_ylim(len(sites) - 0.45, -1)
    ax.legend(frameon=False, fontsize=9, ncols=2, loc="upper left", borderaxespad=0)
    return _finish(ax, "The noise before and after abduction", "Standard deviations from the mean before the evidence")


def draw_calibration(rows: Sequence[Mapping[str, Any]], ax: Axes | None) -> Axes:
    """Each row has `route`, `tier`, `kind`, `stated`, `observed` and `count`."""
    ax = new_axes(5.4, 5.0) if ax is None else ax
    ax.plot([0, 1], [0, 1], color=MUTED, linewidth=0.9, linestyle="--", label="Calibrated")
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(f"{row['route']}, {row['tier']}: {row['kind']}", []).append(row)
    colours = [*STATUS_COLOURS.values(), ACCENT, INK]
    for index, (label, group) in enumerate(groups.items()):
        stated, observed = ([row[column] for row in group] for column in ("stated", "observed"))
        fewest, most = (end(row["count"] for row in group) for end in (min, max))
        claims = f"{fewest}{f' to {most}' if most > fewest else ''} a point"
        marker, colour = MARKERS[index % len(MARKERS)], colours[index % len(colours)]
        ax.plot(
            stated, observed, marker=marker, color=colour, fillstyle="none", markersize=9, label=f"{label} ({claims})"
        )
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.06, 1.04))
    ax.legend(frameon=False, fontsize=8, loc="best")
    return _finish(ax, "Calibration of resolved claims", "Chance stated", "Share that came true")
