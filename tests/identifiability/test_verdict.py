import json

import pandas as pd
import pytest

from cfprob import SCM, Dataset, ImpossibleEvidence, QueryError
from cfprob.identifiability.verdict import identify
from tests.identifiability.response_models import query_text, random_model, random_query, regimes_for
from tests.shared_data import reference_cases

BOW = SCM.parse("x -> y\nx <-> y")


@pytest.mark.parametrize("case", reference_cases("identification.json"))
def test_verdicts_match_the_literature(case):
    verdict = identify(SCM.parse(case["model"]), case["query"])
    assert verdict.identifiable == case["identifiable"]
    assert (verdict.formula is not None, verdict.obstacle is None) == (case["identifiable"],) * 2


@pytest.mark.parametrize("rung", [2, 3])
def test_verdicts_agree_with_the_rank_test(rung):
    outcomes = set()
    for seed in range(60):
        model, regimes = random_model(seed), regimes_for(random_model(seed), seed)
        outcome, given = random_query(model, seed, rung)
        experiments = [dict(do) for do in regimes if do]
        text = query_text(outcome, given)
        verdict = identify(SCM.parse(model.text), text, experiments=experiments, observational=() in regimes)
        assert verdict.identifiable == model.passes_rank_test(outcome, given, regimes), (model.text, text, regimes)
        outcomes.add(verdict.identifiable)
    assert outcomes == {True, False}


def test_the_front_door_formula_is_the_textbook_one():
    verdict = identify(SCM.parse("x -> m -> y\nx <-> y"), "P(y[x=1]=1)")
    assert verdict.formula == "sum_{m} P(m | x=1) * sum_{x} P(x) * P(y=1 | x, m)"
    assert verdict.latex == r"\sum_{m} P(m \mid x=1) \, \sum_{x} P(x) \, P(y=1 \mid x, m)"


def test_a_hidden_variable_is_projected_out():
    assert not identify(SCM.parse("hidden u\nu -> x -> y\nu -> y"), "ate(x, y)")
    assert identify(SCM.parse("hidden m\nx -> m -> y"), "P(y[x=1]=1)").formula == "P(y=1 | x=1)"


def test_a_query_that_sets_a_hidden_variable_names_it():
    obstacle = identify(SCM.parse("hidden m\nx -> m -> y\nx -> y"), "nde(x, m, y)").obstacle
    assert (obstacle.kind, obstacle.variables) == ("unobserved", ("m",))


def test_a_hedge_lists_its_edges():
    obstacle = identify(SCM.parse("z -> x -> y\nx <-> y"), "ate(x, y)").obstacle
    assert (obstacle.kind, obstacle.edges) == ("hedge", ("x -> y", "x <-> y"))


def test_an_experiment_identifies_an_effect_but_not_who_benefits():
    assert identify(BOW, "P(y[x=1]=1)", experiments=["x"]).formula == "P(y=1 | do(x=1))"
    assert identify(BOW, "pns(x, y)", experiments=["x"]).obstacle.kind == "cross_world"


def test_one_arm_identifies_only_its_own_value():
    assert identify(BOW, "P(y[x=1]=1)", experiments=[{"x": 1}])
    assert not identify(BOW, "ate(x, y)", experiments=[{"x": 1}])


def test_an_experiment_on_another_variable_can_stand_in():
    model = SCM.parse("z -> x -> y\nz <-> x\nz <-> y")
    assert not identify(model, "ate(x, y)")
    assert identify(model, "ate(x, y)", experiments=["z"])


def test_tables_on_different_variables_combine():
    tables = [pd.DataFrame({"x": [0, 1], "m": [0, 1]}), pd.DataFrame({"m": [0, 1], "y": [0, 1]})]
    assert identify(SCM.parse("x -> m -> y"), "ate(x, y)", tables)
    assert identify(SCM.parse("x -> m -> y\nx -> y"), "ate(x, y)", tables).obstacle.kind == "unrecorded"
    assert identify(BOW, "ate(x, y)", Dataset(pd.DataFrame({"x": [0, 1], "y": [0, 1]}), randomized="x"))


@pytest.mark.parametrize("query", ["E(y[x=1] - y[x=0])", "pns(x, y) - P(y[x=1]=0, y[x=0]=1)"])
def test_what_is_not_identified_can_cancel(query):
    assert identify(SCM.parse("x -> y"), query)


def test_a_continuous_covariate_is_integrated_over():
    model = SCM.parse("age in [0, 120]\ny in [0, 1]\nage -> x -> y\nage -> y")
    assert identify(model, "E(y[x=1])").formula == "integral_{age} P(age) * E(y | age, x=1)"


def test_latex_renders_whatever_the_names_are():
    from matplotlib.mathtext import MathTextParser

    model = SCM.parse("plan in {basic, pro}\n`a_b %$ {c}` -> plan -> y\n`a_b %$ {c}` -> y")
    latex = identify(model, "P(y[plan=pro] >= 1) / E(y)").latex
    assert r"\mathit{pro}" in latex
    assert MathTextParser("path").parse(f"${latex}$").width > 0


def test_the_record_and_the_text_say_the_same():
    verdict = identify(BOW, "ate(x, y)")
    assert json.loads(verdict.to_json())["obstacle"]["variables"] == ["x", "y"]
    assert "NOT IDENTIFIABLE" in str(verdict) and verdict.obstacle.description in str(verdict)


def test_bad_input_names_its_cause():
    with pytest.raises(QueryError, match="did you mean 'x'"):
        identify(BOW, "ate(x, y)", experiments=["X"])
    with pytest.raises(QueryError, match="outside the domain"):
        identify(BOW, "ate(x, y)", experiments=[{"x": 7}])
    with pytest.raises(ImpossibleEvidence):
        identify(SCM.parse("x -> m -> y"), "P(y=1 | m[x=1]=0, x > 0, m=1)")
