from fractions import Fraction

import pytest

from cfprob.evaluation.oracle.binary_models import Chance, Query, Rule, Tendency
from cfprob.evaluation.oracle.hidden_inputs import all_runs
from cfprob.evaluation.oracle.response_types import truth_of

NOISY_OR = (Chance("x", 50), Chance("a", 80), Chance("b", 30), Rule("y", ({"x": 1, "a": 1}, {"b": 1})))
NECESSITY = Query("y", {"x": 0}, {"x": 1, "y": 1})


def test_the_three_rungs_match_their_closed_forms():
    assert truth_of(NOISY_OR, Query("x", {}, {"y": 1})).lower == Fraction(86, 86 + 30)
    assert truth_of(NOISY_OR, Query("y", {"x": 0})).lower == Fraction(3, 10)
    assert truth_of(NOISY_OR, NECESSITY).lower == Fraction(30, 86)


def test_impossible_evidence_has_no_answer():
    assert truth_of(NOISY_OR, Query("y", {"x": 0}, {"b": 1, "y": 0})) is None


@pytest.mark.parametrize(("untreated", "treated"), [(30, 80), (80, 30), (55, 55), (15, 90), (60, 35)])
def test_an_unknown_coupling_gives_the_frechet_bounds(untreated, treated):
    truth = truth_of((Chance("x", 45), Tendency("y", ("x",), (untreated, treated))), NECESSITY)
    assert truth.lower == Fraction(max(0, untreated + treated - 100), treated)
    assert truth.upper == Fraction(min(untreated, treated), treated)


def test_a_hidden_cause_gives_manskis_bounds_and_leaves_the_single_case_open():
    model = (Chance("x", 35), Tendency("y", ("x",), (20, 70), confounded=True))
    truth = truth_of(model, Query("y", {"x": 1}))
    assert (truth.lower, truth.upper, truth.status) == (Fraction(245, 1000), Fraction(895, 1000), "bounded")
    assert truth_of(model, NECESSITY).status == "not_identified"
    assert truth_of(model, Query("y", {}, {"x": 1})).status == "identified"


def test_every_combination_of_hidden_inputs_is_run():
    runs = all_runs(lambda x, a, b: x * a + b, {"a": (1, 2), "b": (0, 1)}, 1, 10)
    assert [(run.factual, run.imagined) for run in runs] == [(1, 10), (2, 11), (2, 20), (3, 21)]
