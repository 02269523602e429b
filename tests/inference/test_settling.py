import math

import pandas as pd
import pytest

from cfprob import SCM, ImpossibleEvidence, QueryError, ask, ask_each

RANGES = "x in [-9, 9]\nu in [-9, 9]\n"


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        (RANGES + "y = 2 * x + u", "E(y[x=0] | x=1, y=5)", 3),
        (RANGES + "y = 2 * x + u", "P(y[x=0] > 2 | x=1, y=5)", 1),
        (RANGES + "y = x * exp(u)", "E(y[x=3] | x=1, y=5)", 15),
        (RANGES + "y = 2 * x + u", "ate(x, y)", 2),
        (RANGES + "y = x + u\nz = x - u", "E(x | y=3, z=1)", 2),
        ("x in {0, 1}\nhidden u, w\ny = 2 * x + u + w", "E(y[x=0] | x=1, y=5)", 3),
        ("x in [0, 10]\ny = 2 * x", "E(x | y=3)", 1.5),
    ],
)
def test_equations_fix_an_outcome_whose_causes_have_no_law(text, query, expected):
    assert ask(SCM.parse(text), query).point == pytest.approx(expected)


@pytest.mark.parametrize("query", ["E(y[x=0] | y=5)", "P(y[x=0] = 2 | y=5)", "E(y[x=0] | x=1)", "E(y[x=0] > 0)"])
def test_an_outcome_that_still_rests_on_an_unknown_law_has_no_point(query):
    assert ask(SCM.parse(RANGES + "y = 2 * x + u"), query).point is None


@pytest.mark.parametrize(
    ("text", "query"),
    [
        (RANGES + "y = 2 * x + u", "E(y[x=0] | x=1, y=20)"),
        ("x in [0, 1]\nu in 0..5\ny = x + u", "E(y[x=0] | x=1, y=2.5)"),
        ("x in [0, 10]\ny = 2 * x\nz ~ Normal(y, 1)", "E(z | y=30)"),
    ],
)
def test_evidence_that_needs_a_value_outside_a_domain_is_impossible(text, query):
    with pytest.raises(ImpossibleEvidence, match="outside"):
        ask(SCM.parse(text), query)


def test_each_case_is_settled_or_refused_on_its_own():
    cases = pd.DataFrame({"x": [1, 1, 2], "y": [5, 20, 0]})
    with pytest.warns(UserWarning, match="1 of 3"):
        table = ask_each(SCM.parse(RANGES + "y = 2 * x + u"), "E(y[x=0])", cases)
    assert table.point.tolist() == pytest.approx([3, math.nan, -4], nan_ok=True)


def test_a_huge_observed_cause_with_no_law_does_not_drown_the_other_evidence():
    model = SCM.parse("x in [0, 1e12]\nz ~ Bernoulli(0.5)\ny ~ Normal(z + x / 1e9, 1)")
    assert ask(model, "P(z=1 | x=1e9, y=2)").point == pytest.approx(1 / (1 + math.exp(-0.5)), abs=0.015)


def test_softened_evidence_needs_a_law():
    with pytest.raises(QueryError, match="soften= needs the mechanism of 'x'"):
        ask(SCM.parse("x in [0, 100]\ny ~ Normal(x, 1)"), "E(y | x=50)", soften=0.5)
