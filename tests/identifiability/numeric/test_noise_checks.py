import numpy as np
import pandas as pd
import pytest

from cfprob import SCM, ask

CONTROL, NOISE = np.random.default_rng(0).normal(size=(2, 2000))


@pytest.mark.parametrize(
    "coupling, treated, warned",
    [
        ("additive", NOISE + 1, False),
        ("additive", 3 * NOISE, True),
        ("scaled", 3 * NOISE, False),
        ("scaled", np.exp(2 * NOISE), True),
    ],
)
def test_laws_of_two_shapes_get_a_warning(coupling, treated, warned):
    rows = pd.DataFrame({"x": np.repeat([0, 1], len(NOISE)), "y": np.r_[CONTROL, treated]})
    model = SCM.parse(f"x -> y\nassume y has {coupling} noise")
    for query in "E(y[x=0] | x=1, y=2)", "P(y[x=1] > y[x=0])":
        assert any("the tables contradict" in warning for warning in ask(model, query, rows).warnings) == warned
