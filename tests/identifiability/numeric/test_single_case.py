import numpy as np
import pandas as pd
import pytest

from cfprob import SCM, Dataset, ask

TRIAL = SCM.parse("x -> y\ny in [0, 10]")
RANKED = TRIAL.extend("assume y has rank noise")
COUNTS = {"x": [0, 0, 1, 1], "y": [2.5, 3.5, 7.5, 8.5], "n": [50, 50, 90, 10]}
# Of 100 cases an arm, 80 untreated and 20 treated have nothing, and the rest all differ.
SPENDING = pd.DataFrame(
    {"x": np.repeat([0, 1], 100), "y": np.r_[np.zeros(80), np.linspace(1, 5, 20), np.zeros(20), np.linspace(1, 9, 80)]}
)


@pytest.mark.parametrize("population", [False, True])
def test_a_value_that_a_count_repeats_is_held_by_the_other_law(population):
    found = ask(TRIAL, "E(y[x=0] | x=1, y=7.5)", Dataset(COUNTS, weight="n", population=population))
    assert found.bounds == pytest.approx(((50 * 2.5 + 40 * 3.5) / 90, (40 * 2.5 + 50 * 3.5) / 90))


def test_a_repeated_value_stands_for_all_its_ranks():
    assert ask(RANKED, "P(y[x=1] > 0 | x=0, y=0)", SPENDING).point == pytest.approx(60 / 80)
    found = ask(RANKED, "E(y[x=0] | x=1, y=7.5)", Dataset(COUNTS, weight="n"))
    assert found.point == pytest.approx((50 * 2.5 + 40 * 3.5) / 90) and found.interval80 == (2.5, 3.5)
    assert found.confidence_interval[0] < found.point < found.confidence_interval[1]


def test_a_rank_inside_a_repeated_value_gets_that_value():
    # A treated 5 has rank 0.6, among the untreated zeros.
    assert ask(RANKED, "E(y[x=0] | x=1, y=5)", SPENDING).point == 0


def test_additive_noise_carries_no_case_out_of_the_range():
    found = ask(TRIAL.extend("assume y has additive noise"), "P(y[x=0] < 0 | x=1, y=1)", SPENDING)
    assert found.point == 0 and any("outside [0, 10]" in warning for warning in found.warnings)
