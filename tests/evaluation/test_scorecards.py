import json
from datetime import UTC, date, datetime, timedelta
from functools import cache
from html.parser import HTMLParser

import pytest

from cfprob.episodes import Ledger, Router, Triggers, pipeline
from cfprob.errors import QueryError
from cfprob.evaluation import build_scorecard, evaluate
from tests.episodes.answers import distribution
from tests.evaluation.standard_suites import from_key, suite

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\x1b[2J\ud800"
LAST_DAY = date(2026, 3, 14)


@cache
def reports(solver=None):
    return tuple(evaluate(suite(name), solver or from_key(suite(name))) for name in ("t1", "t2", "t3"))


@pipeline()
def work(k=1):
    return 2 * k


def live_ledger(forecasts=10, days=14, path=":memory:", simulated=False):
    """A replay on each day, one missed trigger, one changed decision, and forecasts of which four in five hold."""
    now = datetime(2026, 3, 14, 9, tzinfo=UTC) - timedelta(days)
    ledger = Ledger(path, clock=(lambda: now) if simulated else None)
    ledger.chain.now = lambda: now  # Stands in for the real clock.
    for _ in range(days):
        now += timedelta(1)
        triggers, episode = Triggers(Router(ledger, [work])), work.using(ledger).record()
        claim = triggers.router.resolve(triggers.report("improvement", episode, {"k": 2}).claim.id)
    triggers.report("improvement")
    ledger.note_decision(claim.id, "raised k")
    for index in range(forecasts):
        ledger.resolve(ledger.record(distribution(range(11))).id, 5 if index % 5 else 50)
    return ledger


def card(ledger, **options):
    return build_scorecard(reports(), baseline=reports("random")[1], ledger=ledger, until=LAST_DAY, **options)


def test_what_was_not_measured_says_so_and_holds_the_rating_back():
    bare = build_scorecard(reports())
    assert (len(bare.rows), bare.rating, bare.passed) == (9, "NARROW", True)
    unmeasured = [name for name, row in json.loads(bare.to_json())["rows"].items() if not row["measured"]]
    assert unmeasured == ["trigger_recall", "tool_lift", "coverage"]
    assert all(row.interval for name, row in bare.rows.items() if name not in unmeasured)
    assert ["not measured" in need for need in bare.missing] == [True] * 3
    assert str(build_scorecard([])).count("not measured") == 9


def test_failing_t1_is_absent_unless_counterfactuals_are_in_live_use():
    assert build_scorecard(reports("random")).rating == "ABSENT"
    assert build_scorecard(reports("random"), ledger=live_ledger(), until=LAST_DAY).rating == "NARROW"


def test_a_shortened_suite_earns_no_rating():
    short = suite("t1", size=2)
    assert build_scorecard([evaluate(short, from_key(short))]).rating == "ABSENT"


def test_the_ledger_gives_recall_and_coverage_without_its_replays(tmp_path):
    live_ledger(path=tmp_path / "claims.db").close()
    operational = card(tmp_path / "claims.db")
    assert (operational.rows["trigger_recall"].value, operational.rows["coverage"].value) == (14 / 15, 0.8)
    assert operational.rating == "OPERATIONAL"
    assert "30 resolved claims; the ledger has 24" in operational.missing


def test_simulated_days_earn_no_operational_rating():
    simulated = card(live_ledger(simulated=True))
    assert (simulated.rating, len(simulated.missing)) == ("NARROW", 1)
    assert "simulated" in simulated.missing[0]


def test_logged_twins_and_abstentions_pad_neither_coverage_nor_the_count_of_claims():
    ledger = live_ledger()
    episode, router = work.using(ledger).record(), Router(ledger, [work])
    work.using(ledger)(k=3)
    for k in (3, 4):
        router.resolve(ledger.record(router.ask(episode, {"k": k}, skip="replay")).id)
    assert ledger.claims()["route"].tolist()[-2:] == ["logged_ab", "abstain"]
    padded = card(ledger)
    assert (padded.rows["coverage"].value, padded.rows["coverage"].items) == (0.8, 10)
    assert "30 resolved claims; the ledger has 25" in padded.missing


def test_a_ledger_younger_than_the_audit_is_not_enough():
    young = card(live_ledger(days=7))
    assert (young.rating, len(young.missing)) == ("NARROW", 1)


def test_strong_needs_thirty_claims_and_a_solver_that_learns():
    ledger = live_ledger(forecasts=30)
    assert card(ledger).rating == "OPERATIONAL"
    assert (card(ledger, learns=True).rating, card(ledger, learns=True).missing) == ("STRONG", ())


def test_tool_lift_needs_a_real_gain_over_a_baseline_that_ran_on_the_same_suite():
    def lift(baseline):
        return build_scorecard(reports(), baseline=baseline).rows["tool_lift"]

    assert (lift(reports()[1]).value, lift(reports()[1]).met) == (0, False)
    assert lift(evaluate(suite("t2"), lambda question: 1 / 0)).value is None
    with pytest.raises(QueryError, match="one suite"):
        lift(evaluate(suite("t2", size=6), "random"))


def test_a_solvers_text_stays_text_on_the_page_and_in_the_terminal():
    def solver(question):
        if question.id == suite("t1").items[0].question.id:
            raise ValueError(HOSTILE)
        return HOSTILE

    solver.__name__ = HOSTILE
    report = evaluate(suite("t1"), solver)
    for shown in (report, build_scorecard([report])):
        tags, texts, parser = [], [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.extend([tag, *dict(attributes)])
        parser.handle_data = texts.append
        parser.feed(shown.to_html().encode().decode())
        assert "svg" in tags
        assert not {"script", "img", "link", "src", "href", "onerror"} & set(tags)
        assert sum("<script>alert(1)</script>" in text for text in texts) > 12
        assert shown._repr_html_() in shown.to_html()
        assert "\x1b" not in str(shown)
