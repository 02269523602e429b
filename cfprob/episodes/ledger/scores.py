"""Scoring one claim against what was seen, and summing scores by route and tier."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cfprob.episodes.ledger.claim import Estimate, is_close
from cfprob.findings import Interval

__all__ = ["GROUPINGS", "calibration_table", "crps", "score_table", "scores_of"]

GROUPINGS = ("route", "tier", "trigger", "pipeline")
# One wrong certainty would make a mean log score infinite, so a chance counts as at least this.
SMALLEST_CHANCE = 1e-15
# Each tail outside an 80% interval. An event that was given less than this chance counts as a miss.
TAIL = 0.1
INTERVAL_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
PROBABILITY_BINS = 10
_MEANS = {"brier": "brier", "log_score": "log_score", "crps": "score", "coverage80": "covered", "miss_rate": "missed"}


def crps(ordered: Sequence[float], observed: float) -> float:
    """E|X - y| - E|X - X'| / 2 for X uniform on sorted values (Gneiting and Raftery, 2007).

    >>> crps([0.0, 1.0], 1.0)
    0.25
    """
    values, count = np.asarray(ordered), len(ordered)
    half_spread = values @ (2 * np.arange(count) - count + 1) / count**2
    return max(0.0, float(np.abs(values - observed).mean() - half_spread))


def scores_of(estimate: Estimate, observed: float, made_a_claim: bool) -> dict[str, Any]:
    """The scored fields of a `Resolution`. Bounds get no proper score, since they name no one forecast."""
    point, scores = estimate.point, dict[str, Any]()
    event = estimate.probability and observed in (0, 1)
    if point is not None and event:
        scores["brier"] = scores["score"] = (point - observed) ** 2
        scores["log_score"] = abs(math.log(max(point if observed else 1 - point, SMALLEST_CHANCE)))
    elif point is not None and estimate.quantiles and not estimate.probability:
        scores["score"] = crps(estimate.quantiles, observed)
        if estimate.quantiles[0] < estimate.quantiles[-1]:
            scores["quantile"] = float(np.mean(np.sign(observed - np.asarray(estimate.quantiles))) + 1) / 2
    elif point is not None:
        scores["score"] = abs(point - observed)
    if not made_a_claim:
        return scores
    if estimate.interval80 is not None and event == estimate.probability:
        scores["covered"] = _holds(estimate.interval80, observed)
    if event:
        scores["missed"] = (estimate.bounds[1] if observed else 1 - estimate.bounds[0]) < TAIL
    else:
        scores["missed"] = not scores.get("covered", _holds(estimate.confidence_interval or estimate.bounds, observed))
    return scores


def _holds(interval: Interval, value: float) -> bool:
    return interval[0] <= value <= interval[1] or any(is_close(end, value) for end in interval)


def score_table(resolutions: Iterable[Mapping[str, Any]], by: Sequence[str]) -> pd.DataFrame:
    """Mean scores for each group, in one pass and in memory that does not grow with the ledger."""
    tallies: dict[tuple[Any, ...], dict[str, list[float]]] = {}
    for resolution in resolutions:
        group = tuple([resolution.get(name) for name in by])
        if (tally := tallies.get(group)) is None:
            tally = tallies[group] = {field: [0.0, 0] for field in ("observed", *_MEANS.values())}
        for field, running in tally.items():
            if (value := resolution.get(field)) is not None:
                running[0] += value
                running[1] += 1
    rows = [
        (
            *group,
            tally["observed"][1],
            tally["covered"][1],
            *(tally[field][0] / tally[field][1] if tally[field][1] else math.nan for field in _MEANS.values()),
        )
        for group, tally in tallies.items()
    ]
    return pd.DataFrame(rows, columns=[*by, "resolved", "intervals", *_MEANS]).sort_values(list(by), ignore_index=True)


def calibration_table(resolutions: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Stated chances beside observed frequencies, for each route and tier."""
    tallies: dict[tuple[str, str, str, float], list[float]] = {}

    def count(resolution: Mapping[str, Any], kind: str, cell: float, stated: float, happened: float) -> None:
        tally = tallies.setdefault((resolution["route"], resolution["tier"], kind, cell), [0.0, 0.0, 0])
        tally[:] = tally[0] + stated, tally[1] + happened, tally[2] + 1

    for resolution in resolutions:
        if resolution.get("brier") is not None:
            cell = min(int(resolution["point"] * PROBABILITY_BINS), PROBABILITY_BINS - 1)
            count(resolution, "probability", cell, resolution["point"], resolution["observed"])
        if resolution.get("covered") is not None:
            count(resolution, "interval80", 0, 0.8, resolution["covered"])
        if resolution.get("quantile") is not None:
            for level in INTERVAL_LEVELS:
                count(resolution, "central", level, level, abs(resolution["quantile"] - 0.5) <= level / 2)
    rows = [(*cell[:3], stated / n, happened / n, n) for cell, (stated, happened, n) in sorted(tallies.items())]
    return pd.DataFrame(rows, columns=["route", "tier", "kind", "stated", "observed", "count"])
