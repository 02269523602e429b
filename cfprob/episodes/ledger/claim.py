"""The claim: an answer as it stood when it was registered, and what was seen later."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict

from cfprob.answer import Answer, Status
from cfprob.errors import QueryError, did_you_mean
from cfprob.findings import Interval

__all__ = [
    "ROUTES",
    "TIERS",
    "CounterfactualClaim",
    "Estimate",
    "Method",
    "Resolution",
    "Tier",
    "Trigger",
    "estimate_of",
    "is_close",
    "one_of",
]

Trigger = Literal["pre-decision", "postmortem", "surprise", "credit", "ad-hoc"]
Method = Literal["replay", "later_ab", "observed"]
Tier = Literal["gold", "silver", "bronze"]
Direction = Literal["+", "-", "0", "unknown"]
ROUTES = ("replay", "logged_ab", "scm", "llm_structured", "abstain")
TIERS: tuple[Tier, ...] = get_args(Tier)

# With 100 evenly spaced quantiles the CRPS of a normal forecast is within 0.1% of that of the whole sample.
STORED_QUANTILES = 100
# Sums taken in another order differ by about this much, and still count as the same outcome.
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-12

_ONE_TERM = re.compile(r"[PE]\((?:(?![PE]\().)*\)", re.DOTALL)
_ONE_MEAN = re.compile(r"E\(`?([^\[\]`()]+)`?\[[^|]*\]\s*[|)]")
_DIFFERENCE = re.compile(rf"{_ONE_TERM.pattern} - {_ONE_TERM.pattern}", re.DOTALL)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Estimate(_Record):
    """What the answer predicted.

    Attributes:
        direction: Whether the outcome would have been higher (`+`), lower (`-`) or the same (`0`).
        point: The value, if it was identified.
        interval80: The outcome's central 80% range.
        bounds: The answer's bounds.
        range: What the query could be from the domains alone.
        confidence_interval: The answer's allowance for finite data.
        probability: Whether the estimate is the chance of an outcome that is 0 or 1.
        quantiles: Evenly spaced quantiles of the predicted distribution, if it was identified.
    """

    direction: Direction
    point: float | None
    interval80: Interval | None
    bounds: Interval
    range: Interval
    confidence_interval: Interval | None = None
    probability: bool = False
    quantiles: tuple[float, ...] = ()


class Resolution(_Record):
    """What was seen, and how the claim scored. Lower scores are better, and `None` means that one does not apply.

    Attributes:
        method: `replay`, `later_ab` or `observed`, and `none` while the claim is open.
        observed: The outcome in the other world.
        resolved_at: When it was entered.
        score: The continuous ranked probability score (CRPS).
        tier: How closely the run that was seen matches the one asked about.
        brier: The Brier score of a probability.
        log_score: Minus the natural logarithm of the chance that the claim gave to what happened.
        covered: Whether `interval80` held the outcome.
        missed: Whether the claim resolved badly.
        quantile: The share of the predicted distribution that lay below the outcome, with ties counted half.
    """

    method: Method | Literal["none"] = "none"
    observed: float | None = None
    resolved_at: datetime | None = None
    score: float | None = None
    tier: Tier | None = None
    brier: float | None = None
    log_score: float | None = None
    covered: bool | None = None
    missed: bool | None = None
    quantile: float | None = None


class CounterfactualClaim(_Record):
    """An answer entered in the ledger. Fields that are not listed here mean what they do in `Answer`.

    Attributes:
        id: The claim's id, `cf-...`.
        trigger: Why the question was asked.
        factual_episode: The id of the run that it is about.
        identifiability: The answer's status.
        estimate: What it predicted.
        decision_influenced: Whether it changed a decision.
        decision: That decision, in words.
        resolution: What was seen later.
        pipeline: The name of the run's pipeline.
        change: The settings that the router was asked to change, in their stored form.
        event: The id of the event that set it off.
        recorded_at: When it was entered.
        hash: Its entry's hash. Whoever holds this can later prove that the claim was not edited.
    """

    id: str
    trigger: Trigger
    factual_episode: str | None
    query: str
    rung: int
    route: str
    intervention: tuple[str, ...]
    evidence_used: dict[str, Any]
    identifiability: Status
    assumptions: tuple[str, ...]
    estimate: Estimate
    causal_paths: tuple[tuple[str, ...], ...]
    decision_influenced: bool = False
    resolution: Resolution = Resolution()
    assumption_laden: bool = False
    warnings: tuple[str, ...] = ()
    decision: str | None = None
    pipeline: str | None = None
    change: dict[str, Any] | None = None
    event: str | None = None
    recorded_at: datetime | None = None
    hash: str | None = None

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """The `(cause, effect)` edges that the claim leaned on."""
        return tuple(dict.fromkeys(edge for path in self.causal_paths for edge in pairwise(path)))

    @property
    def suspect_edges(self) -> tuple[tuple[str, str], ...]:
        """The edges to look at again: those that it leaned on, if it resolved badly."""
        return self.edges if self.resolution.missed else ()


def one_of(value: Any, allowed: Any, what: str) -> Any:
    """`value`, if the tuple or `Literal` type `allowed` has it."""
    choices = get_args(allowed) or tuple(allowed)
    if value not in choices:
        raise QueryError(f"{what} is one of {', '.join(choices)}, not {value!r}{did_you_mean(value, choices)}")
    return value


def is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def estimate_of(answer: Answer, factual_outcome: float | None) -> Estimate:
    """The part of an answer that is scored later."""
    one_term = _ONE_TERM.fullmatch(answer.query) is not None
    zero_or_one = answer.values is not None and answer.values <= {0, 1} and tuple(answer.range) == (0, 1)
    if factual_outcome is None:
        factual_outcome = _baseline(answer.query, answer.evidence_used, one_term)
    return Estimate(
        direction=_direction(answer.bounds, factual_outcome),
        point=answer.point,
        interval80=answer.interval80,
        bounds=answer.bounds,
        range=answer.range,
        confidence_interval=answer.confidence_interval,
        probability=zero_or_one or (one_term and answer.query.startswith("P")),
        quantiles=_quantiles(answer.samples),
    )


def _baseline(query: str, evidence: Mapping[str, Any], one_term: bool) -> float | None:
    """What the estimate is compared with: the factual value of a mean's outcome, or zero for a difference."""
    if not one_term:
        return 0.0 if _DIFFERENCE.fullmatch(query) else None
    mean = _ONE_MEAN.match(query)
    factual = evidence.get(mean[1]) if mean else None
    return float(factual) if isinstance(factual, int | float | np.number) else None


def _direction(bounds: Interval, baseline: float | None) -> Direction:
    if baseline is None:
        return "unknown"
    lower, upper = (baseline if is_close(end, baseline) else end for end in bounds)
    if lower == upper == baseline:
        return "0"
    return "+" if lower > baseline else "-" if upper < baseline else "unknown"


def _quantiles(samples: Any) -> tuple[float, ...]:
    if samples is None or np.asarray(samples).dtype.kind not in "biuf":
        return ()
    ordered = np.sort(np.asarray(samples, dtype=float), axis=None)
    if len(ordered) and ordered[0] == ordered[-1]:
        return (float(ordered[0]),)
    if len(ordered) > STORED_QUANTILES:
        ordered = ordered[(2 * np.arange(STORED_QUANTILES) + 1) * len(ordered) // (2 * STORED_QUANTILES)]
    return tuple(ordered.tolist())
