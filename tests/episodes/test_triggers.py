from datetime import date, datetime, timedelta

import pytest

import cfprob
from cfprob.episodes import Ledger, Router, Triggers, liveness_audit, pipeline, usage_audit
from tests.episodes.answers import probability


@pipeline()
def work(k=1):
    return 2 * k


def triggers_on(ledger, **options):
    return Triggers(Router(ledger, [work]), **options), work.using(ledger).record()


@pytest.mark.parametrize(
    ("kind", "qualifying", "ordinary", "trigger"),
    [
        ("change", {"reverted": True}, {}, "postmortem"),
        ("outcome", {"forecast": (3, 4)}, {"forecast": (1, 2)}, "surprise"),
        ("ab_test", {}, None, "pre-decision"),
        ("improvement", {}, None, "credit"),
        ("decision", {"reversible": False}, {"cost": 0.5}, "pre-decision"),
        ("plans", {"utilities": {"a": 100, "b": 10, "c": 97}}, {"utilities": [100, 80]}, "pre-decision"),
        ("uncertainty", {"interval": (0, 1)}, {"interval": (0, 0.1)}, "ad-hoc"),
    ],
)
def test_each_kind_of_event_calls_the_router_only_when_it_qualifies(ledger, kind, qualifying, ordinary, trigger):
    triggers, episode = triggers_on(ledger)
    event = triggers.report(kind, episode, {"k": 3}, **qualifying)
    assert (event.claim.trigger, event.claim.event, event.claim.factual_episode) == (trigger, event.id, episode.id)
    assert event.claim.estimate.point == (None if kind == "ab_test" else 6)
    if ordinary is not None:
        assert not triggers.report(kind, episode, {"k": 3}, **ordinary).qualifies
    assert len(ledger.claims()) == 1


def test_uncertainty_qualifies_only_when_the_replay_is_cheap(ledger):
    triggers, episode = triggers_on(ledger, cheap_seconds=0)
    assert not triggers.report("uncertainty", episode, {"k": 3}, interval=(0, 1)).qualifies


def test_the_host_can_replace_a_rule(ledger):
    triggers, episode = triggers_on(ledger, rules={"improvement": lambda episode, gain: gain > 1})
    assert [triggers.report("improvement", episode, {"k": 3}, gain=gain).qualifies for gain in (0, 2)] == [False, True]


def test_a_misspelt_kind_or_fact_is_refused_and_not_entered(ledger):
    triggers, episode = triggers_on(ledger)
    with pytest.raises(cfprob.QueryError, match="did you mean 'decision'"):
        triggers.report("decisions", episode)
    with pytest.raises(cfprob.QueryError, match="failed, reverted"):
        triggers.report("change", episode, revertd=True)
    assert not list(ledger.chain.read("event"))


def test_the_liveness_audit_counts_only_its_window():
    now = datetime(2026, 3, 1, 9)
    ledger = Ledger(":memory:", clock=lambda: now)
    triggers, episode = triggers_on(ledger)
    old = triggers.report("improvement", episode, {"k": 2}).claim
    ledger.note_decision(old.id, "kept k")
    for change in ({"k": 2}, {"k": 3}, {"k": 4}, {"no_such_setting": 1}):
        now += timedelta(days=4)
        event = triggers.report("improvement", episode, change)
        if event.claim:
            claim = triggers.router.resolve(event.claim.id)
    assert "no setting" in event.missed_because

    audit = liveness_audit(ledger)
    assert (audit.first_day, audit.last_day, audit.active_days) == (date(2026, 3, 4), date(2026, 3, 17), 4)
    assert [mark["value"] for mark in audit.marks] == [0.75, 0.75, 0]
    assert (audit.passed, audit.simulated, audit.whole_window) == (False, True, True)

    by_hand = ledger.record(probability(0.5), event=event.id)
    ledger.resolve(by_hand.id, 1)
    ledger.note_decision(claim.id, "raised k")
    assert liveness_audit(ledger).passed
    assert not liveness_audit(ledger, days=18).passed
    assert liveness_audit(ledger, days=1, until=date(2026, 3, 1)).invocations == 1


def test_an_unused_ledger_fails_the_audit(ledger):
    audit = liveness_audit(ledger)
    assert (audit.passed, audit.trigger_recall, audit.simulated, audit.whole_window) == (False, None, False, False)


def test_the_usage_audit_lists_what_was_and_was_not_called(ledger):
    triggers, episode = triggers_on(ledger)
    for kind in ("improvement", "improvement", "ab_test"):
        triggers.report(kind, episode, {"k": 3})
    assert ledger.counted(probability, "ask")(0.5).point == 0.5
    calls = usage_audit(ledger).set_index(["operation", "route"])["calls"]
    assert calls["route"].to_dict() == {"replay": 2, "logged_ab": 0, "scm": 0, "llm_structured": 0, "abstain": 1}
    assert (calls["ask", "scm"], calls["replay", ""], calls["record claim", ""], calls["resolve claim", ""]) == (
        1,
        1,
        3,
        0,
    )
