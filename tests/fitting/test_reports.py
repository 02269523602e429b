import json

import numpy as np
import pytest

from cfprob import SCM, fit

ROWS = SCM.parse("""
    a ~ Normal(0, 1)
    b ~ Bernoulli(sigmoid(a))
    c ~ Normal(b + a**2, 1)
    d ~ Normal(c, 0.2 + abs(c) / 2)
""").sample(1500)
RIGHT = "a -> b\na, b -> c -> d"


def test_a_right_graph_passes_and_is_scored():
    report = fit(SCM.parse(RIGHT), ROWS).report()
    assert report.warnings == () and len(report.independences) == 2
    # The expected log density of a standard normal.
    assert report.to_frame().loc["c", "held_out_score"] == pytest.approx(-np.log(2 * np.pi * np.e) / 2, abs=0.05)
    assert json.loads(json.dumps(report.to_dict()))["variables"][3]["family"] == "scaled"


def test_a_missing_edge_is_found_even_with_no_correlation():
    report = fit(SCM.parse("a -> b -> c -> d"), ROWS).report()
    assert [str(claim) for claim in report.independences if not claim.holds] == ["c is independent of a given b"]
    assert "an edge or a hidden cause may be missing" in str(report)


def test_too_plain_a_family_leaves_residuals_that_depend_on_the_parents():
    lines = fit(SCM.parse(RIGHT), ROWS, "linear").report().to_frame()
    assert lines["residuals_independent"].tolist() == [None, True, False, False]
