"""Triggers: the host reports what happened, and rules decide when a counterfactual should be asked."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfprob.episodes.episode import Episode
from cfprob.episodes.ledger import CounterfactualClaim
from cfprob.episodes.ledger.chain import new_id
from cfprob.episodes.ledger.claim import Trigger, one_of
from cfprob.episodes.router import Assume, Router
from cfprob.episodes.snapshot import freeze_each
from cfprob.errors import CfprobError, QueryError
from cfprob.findings import Interval

__all__ = ["EVENT_KINDS", "Event", "Triggers"]

EVENT_KINDS: dict[str, Trigger] = {
    "change": "postmortem",
    "outcome": "surprise",
    "ab_test": "pre-decision",
    "improvement": "credit",
    "decision": "pre-decision",
    "plans": "pre-decision",
    "uncertainty": "ad-hoc",
}
"""Each kind of event, with the trigger that its claims carry."""

Rule = Callable[..., bool]


@dataclass(frozen=True)
class Event:
    """A reported event, and what came of it.

    Attributes:
        id: Its id in the ledger.
        kind: One of the seven kinds.
        qualifies: Whether its rule called for a counterfactual.
        claim: The claim that was registered.
        missed_because: Why a qualifying event has no claim. It then counts against trigger recall.
    """

    id: str
    kind: str
    qualifies: bool
    claim: CounterfactualClaim | None = None
    missed_because: str | None = None


@dataclass(frozen=True)
class Triggers:
    """Rules that turn the host's events into claims.

    | Kind | Facts | Qualifies when |
    |---|---|---|
    | `change` | `failed`, `reverted` | either is true |
    | `outcome` | `forecast=(low, high)`, `observed` (by default the run's) | it lies outside the forecast |
    | `ab_test` | | always; arm B is predicted, and not replayed |
    | `improvement` | | always |
    | `decision` | `cost`, `reversible` | it costs at least `costly`, or cannot be reversed |
    | `plans` | `utilities` | the best two differ by at most `similar`, as a share of the larger |
    | `uncertainty` | `interval=(low, high)` | it is at least `wide`, and a replay takes at most `cheap_seconds` |

    Attributes:
        router: Answers the questions, and holds the ledger.
        costly: The cost from which a decision qualifies.
        similar: How close two plans' utilities must be, as a share of the larger.
        wide: The width from which an interval qualifies.
        cheap_seconds: The longest run that is worth replaying to narrow an interval.
        assume: Whether the router may fall back on an assumed model.
        rules: Your own rule for a kind, called with the episode and then the facts as keywords.
    """

    router: Router
    costly: float = 1.0
    similar: float = 0.05
    wide: float = 0.2
    cheap_seconds: float = 10.0
    assume: Assume = False
    rules: Mapping[str, Rule] | None = None

    def __post_init__(self) -> None:
        for kind in self.rules or ():
            one_of(kind, EVENT_KINDS, "an event's kind")

    def report(
        self,
        kind: str,
        episode: Episode | str | int | None = None,
        change: Mapping[str, Any] | None = None,
        **facts: Any,
    ) -> Event:
        """Enter an event. If it qualifies, ask what `episode` would have scored with `change`, and register that.

        A question that cannot be put does not raise: the event says why it was missed.
        """
        ledger = self.router.ledger
        trigger = EVENT_KINDS[one_of(kind, EVENT_KINDS, "an event's kind")]
        run = None if episode is None else ledger.episode(episode)
        rule = (self.rules or {}).get(kind) or getattr(self, f"_{kind}")
        try:
            inspect.signature(rule).bind(run, **facts)
        except TypeError as error:
            takes = ", ".join(list(inspect.signature(rule).parameters)[1:]) or "none"
            raise QueryError(f"the facts of a {kind!r} event are: {takes}; {error}") from None
        id, qualifies = new_id("ev"), bool(rule(run, **facts))
        body = {"kind": kind, "qualifies": qualifies, "episode": run and run.id, "facts": freeze_each(facts)}
        # The event is entered first, so that a crash while answering shows as a miss.
        ledger._append("event", id, json.dumps(body))
        if not qualifies:
            return Event(id, kind, False)
        if run is None or not change:
            return Event(id, kind, True, missed_because="the event names no run, or no change to ask about")
        try:
            answer = self.router.ask(run, change, assume=self.assume, skip=["replay"] if kind == "ab_test" else [])
        except CfprobError as error:
            return Event(id, kind, True, missed_because=str(error))
        return Event(id, kind, True, ledger.record(answer, trigger, run, event=id))

    def _change(self, run: Episode | None, failed: bool = False, reverted: bool = False) -> bool:
        return _truth(failed, "failed") or _truth(reverted, "reverted") or (run is not None and run.error is not None)

    def _outcome(self, run: Episode | None, forecast: Interval, observed: float | None = None) -> bool:
        if observed is None and run is None:
            raise QueryError("an 'outcome' event needs its episode, or `observed`")
        observed = run.outcome if observed is None and run is not None else observed
        low, high = _ordered(forecast, "forecast")
        return observed is None or not low <= _number(observed, "observed") <= high

    def _ab_test(self, run: Episode | None) -> bool:
        return True

    def _improvement(self, run: Episode | None) -> bool:
        return True

    def _decision(self, run: Episode | None, cost: float = 0.0, reversible: bool = True) -> bool:
        return _number(cost, "cost") >= self.costly or not _truth(reversible, "reversible")

    def _plans(self, run: Episode | None, utilities: Sequence[float] | Mapping[str, float]) -> bool:
        if not isinstance(utilities, Iterable):
            raise QueryError(f"`utilities` has one number for each plan, and is not {utilities!r}")
        each = utilities.values() if isinstance(utilities, Mapping) else utilities
        best = sorted(_number(utility, "utilities") for utility in each)[-2:]
        return len(best) == 2 and best[1] - best[0] <= self.similar * max(map(abs, best))

    def _uncertainty(self, run: Episode | None, interval: Interval) -> bool:
        low, high = _ordered(interval, "interval")
        if run is None or run.seconds is None or run.pipeline not in self.router.pipelines:
            return False
        return high - low >= self.wide and run.seconds <= self.cheap_seconds


def _number(value: Any, name: str) -> float:
    """A fact that cannot be compared would make the event not qualify, and so hide it from trigger recall."""
    if isinstance(value, str) or not hasattr(value, "__float__") or math.isnan(value):
        raise QueryError(f"`{name}` needs a number, not {value!r}")
    return float(value)


def _truth(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise QueryError(f"`{name}` is True or False, not {value!r}")
    return bool(value)


def _ordered(ends: Interval, name: str) -> Interval:
    if not hasattr(ends, "__len__") or len(ends) != 2 or not _number(ends[0], name) <= _number(ends[1], name):
        raise QueryError(f"`{name}` is (low, high), not {ends!r}")
    return ends
