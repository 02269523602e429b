"""The scorecard's rows that come from a ledger of real claims."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from cfprob.evaluation.figures import Figure, wilson
from cfprob.files.reading import FilePath

if TYPE_CHECKING:
    from cfprob.episodes.ledger import Ledger

RECALL_LABEL = "Trigger recall"
COVERAGE_LABEL = "Coverage of 80% intervals"


@dataclass(frozen=True)
class LiveUse:
    """`unmet` lists the liveness audit's missed marks, other than recall. The defaults stand for having no ledger."""

    recall: Figure = Figure(RECALL_LABEL, note="needs a ledger")
    coverage: Figure = Figure(COVERAGE_LABEL, note="needs a ledger")
    unmet: tuple[str, ...] = ()
    invocations: int = 0
    resolved: int = 0
    resolved_by_model: int = 0


def live_use(ledger: Ledger | FilePath, until: date | None) -> LiveUse:
    from cfprob.episodes.audits import liveness_audit
    from cfprob.episodes.ledger import Ledger
    from cfprob.episodes.ledger.claim import TIERS

    if not isinstance(ledger, Ledger):
        with Ledger(ledger, create=False) as opened:
            return live_use(opened, until)
    audit, scores = liveness_audit(ledger, until=until), ledger.scores()
    window = f"{audit.first_day} to {audit.last_day}{', on a simulated clock' if audit.simulated else ''}"
    recall = Figure(RECALL_LABEL, note=f"no qualifying event from {window}")
    if audit.qualifying_events:
        recall = _share(RECALL_LABEL, audit.answered_events, audit.qualifying_events, window)

    # A replay or a logged twin covers its own result, which says nothing of calibration. Tiers are never pooled.
    forecasts = scores[~scores["route"].isin(("replay", "logged_ab")) & (scores["intervals"] > 0)]
    coverage = Figure(COVERAGE_LABEL, note="no resolved claim has an 80% interval, other than from replays and logs")
    if tier := next((tier for tier in TIERS if (forecasts["tier"] == tier).any()), None):
        best = forecasts[forecasts["tier"] == tier]
        held = round((best["coverage80"] * best["intervals"]).sum())
        coverage = _share(COVERAGE_LABEL, held, int(best["intervals"].sum()), f"{tier} resolutions of forecasts")

    unmet = [
        f"{mark['measure']}: needs at least {mark['mark']:g} from {window}"
        for mark in audit.marks
        if not mark["passed"] and mark["measure"] != RECALL_LABEL.casefold()
    ]
    if not audit.whole_window:
        unmet.append(f"live use: the ledger must cover the whole audit, from {window}")
    if audit.simulated:
        unmet.append("live use: the audit needs real days, and these were entered on a simulated clock")
    scores = scores[scores["miss_rate"].notna()]  # An abstention claims nothing, so resolving it tests nothing.
    modelled = scores[scores["route"] == "scm"]
    return LiveUse(
        recall,
        coverage,
        tuple(unmet),
        audit.invocations,
        int(scores["resolved"].sum()),
        int(modelled["resolved"].sum()),
    )


def _share(label: str, count: int, total: int, note: str) -> Figure:
    return Figure(label, count / total, wilson(count / total, total), total, note=note)
