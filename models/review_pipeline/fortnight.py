"""Fourteen simulated days of the payment screen, with a claim registered and then resolved on each.

Run it with `python models/review_pipeline/fortnight.py [LEDGER]`. The days, payments and reviews are all simulated,
so the audit at the end shows that the machinery works, and not that anyone uses it.
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
from screening import payments_of, screen

import cfprob
from cfprob.episodes import Router, Triggers, edges, liveness_audit, replay_each, state_edge

DAYS = 14
LEARNING_DAY = 7
DECISION_DAY = 10
# Arm B raises the threshold by one of these, in turn.
RAISES = (0.1, 0.2, 0.3, 0.15, 0.25)
# Before there is a fitted model, a guess at how the threshold matters. A day's luck is the same in both worlds, so
# all the doubt about the other world comes from the slope.
GUESS = """
threshold ~ Uniform(0, 1)
luck ~ Normal(0, 500)
slope ~ Normal(300, 1000)
net = slope * threshold + luck
"""


def live_through(place):
    day = 1
    first_morning = datetime.now(UTC) - timedelta(DAYS - 1)
    ledger = cfprob.Ledger(place, clock=lambda: first_morning + timedelta(day - 1))
    run = screen.using(ledger)
    router = Router(ledger, [screen], models={"screen": cfprob.load(Path(__file__).with_name("screen.scm"))})
    state_edge(
        ledger, "screen", "threshold", "net", provenance="read from the code; its shape is a guess", confidence=0.7
    )
    threshold, episodes = 0.2, []

    for day in range(1, DAYS + 1):
        episodes.append(episode := run.record(day, payments_of(day), threshold=threshold))
        arm_b = {"threshold": round(threshold + RAISES[day % len(RAISES)], 2)}
        if day == 4:
            run(day, payments_of(day), **arm_b)  # A shadow run on the same payments gives a gold pair.
        if day == LEARNING_DAY:
            router.learn("screen")

        # Predict arm B before it runs, then run it on the frozen day and score the prediction.
        prediction = Triggers(router, assume=GUESS if day > 1 else False).report("ab_test", episode, arm_b).claim
        router.resolve(prediction.id)

        if day == 5:
            # Another classifier flags payments that nobody reviewed, so the replay can only give bounds.
            Triggers(router).report("plans", episode, {"classifier": "no_haste"}, utilities=[600, 590])
        if day == DECISION_DAY:
            threshold = decide(router, episodes, threshold)
    return ledger


def decide(router, episodes, threshold, stricter=0.5):
    """The plan was to keep the threshold and hire more reviewers. Replays may show a better one."""
    change = {"threshold": stricter}
    claim = Triggers(router).report("decision", episodes[-1], change, reversible=False).claim
    router.resolve(claim.id)
    reruns = replay_each(router.pipelines["screen"], episodes, change)
    gain = pd.Series([rerun.answer.point - rerun.episode.outcome for rerun in reruns]).mean()
    if gain <= 0:
        return threshold
    router.ledger.note_decision(
        claim.id, f"Raised the threshold to {stricter} and hired nobody: {gain:.0f} more a day."
    )
    return stricter


if __name__ == "__main__":
    place = sys.argv[1] if len(sys.argv) > 1 else "review.db"
    if Path(place).exists():
        sys.exit(f"{place} exists, and a simulation needs a ledger of its own; name a new file")
    ledger = live_through(place)
    claims = ledger.claims()
    columns = ["query", "route", "identifiability", "point", "low80", "high80", "observed"]
    for table in (claims[columns], ledger.scores(), edges(ledger).drop(columns="missed_claims")):
        print(table.to_string(index=False, na_rep="", float_format="{:.4g}".format), end="\n\n")
    print("Both models are straight lines, and the net peaks at a threshold near 0.5, so some claims miss.\n")
    print(*claims["decision"].dropna(), liveness_audit(ledger), sep="\n\n")
