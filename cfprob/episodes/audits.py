"""Audits of a ledger: whether counterfactuals are in live use, and what was really called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

import pandas as pd

from cfprob.episodes.ledger import Ledger
from cfprob.episodes.ledger.book import Place, as_ledger
from cfprob.episodes.ledger.chain import Entry, utc
from cfprob.episodes.ledger.claim import ROUTES
from cfprob.errors import QueryError

__all__ = ["LEAST_RECALL", "Liveness", "liveness_audit", "usage_audit"]

WINDOW_DAYS = 14
LEAST_RECALL = 0.8
LEAST_RESOLVED_PER_DAY = 1.0
LEAST_CHANGED_DECISIONS = 1

_OPERATIONS = {
    "episode": "record episode",
    "replay": "replay",
    "claim": "record claim",
    "resolution": "resolve claim",
    "decision": "note decision",
    "event": "report event",
    "edge": "state edge",
}


@dataclass(frozen=True)
class Liveness:
    """The liveness audit (T6) over a window of whole days in UTC.

    Attributes:
        first_day: The window's first day.
        last_day: Its last.
        active_days: The days with a run, an event or a claim.
        qualifying_events: The reported events that called for a counterfactual.
        answered_events: Those of them that got a claim.
        invocations: The claims that were registered, for any reason.
        resolved_claims: The claims that were resolved.
        changed_decisions: The claims that changed a decision.
        whole_window: Whether the ledger was already in use on the first day.
        simulated: Whether any of this was entered on a simulated clock.
    """

    first_day: date
    last_day: date
    active_days: int
    qualifying_events: int
    answered_events: int
    invocations: int
    resolved_claims: int
    changed_decisions: int
    whole_window: bool
    simulated: bool

    @property
    def trigger_recall(self) -> float | None:
        """The share of qualifying events that got a claim, or `None` if there were none."""
        return self.answered_events / self.qualifying_events if self.qualifying_events else None

    @property
    def resolved_per_active_day(self) -> float | None:
        """Resolved claims over active days, or `None` if there were none."""
        return self.resolved_claims / self.active_days if self.active_days else None

    @property
    def marks(self) -> list[dict[str, Any]]:
        """Each `measure` with its `value`, its pass `mark`, and whether it `passed`."""
        measures = (
            ("trigger recall", self.trigger_recall, LEAST_RECALL),
            ("resolved claims per active day", self.resolved_per_active_day, LEAST_RESOLVED_PER_DAY),
            ("changed decisions", self.changed_decisions, LEAST_CHANGED_DECISIONS),
        )
        return [
            {"measure": measure, "value": value, "mark": mark, "passed": value is not None and value >= mark}
            for measure, value, mark in measures
        ]

    @property
    def passed(self) -> bool:
        """Whether all three marks are met, over the whole of the window."""
        return self.whole_window and all(mark["passed"] for mark in self.marks)

    def to_dict(self) -> dict[str, Any]:
        """The audit as plain values."""
        days = {"first_day": str(self.first_day), "last_day": str(self.last_day)}
        return {**vars(self), **days, "marks": self.marks, "passed": self.passed}

    def __str__(self) -> str:
        lines = [
            f"Liveness, {self.first_day} to {self.last_day}{' (simulated days)' if self.simulated else ''}: "
            + ("passed" if self.passed else "not passed"),
            f"  {self.active_days} active days, {self.qualifying_events} qualifying events, "
            f"{self.invocations} claims, {self.resolved_claims} resolved",
        ]
        for mark in self.marks:
            value = "none" if mark["value"] is None else f"{mark['value']:.3g}"
            verdict = "met" if mark["passed"] else "missed"
            lines.append(f"  {mark['measure']}: {value} (at least {mark['mark']:g}: {verdict})")
        if not self.whole_window:
            lines.append("  The ledger is younger than the window, so it cannot pass yet.")
        return "\n".join(lines)


def liveness_audit(ledger: Place, days: int = WINDOW_DAYS, until: date | None = None) -> Liveness:
    """Trigger recall, resolved claims per active day and changed decisions, against their pass marks.

    Args:
        ledger: The ledger, or its path or URL.
        days: The length of the window.
        until: Its last day; by default today.
    """
    ledger = as_ledger(ledger, create=False)
    start, end = _window(ledger, days, until)
    active, qualifying, answered, decided = set[date](), set[str](), set[str](), set[str]()
    counts, simulated = Counter[str](), False
    for kind in ("episode", "event", "claim", "resolution", "decision"):
        for entry in _entries(ledger, kind, start, end):
            counts[kind] += 1
            simulated = simulated or bool(entry.simulated)
            content = entry.content if kind in ("event", "claim") else {}
            if kind in ("episode", "event", "claim"):
                active.add(entry.time.date())
            if content.get("qualifies"):
                qualifying.add(entry.key)
            if content.get("event") in qualifying:
                answered.add(content["event"])
            if kind == "decision" or content.get("decision_influenced"):
                decided.add(entry.key)
    first = next(ledger.chain.read(), None)
    return Liveness(
        first_day=start.date(),
        last_day=end.date(),
        active_days=len(active),
        qualifying_events=len(qualifying),
        answered_events=len(answered),
        invocations=counts["claim"],
        resolved_claims=counts["resolution"],
        changed_decisions=len(decided),
        whole_window=first is not None and first.time.date() <= start.date(),
        simulated=simulated,
    )


def usage_audit(ledger: Place, days: int | None = None, until: date | None = None) -> pd.DataFrame:
    """How often each `operation` and `route` was really called (T0), with its first and last use.

    What was never called is listed with 0 `calls`. With no `days`, the whole ledger counts.
    """
    ledger = as_ledger(ledger, create=False)
    start, end = _window(ledger, 1 if days is None else days, until)
    window = (None if days is None else start, None if days is None and until is None else end)
    uses: dict[tuple[str, str], list[Any]] = {("route", route): [0, None, None] for route in ROUTES}
    uses |= {(operation, ""): [0, None, None] for operation in _OPERATIONS.values()}
    for kind in ("call", *_OPERATIONS):
        for entry in _entries(ledger, kind, *window):
            call = entry.content if kind == "call" else {"operation": _OPERATIONS[kind]}
            use = uses.setdefault((call["operation"], call.get("route") or ""), [0, None, None])
            use[:] = use[0] + 1, use[1] or entry.recorded_at, entry.recorded_at
    table = pd.DataFrame([(*name, *use) for name, use in uses.items()])
    table.columns = ["operation", "route", "calls", "first", "last"]
    return table.assign(first=pd.to_datetime(table["first"], utc=True), last=pd.to_datetime(table["last"], utc=True))


def _window(ledger: Ledger, days: int, until: date | None) -> tuple[datetime, datetime]:
    moment = until or ledger.chain.now()
    if not isinstance(moment, date):
        raise QueryError(f"`until` is a datetime.date, not {until!r}")
    last = utc(moment).date() if isinstance(moment, datetime) else moment
    if not 1 <= days <= last.toordinal():
        raise QueryError(f"a window is at least 1 day long, and starts after the year 0; {days} days is not")
    return utc(datetime.combine(last - timedelta(days - 1), time.min)), utc(datetime.combine(last, time.max))


def _entries(ledger: Ledger, kind: str, start: datetime | None, end: datetime | None) -> Iterator[Entry]:
    return (entry for entry in ledger.chain.read(kind, since=start) if end is None or entry.time <= end)
