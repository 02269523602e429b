import math

import numpy as np
import pytest
from scipy.stats import norm

from cfprob.answer import Answer
from tests.episodes.answers import bounded, distribution, probability

STANDARD_NORMAL = norm.ppf((np.arange(4000) + 0.5) / 4000)


def resolution(ledger, answer, observed, **options):
    return ledger.resolve(ledger.record(answer).id, observed, **options).resolution


def test_a_probability_gets_brier_and_log_scores(ledger):
    scored = resolution(ledger, probability(0.8), 0)
    assert (scored.brier, scored.log_score) == pytest.approx((0.64, math.log(5)))
    assert not scored.missed
    wrong = resolution(ledger, probability(1.0), 0)
    assert wrong.missed
    assert 30 < wrong.log_score < math.inf


@pytest.mark.parametrize("z", [0.0, 0.7, -2.5])
def test_crps_matches_the_closed_form_for_a_normal(ledger, z):
    closed_form = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / math.sqrt(math.pi)
    scored = resolution(ledger, distribution(STANDARD_NORMAL), z)
    assert scored.score == pytest.approx(closed_form, rel=1e-3)
    assert (scored.covered, scored.missed, scored.brier) == (abs(z) < 1.28, abs(z) > 1.28, None)


def test_bounds_get_no_proper_score_but_can_miss(ledger):
    held, missed = resolution(ledger, bounded(0.2, 0.6), 0.5), resolution(ledger, bounded(0.2, 0.6), 0.7)
    assert (held.score, held.brier, held.missed, missed.missed) == (None, None, False, True)


def test_an_abstention_earns_no_coverage(ledger):
    nothing = Answer(query="E(y)", status="not_identified", bounds=(0, 1), range=(0, 1), interval80=(0, 1), method="")
    scored = resolution(ledger, nothing, 0.5)
    assert (scored.covered, scored.missed, scored.score) == (None, None, None)


def test_scores_are_kept_apart_by_route_and_tier(ledger):
    for route, chance, method in [("scm", 0.9, "replay"), ("scm", 0.7, "replay"), ("scm", 0.5, "observed")]:
        resolution(ledger, probability(chance, route=route), 1, method=method)
    resolution(ledger, probability(0.0, route="logged_ab"), 1, method="replay")
    ledger.record(probability(0.1))
    table = ledger.scores(by="route").set_index(["route", "tier"])
    assert table["resolved"].to_dict() == {("logged_ab", "gold"): 1, ("scm", "bronze"): 1, ("scm", "gold"): 2}
    assert table["brier"].tolist() == pytest.approx([1.0, 0.25, 0.05])
    assert ledger.scores(by="tier")["resolved"].tolist() == [1, 3]


def test_calibration_tells_an_honest_route_from_an_overconfident_one(ledger):
    honest, narrow = distribution(STANDARD_NORMAL), distribution(STANDARD_NORMAL / 3, route="llm_structured")
    for observed in STANDARD_NORMAL[20::40]:
        resolution(ledger, honest, observed)
        resolution(ledger, narrow, observed)
    for happened in (1, 1, 1, 0):
        resolution(ledger, probability(0.72), happened)
    coverage = ledger.scores().set_index("route")["coverage80"]
    assert coverage.to_dict() == pytest.approx({"scm": 0.8, "llm_structured": 2 * norm.cdf(1.2816 / 3) - 1}, abs=0.015)
    table = ledger.calibration()
    curve = table.query("route == 'scm' and kind == 'central'")
    assert curve["observed"].tolist() == pytest.approx(np.arange(1, 10) / 10, abs=0.021)
    assert table.query("kind == 'probability'")[["stated", "observed", "count"]].values.tolist() == [[0.72, 0.75, 4]]
