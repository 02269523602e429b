import itertools

import pandas as pd
import pytest

from cfprob import SCM, ImpossibleEvidence, ModelError, QueryError
from cfprob.attribution import actual_causes, attribute_outcome, path_effects

ROCKS = """
suzy, billy in {0, 1}
suzy_hits = suzy
billy_hits = billy and not suzy_hits
bottle = suzy_hits or billy_hits
"""


def named(causes):
    return {tuple(cause.values): pytest.approx(cause.probability) for cause in causes}


def test_the_first_rock_is_the_cause_and_the_preempted_one_is_not():
    causes = actual_causes(SCM.parse(ROCKS), "bottle=1", {"suzy": 1, "billy": 1})
    assert named(causes) == {("suzy",): 1, ("suzy_hits",): 1}
    assert {(cause.held, cause.responsibility, cause.exact) for cause in causes} == {(("billy_hits",), 0.5, True)}


def test_in_a_vote_of_four_to_one_each_two_of_the_majority_are_a_cause():
    model = SCM.parse("a, b, c, d, e in {0, 1}\nwon = a + b + c + d + e >= 3")
    causes = actual_causes(model, "won", dict(zip("abcde", [1, 1, 1, 1, 0], strict=True)))
    assert set(named(causes)) == set(itertools.combinations("abcd", 2))


def test_an_unseen_cause_has_the_probability_of_its_contexts():
    model = SCM.parse("rain ~ Bernoulli(0.3)\nsprinkler ~ Bernoulli(0.4)\nwet = rain or sprinkler")
    expected = {("sprinkler",): 0.28 / 0.58, ("rain",): 0.18 / 0.58, ("rain", "sprinkler"): 0.12 / 0.58}
    assert named(actual_causes(model, "wet=1", {})) == expected
    with pytest.raises(ImpossibleEvidence):
        actual_causes(model, "wet=1", {"rain": 0, "sprinkler": 0})


def test_a_law_needs_a_coupling_and_then_gives_the_probability_of_necessity():
    model = SCM.parse("x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.8 if x else 0.3)")
    for explain in (actual_causes, attribute_outcome):
        with pytest.raises(ModelError, match="assume y has rank noise"):
            explain(model, "y=1", {"x": 1})
    assert named(actual_causes(model.extend("assume y has rank noise"), "y=1", {"x": 1})) == {("x",): 0.5 / 0.8}


def test_preemption_is_found_in_a_continuous_model_by_sampling():
    model = SCM.parse(
        "suzy ~ Normal(0, 1)\nbilly ~ Normal(0, 1)\nsuzy_hits = suzy > 0\n"
        "billy_hits = billy > 0 and not suzy_hits\nbottle = suzy_hits or billy_hits"
    )
    (cause,) = actual_causes(model, "bottle=1", {"suzy": 1.0, "billy": 2.0}, candidates=["suzy", "billy"])
    assert (cause.values, cause.held, cause.exact) == ({"suzy": 1.0}, ("billy_hits",), False)
    assert cause.alternative["suzy"] <= 0


def test_an_interaction_is_shared_as_shapley_values_say():
    model = SCM.parse("a ~ Normal(1, 1)\nb ~ Normal(0, 1)\nunrelated ~ Normal(0, 1)\ny ~ Normal(a * b, 1)")
    found = attribute_outcome(model, "y", pd.Series({"a": 3, "b": 2, "y": 6.5, "id": 7}))
    # v() = 0, v(a) = 0, v(b) = 2, v(a, b) = 6, and y's own noise adds 0.5 throughout.
    assert found.contributions.to_dict() == pytest.approx({"b": 4, "a": 2, "y": 0.5}, abs=0.05)
    assert found.contributions.sum() == pytest.approx(found.value - found.usual)
    assert list(found.contributions.index) == [label.get_text() for label in found.plot().get_yticklabels()]


def test_unseen_noise_is_shared_by_its_posterior():
    model = SCM.parse("a ~ Normal(0, 2)\ny ~ Normal(a, 1)")
    found = attribute_outcome(model, "y", {"y": 5})
    assert found.contributions.to_dict() == pytest.approx({"a": 4, "y": 1}, abs=0.1)


def test_each_path_of_a_linear_model_carries_the_product_of_its_weights():
    model = SCM.parse("x ~ Normal(0, 1)\na ~ Normal(2*x, 1)\nb ~ Normal(3*x + 5*a, 1)\ny ~ Normal(x + 7*a + 11*b, 1)")
    effects = path_effects(model, "x", "y")
    expected = {"xy": 1, "xay": 14, "xby": 33, "xaby": 110}
    assert {"".join(path): answer.point for path, answer in effects.paths.items()} == pytest.approx(expected)
    assert effects.total.point == pytest.approx(158)


def test_paths_through_a_recanting_witness_are_bounded_while_the_total_is_not():
    model = SCM.parse(
        "x ~ Bernoulli(0.5)\nl ~ Bernoulli(0.3 + 0.4*x)\nm ~ Bernoulli(0.1 + 0.8*l)\ny ~ Bernoulli(0.1 + 0.8*l*m)"
    )
    effects = path_effects(model, "x", "y")
    assert effects.table()["status"].tolist() == ["bounded", "bounded", "identified"]
    assert effects.total.point == pytest.approx(0.4 * 0.9 * 0.8)
    assert len(effects.plot().patches) == 3
    with pytest.raises(QueryError, match="did you mean 'x'"):
        path_effects(model, "X", "y")
