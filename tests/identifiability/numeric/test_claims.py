"""`assume` lines about a numeric column are tested against it."""

import numpy as np
import pandas as pd
import pytest

from cfprob.errors import ModelRefuted
from cfprob.gate import ask
from cfprob.model.scm import SCM

# The treatment adds exactly 3 to the mean.
ROWS = pd.DataFrame({"x": np.repeat([0, 1], 200), "y": np.r_[np.linspace(0, 5, 200), np.linspace(3, 8, 200)]})


def effect(line, query="ate(x, y)"):
    return ask(SCM.parse(f"x -> y\ny in [0, 10]\n{line}"), query, ROWS)


@pytest.mark.parametrize(
    "claim", ["y[x=1] <= y[x=0]", "y[x=1] = y[x=0] + 1", "E(y[x=1]) <= 4", "P(y[x=1] > 4) = 0.1", "y >= 0 and y <= 2"]
)
def test_a_line_that_the_column_contradicts_refutes_the_model(claim):
    with pytest.raises(ModelRefuted, match="the sides of 'assume"):
        effect(f"assume {claim}")


@pytest.mark.parametrize("claim", ["y[x=1] >= y[x=0]", "y[x=1] = y[x=0] + 3", "E(y[x=1]) = 5.5"])
def test_a_line_that_holds_passes_in_silence(claim):
    answer = effect(f"assume {claim}")
    assert answer.point == pytest.approx(3)
    assert not answer.warnings


def test_a_misfit_within_chance_is_a_warning():
    assert any("within sampling error" in warning for warning in effect("assume ate(x, y) <= 2.9").warnings)


def test_an_event_that_the_range_settles_is_identified():
    assert effect("x <-> y", "P(y[x=1] > 20)").point == 0
    assert effect("x <-> y", "P(y[x=1] <= 10)").point == 1
