import numpy as np
import pandas as pd
import pytest

from cfprob import SCM, DataError, Dataset, ModelError, ModelRefuted, ask, do, fit, knockout

TRUTH = SCM.parse("z ~ Normal(0, 1)\nx ~ Normal(z, 1)\ny ~ Normal(2 * x - z, 1)")
GRAPH = SCM.parse("z -> x\nx, z -> y")
ROWS = TRUTH.sample(2000)
SLOPE = "E(y[x=1] | z=0, x=0, y=0)"


def slope(data, model=GRAPH):
    return ask(fit(model, data), SLOPE).point


def test_what_the_model_states_is_kept():
    fitted = fit(SCM.parse("z ~ Normal(0, 1)\nz -> x\ny ~ Normal(2 * x - z, 1)"), ROWS)
    assert fitted.report().families == {"z": "stated", "x": "linear", "y": "stated"}
    assert ask(fitted, SLOPE).point == 2


def test_a_parent_with_an_equation_needs_no_column():
    fitted = fit(SCM.parse("z -> x\ngap = 2 * x - z\ngap -> y"), ROWS)
    assert ask(fitted, SLOPE).point == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("text", ["z -> x\ny ~ Normal(x, 1)", "z -> x\ny = 2 * x - z", "z ~ Exponential(1)\nz -> x"])
def test_data_refute_a_wrong_statement(text):
    with pytest.raises((ModelRefuted, DataError), match="'y'|z"):
        fit(SCM.parse(text), ROWS)


def test_a_forced_variable_teaches_its_effects_and_not_its_own_law():
    trial = Dataset(do(TRUTH, {"x": 4}).sample(2000, seed=1).drop(columns="x"), do={"x": 4})
    alone, both = fit(GRAPH, ROWS[:300]), fit(GRAPH, [ROWS[:300], trial])
    assert ask(both, "E(x)").point == pytest.approx(ask(alone, "E(x)").point, abs=0.2)
    widths = [np.ptp(ask(model, SLOPE).confidence_interval) for model in (alone, both)]
    assert widths[1] < widths[0] / 2


def test_a_table_selected_on_the_outcome_is_not_used_for_it():
    selected = Dataset(TRUTH.sample(6000, seed=1).query("y > 0"), selected="y > 0")
    assert slope([ROWS, selected]) == slope(ROWS)


def test_cells_that_are_empty_because_of_the_outcome_do_not_bias_the_fit():
    rows = SCM.parse("x ~ Normal(0, 1)\ny ~ Normal(x, 1)").sample(2500)
    rows.loc[(rows["y"] > 0.3) & (np.random.default_rng(1).random(2500) < 0.85), "x"] = np.nan
    complete = rows.dropna()
    assert np.polyfit(complete["x"], complete["y"], 1)[1] < -0.25
    answer = ask(fit(SCM.parse("x -> y"), rows, "linear"), "E(y[x=0])")
    assert answer.point == pytest.approx(0, abs=0.08)
    assert "empty cells are missing at random" in answer.assumptions


def test_one_seed_gives_one_fit_and_the_table_is_untouched():
    before = ROWS.copy()
    first, second = (ask(fit(GRAPH, ROWS, seed=3), SLOPE).confidence_interval for _ in range(2))
    assert first == second
    pd.testing.assert_frame_equal(ROWS, before)


def test_a_fitted_model_can_be_fitted_again():
    assert slope(ROWS.assign(y=-ROWS["y"]), fit(GRAPH, ROWS)) == pytest.approx(-2, abs=0.1)


def test_surgery_keeps_the_uncertainty_of_the_fit():
    fitted = fit(GRAPH, ROWS)
    expected = ask(fitted, "E(y[x=1])").confidence_interval
    for altered in (do(fitted, {"x": 1}), knockout(fitted, "x", 1)):
        assert ask(altered, "E(y)").confidence_interval == pytest.approx(expected, abs=0.02 * np.ptp(expected))


def with_cell(value):
    rows = ROWS.astype({"x": object if isinstance(value, str) else float})
    rows.loc[7, "x"] = value
    return rows


@pytest.mark.parametrize(
    "data, message",
    [
        (ROWS.drop(columns="y"), "'y' has no column"),
        (ROWS.rename(columns={"y": "Y"}), "'Y'"),
        (ROWS.assign(x=3.5), "'x' is constant"),
        (ROWS.assign(x=np.nan), "'x'"),
        (with_cell("about 3"), "'x'.*about 3"),
        (with_cell(np.inf), "'x'.*inf"),
        (with_cell(1e200), "'x'.*too large"),
        (ROWS[:3], "too few rows"),
        (ROWS[:0], "no rows|empty"),
        (None, "needs data"),
    ],
)
def test_a_bad_table_is_named(data, message):
    with pytest.raises(DataError, match=message):
        fit(GRAPH, data)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"family": "liner"}, "did you mean 'linear'"),
        ({"family": {"yy": "linear"}}, "did you mean 'y'"),
        ({"family": {"y": "softmax"}}, "does not suit 'y'"),
        ({"family": ["linear"]}, "a mapping"),
        ({"seed": -1}, "seed"),
        ({"famly": "linear"}, "did you mean 'family'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ModelError, match=message):
        fit(GRAPH, ROWS, **options)
