"""A measured figure, with its 95% interval and its target."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import NormalDist, fmean
from typing import Any, Literal

from cfprob.evaluation.grading import FLOAT_SLACK, Grade

Z = NormalDist().inv_cdf(0.975)

Unit = Literal["share", "count", "points", "number"]


@dataclass(frozen=True)
class Figure:
    """`value` is `None` if nothing was measured, and `met` if that is so or there is no target."""

    label: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    items: int = 0
    unit: Unit = "share"
    target: str | None = None
    goal: tuple[float, float] | None = None
    met: bool | None = None
    note: str = ""

    def at_least(self, mark: float) -> Figure:
        return self._aiming(f"at least {self.spell(mark)}", mark, 1.0)

    def at_most(self, mark: float) -> Figure:
        return self._aiming(f"at most {self.spell(mark)}", -1.0 if self.unit == "points" else 0.0, mark)

    def between(self, low: float, high: float) -> Figure:
        return self._aiming(f"{self.spell(low)} to {self.spell(high)}", low, high)

    def _aiming(self, target: str, low: float, high: float) -> Figure:
        met = None if self.value is None else low - FLOAT_SLACK <= self.value <= high + FLOAT_SLACK
        return replace(self, target=target, goal=(low, high), met=met)

    def spell(self, value: float) -> str:
        if self.unit == "count" and self.items:
            return f"{round(value * self.items, 1):g}/{self.items}"
        if self.unit == "number":
            return f"{value:.2f}"
        return f"{round(100 * value, 1) + 0:g}{' points' if self.unit == 'points' else '%'}"

    def cells(self) -> list[str]:
        """The label, value, interval, target and verdict, as a table shows them."""
        verdict = {True: "met", False: "missed", None: ""}[self.met]
        if self.value is None:
            return [self.label, "not measured", "", self.target or "", verdict]
        ends = [replace(self, items=0).spell(end) for end in self.interval or ()]
        interval = " to ".join(ends).replace(" points to", " to")
        return [self.label, self.spell(self.value), interval, self.target or "", verdict]

    def to_dict(self) -> dict[str, Any]:
        return {"measured": self.value is not None, **asdict(self)}


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's score interval for a proportion."""
    centre = (share + Z**2 / (2 * trials)) / (1 + Z**2 / trials)
    half = Z * math.sqrt(share * (1 - share) / trials + Z**2 / (4 * trials**2)) / (1 + Z**2 / trials)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def is_correct(grade: Grade) -> bool:
    return grade.correct


def mean_of(
    label: str,
    grades: Sequence[Grade],
    measure: Callable[[Grade], float] = is_correct,
    unit: Unit = "share",
    scale: tuple[float, float] = (0.0, 1.0),
) -> Figure:
    """The mean of a measure that lies within `scale`, with Wilson's interval.

    Items about one world stand or fall together, so each world is one trial. No measure within the scale varies more
    than one that takes only its ends, so the interval is on the safe side for the others.
    """
    if not grades:
        return Figure(label, unit=unit)
    value, (lowest, highest) = fmean(map(measure, grades)), scale
    share = min(1.0, max(0.0, (value - lowest) / (highest - lowest)))
    low, high = (lowest + end * (highest - lowest) for end in wilson(share, len({g.item.group for g in grades})))
    return Figure(label, value, (low, high), len(grades), unit)


def by_group(grades: Iterable[Grade]) -> dict[int, list[Grade]]:
    groups = defaultdict(list)
    for grade in grades:
        groups[grade.item.group].append(grade)
    return groups


def difference(label: str, first: Sequence[Grade], second: Sequence[Grade]) -> Figure:
    """Accuracy on `first` less that on `second`, paired by world.

    The interval is Agresti and Min's (2005): half a pair is added to each of the four ways that a pair can go, which
    keeps it open when the two always agree.
    """
    firsts, seconds = by_group(first), by_group(second)
    gaps = [
        fmean(map(is_correct, firsts[group])) - fmean(map(is_correct, seconds[group]))
        for group in firsts
        if group in seconds
    ]
    if not gaps:
        return Figure(label, unit="points")
    trials = len(gaps) + 2
    centre = math.fsum(gaps) / trials
    half = Z * math.sqrt(((math.fsum(gap**2 for gap in gaps) + 1) / trials - centre**2) / trials)
    return Figure(label, fmean(gaps), (max(-1.0, centre - half), min(1.0, centre + half)), len(gaps), "points")
