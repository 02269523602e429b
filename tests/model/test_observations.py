import numpy as np
import pandas as pd
import pytest

from cfprob import SCM, DataError, Dataset, QueryError, ask
from cfprob.model.observations import observe

MODEL = SCM.parse("x -> y")


@pytest.mark.parametrize(
    ("column", "domain"),
    [
        ([1, 1], "{0, 1}"),
        ([True, True], "{0, 1}"),
        (["Yes", "no"], "{0, 1}"),
        (["pro", "basic"], "{basic, pro}"),
        ([2, 7, None], "{2, 7}"),
        ([0.5, 1], "[-inf, inf]"),
        (list(range(20)), "[-inf, inf]"),
    ],
)
def test_an_undeclared_domain_comes_from_the_column(column, domain):
    model, _ = observe(MODEL, [Dataset(pd.DataFrame({"x": column, "y": 0}))])
    assert str(model.variables["x"].domain) == domain


def test_a_mechanism_may_name_labels_that_only_the_table_has():
    model = SCM.parse('variable plan\npaid = plan == "pro"')
    assert ask(model, "P(paid=1)", pd.DataFrame({"plan": ["pro", "basic", "basic", "pro"]})).point == pytest.approx(0.5)


def test_tally_keeps_empty_cells_and_drops_rows_of_no_weight():
    table = pd.DataFrame({"x": [1, 0, 1, 0], "y": [None, 1, None, 0], "n": [2, 3, 4, 0]})
    rows, weights = observe(MODEL, [Dataset(table, weight="n")])[1][0].tally()
    np.testing.assert_array_equal(rows, [[0, 1], [1, np.nan]])
    assert weights.tolist() == [3, 6]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [], "y": []}, {}, "empty"),
        ({"x": [0], "y": [1], "n": [-2]}, {"weight": "n"}, "negative"),
        ({"x": [0], "y": [1], "n": [0.5]}, {"weight": "n"}, "population=True"),
        ({"x": [0], "y": [1], "count": [1]}, {"weight": "counts"}, "did you mean 'count'"),
        ({"x": [0], "Y": [1]}, {}, "did you mean 'Y'"),
        ({"x": [0, 1], "y": [np.inf, 0.5]}, {}, "inf is not a finite number"),
        ({"x": [0], "y": [1]}, {"do": {"x": 1}}, "was forced to 1"),
        ({"x": [0], "y": [1]}, {"randomized": "z"}, "no variable 'z'"),
    ],
)
def test_a_bad_table_names_its_cause(columns, options, message):
    with pytest.raises(DataError, match=message):
        ask(MODEL, "E(y)", Dataset(pd.DataFrame(columns), **options))


def test_labels_are_compared_only_in_an_order_that_the_user_gave():
    levels = ["low"] * 3 + ["mid"] * 2 + ["high"] * 5
    model, table = SCM.parse("variable level"), pd.DataFrame({"level": levels})
    with pytest.raises(QueryError, match="no known order"):
        ask(model, "P(level >= mid)", table)
    ordered = table.astype(pd.CategoricalDtype(["low", "mid", "high"], ordered=True))
    assert ask(model, "P(level >= mid)", ordered).point == pytest.approx(0.7)
    assert ask(model.extend("level in {low, mid, high}"), "P(level >= mid)", table).point == pytest.approx(0.7)


def test_rank_noise_on_labels_of_no_declared_order_warns():
    table = pd.DataFrame({"x": [0, 1] * 30, "y": ["low", "mid", "high"] * 20})
    model, query = MODEL.extend("assume y has rank noise"), "P(y[x=0]=low | x=1, y=low)"
    assert any("ranked as {high, low, mid}" in warning for warning in ask(model, query, table).warnings)
    assert not any("ranked" in text for text in ask(model.extend("y in {low, mid, high}"), query, table).warnings)


def test_a_column_of_dates_is_refused():
    with pytest.raises(DataError, match="dates or times"):
        ask(MODEL, "E(y)", pd.DataFrame({"x": pd.date_range("2020-01-01", periods=2), "y": [0, 1]}))
