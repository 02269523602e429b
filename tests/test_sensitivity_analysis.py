import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from cfprob import SCM, CfprobError, Dataset, ModelRefuted
from cfprob.sensitivity_analysis import sensitivity

BOW = SCM.parse("x -> y\nx <-> y")
SEEN = Dataset({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [250, 250, 100, 400]}, weight="n", population=True)
# Half of the cases take the treatment only when encouraged, net of defiers, and that raises the outcome by 0.1.
ENCOURAGED = [
    Dataset({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": counts}, weight="n", do={"z": z}, population=True)
    for z, counts in enumerate([[45, 30, 10, 15], [12, 13, 33, 42]])
]


def test_the_sign_is_lost_where_the_defiers_could_explain_the_effect():
    # The compliers' effect is (0.1 + d * the defiers' effect) / (0.5 + d), and the defiers' effect can be -1.
    model = SCM.parse("z -> x -> y\nx <-> y\nassume x[z=1] >= x[z=0]")
    found = sensitivity(model, "late(z, x, y)", data=ENCOURAGED, amounts=[0, 0.05, 0.2])
    assert found.lower[:2] == pytest.approx((0.2, 0.05 / 0.55), abs=1e-6)
    assert found.upper[:2] == pytest.approx((0.2, 0.15 / 0.55), abs=1e-6)
    assert found.tipping_point == pytest.approx(0.1, abs=1e-4)
    assert "The sign is lost at 0.1." in str(found) and "confidence" not in str(found)
    assert (found.confidence_lower, found.confidence_tipping_point) == (None, found.tipping_point)
    ax = found.plot(Figure().subplots())
    assert any(list(line.get_ydata()) == list(found.lower) for line in ax.lines)


def test_sampling_error_loses_the_sign_sooner():
    counts = [250, 250, 100, 400]
    sample = Dataset({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": counts}, weight="n")
    model, claim = SCM.parse("x -> y"), "P(y[x=1]=1, y[x=0]=0) <= {amount}"
    found = sensitivity(model, "P(y[x=1]=0, y[x=0]=1)", claim, sample, amounts=[0.3, 0.5], threshold=0.1)
    # The share harmed is the share helped less the effect of 0.3, whose standard error is 0.029.
    assert found.tipping_point == pytest.approx(0.4, abs=1e-5)
    assert 1.96 < (0.4 - found.confidence_tipping_point) / math.sqrt((0.25 + 0.16) / 500) < 3
    assert all(wide > end for wide, end in zip(found.confidence_upper, found.upper, strict=True))
    assert "95% confidence" in str(found) and "Allowing for sampling error, it is lost at 0.3" in str(found)
    marks = {line.get_xdata()[0] for line in found.plot(Figure().subplots()).lines}
    assert {found.tipping_point, found.confidence_tipping_point} <= marks


def test_the_models_own_line_is_relaxed_however_it_is_spelt():
    found = sensitivity(
        BOW.extend("assume y[x=1] >= y[x=0]"), "ate(x, y)", "y[x=0] <= y[x=1]", SEEN, amounts=[0, 0.1, 1]
    )
    assert found.lower == pytest.approx((0, -0.1, -0.35))


def test_a_template_relaxes_any_assumption():
    template = "P(y[x=0]=1 | x=1) - P(y=1 | x=0) <= {amount}"
    found = sensitivity(BOW, "ett(x, y)", template, SEEN, amounts=[0, 0.5])
    assert found.lower == pytest.approx((0.3, -0.2)) and found.tipping_point == pytest.approx(0.3, abs=1e-5)


def test_a_template_replaces_the_models_own_line():
    model = BOW.extend("assume 0.6 >= P(y[x=0]=1 | x=1)")
    found = sensitivity(model, "ett(x, y)", "P(y[x=0]=1 | x=1) <= {amount}", SEEN, amounts=[0.6, 0.9])
    assert found.lower == pytest.approx((0.8 - 0.6, 0.8 - 0.9)) and not found.warnings


def test_a_line_that_holds_the_curve_flat_is_named():
    model = BOW.extend("assume y[x=1] >= y[x=0]")
    found = sensitivity(model, "ate(x, y)", "P(y[x=1] < y[x=0]) <= {amount}", SEEN, amounts=[0, 0.1])
    assert found.lower == pytest.approx((0, 0)) and "y[x=1] >= y[x=0]' holds at every amount" in str(found)


def test_a_shorthand_is_a_claim_about_the_population():
    model = BOW.extend("assume y[x=1] >= y[x=0]\nassume ate(x, y) <= 0.4")
    found = sensitivity(model, "ate(x, y)", data=SEEN, amounts=[0.1])
    assert (*found.lower, *found.upper) == pytest.approx((-0.1, 0.4))


def test_amounts_that_the_data_refute_have_no_bounds():
    found = sensitivity(SCM.parse("x -> y"), "ate(x, y)", "y[x=0] >= y[x=1]", SEEN, amounts=[0.2, 0.4])
    assert math.isnan(found.lower[0]) and found.lower[1] == pytest.approx(0.3) and found.tipping_point is None
    with pytest.raises(ModelRefuted):
        sensitivity(SCM.parse("x -> y"), "ate(x, y)", "y[x=0] >= y[x=1]", SEEN, amounts=[0.2])


def test_a_numeric_outcome_loses_its_range_times_the_share():
    rows = pd.DataFrame({"x": np.arange(200) % 2, "y": np.random.default_rng(0).uniform(0, 10, 200)})
    found = sensitivity(BOW.extend("y in [0, 10]"), "ate(x, y)", "y[x=1] >= y[x=0]", rows, amounts=[0, 0.02])
    assert found.lower == pytest.approx((0, -0.2), abs=1e-6)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({}, "say which to relax"),
        ({"assumption": "P(x=1) = 0.5"}, "write {amount}"),
        ({"assumption": "y[x=1] >= Y[x=0]"}, "did you mean 'y'"),
        ({"assumption": "y[x=1] >= y[x=0]", "amounts": [5]}, "between 0 and 1"),
        ({"assumption": "y[x=1] >= y[x=0]", "amounts": []}, "list of numbers"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(CfprobError, match=cause):
        sensitivity(BOW, "ate(x, y)", data=SEEN, **arguments)
