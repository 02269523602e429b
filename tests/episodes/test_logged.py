import numpy as np
import pandas as pd
import pytest

import cfprob
from cfprob.episodes import ABTest, compare, log_episode, outside, pipeline


def logged(ledger, outcome, scorer="new", inputs="monday", seed=1, **more):
    config = {"scorer": scorer, "k": more.pop("k", 3)}
    return log_episode(ledger, "rank", outcome, config=config, inputs={"queries": inputs}, seed=seed, **more)


def test_runs_are_graded_and_never_pooled(ledger):
    factual = logged(ledger, 0.5, scorer="old")
    logged(ledger, 0.6)
    logged(ledger, 0.7, seed=2), logged(ledger, 0.9, seed=3)
    logged(ledger, 0.1, inputs="tuesday"), logged(ledger, 0.2, code_version="later")
    logged(ledger, 0.0, k=9)
    tiers = compare(ledger, factual.id, {"scorer": "new"})
    outcomes = [(tier, found.outcomes) for tier, found in tiers.items()]
    assert outcomes == [("gold", [0.6]), ("silver", [0.7, 0.9]), ("bronze", [0.1, 0.2])]
    assert [found.answer.point for found in tiers.values()] == [0.6, pytest.approx(0.8), None]
    assert [found.answer.rung for found in tiers.values()][:2] == [3, 2]
    # Student's t with one degree of freedom has its 97.5% point at 12.706.
    assert tiers["silver"].answer.confidence_interval == pytest.approx((0.8 - 1.2706, 0.8 + 1.2706), abs=1e-4)


def test_twins_that_disagree_are_not_gold(ledger):
    factual = logged(ledger, 0.5, scorer="old")
    logged(ledger, 0.6), logged(ledger, 0.8)
    assert list(compare(ledger, factual, {"scorer": "new"})) == ["silver"]


def test_runs_logged_with_no_inputs_or_seed_do_not_match_on_them(ledger):
    bare = [log_episode(ledger, "bare", 1.0, config={"k": k}) for k in (1, 2)]
    unseeded = [log_episode(ledger, "unseeded", 1.0, config={"k": k}, inputs={"day": 1}) for k in (1, 2)]
    assert list(compare(ledger, bare[0], {"k": 2})) == ["bronze"]
    assert list(compare(ledger, unseeded[0], {"k": 2})) == ["silver"]


def test_a_service_that_answered_differently_spoils_the_pair(ledger):
    prices = iter([10, 10, 12])
    price = outside(lambda: next(prices))
    cost = pipeline(ledger)(lambda units=1: units * price())
    factual, _, _ = cost.record(), cost(2), cost(3)
    assert [list(compare(ledger, factual, {"units": units})) for units in (2, 3)] == [["gold"], ["silver"]]


def test_cookie_cats_identifies_the_average_and_only_bounds_one_player(shared_data):
    path = shared_data / "tables" / "cookie_cats.csv"
    test = ABTest(path, arm="version", outcome="retention_7")
    early, late = pd.read_csv(path).groupby("version")["retention_7"].mean()
    average = test.average("gate_40", "gate_30")
    assert average.point == pytest.approx(0.1820 - 0.1902, abs=1e-4)
    assert average.confidence_interval[0] < average.point < average.confidence_interval[1] < 0
    stayed, left = (test.case("gate_30", outcome, instead="gate_40") for outcome in (True, False))
    assert (stayed.status, stayed.point, stayed.route) == ("bounded", None, "logged_ab")
    # Fréchet's bounds on the joint law of the two arms.
    assert stayed.bounds == pytest.approx((0, late / early), abs=1e-6)
    assert left.bounds == pytest.approx((0, late / (1 - early)), abs=1e-6)


def test_a_continuous_outcome_gives_the_average_and_no_point_for_one_case():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"arm": ["a", "b"] * 200, "spend": generator.uniform(0, 10, 400)})
    test, means = ABTest(table, "arm", "spend", outcome_range=(0, 10)), table.groupby("arm")["spend"].mean()
    assert test.average("b", "a").point == pytest.approx(means["b"] - means["a"])
    assert test.case("a", table["spend"][0], instead="b").point is None


def test_a_misspelt_arm_or_column_is_named():
    table = pd.DataFrame({"arm": ["a", "b"], "won": [0, 1]})
    with pytest.raises(cfprob.DataError, match="did you mean 'won'"):
        ABTest(table, "arm", "wonn")
    with pytest.raises(cfprob.QueryError, match="its arms are a, b"):
        ABTest(table, "arm", "won").average("c", "a")
    stray = pd.DataFrame({"arm": ["a", "b", "b*"], "won": [0, 1, 1]})
    assert "['b*']" in ABTest(stray, "arm", "won").average("b", "a").warnings[-1]
